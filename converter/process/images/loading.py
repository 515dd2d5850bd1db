"""Upright pixels from any image cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.process.images.cells import open_picture
from converter.process.images.depth import PixelRange
from converter.process.images.geometry import Geometry, Size, plan_geometry, stored_window, turn, turn_size
from converter.process.images.jpeg import JpegPicture
from converter.process.images.picture import WHITE, Colour, DecodedPixels, Picture, Pixels, as_rgb, packed
from converter.schema.batches import MappedMask

# A scaled decode averages blocks, which aliases. Resizing from this much above the target hides that.
_HEADROOM = 1.25


def image_size(cell: Any) -> Size:
    """The upright height and width, without decoding."""
    return open_picture(cell.original if isinstance(cell, MappedMask) else cell).size


def decode_rgb(
    cell: Any, *, background: Colour = WHITE, pixel_range: PixelRange = None, at_least: Size | None = None
) -> Pixels:
    """Upright uint8 HxWx3. With `at_least` it may come smaller than it is, but not smaller than that."""
    picture = open_picture(cell, pixel_range)
    if at_least is None:
        pixels = picture.shown(background)
    else:
        pixels = picture.reduced(background, turn_size(at_least, picture.orientation)).pixels
    return owned(packed(as_rgb(turn(pixels, picture.orientation))), cell)


def decode_exact(cell: Any) -> NDArray[Any]:
    """Upright, with the file's own values and channels: HxW for one channel, else HxWxC."""
    picture = open_picture(cell)
    return owned(turn(picture.exact(), picture.orientation), cell)


def load_fitted(cell: Any, size: Size, fit: str = "crop") -> tuple[Pixels, Geometry]:
    """uint8 RGB of exactly `size`, and the geometry that masks and boxes must follow. For a look alone."""
    picture = open_picture(cell, "own")
    geometry = plan_geometry(*picture.size, size=size, fit=fit)
    return owned(as_rgb(render(picture, geometry, WHITE)), cell), geometry


def render(picture: Picture, geometry: Geometry, background: Colour, *, quick: bool = False) -> Pixels:
    """The picture on its canvas. Grey stays one channel, and the result may be a view.

    `quick` is for pixels that go on to ordinary JPEG or into a training batch. It gives up less than JPEG
    does, or than the bilinear filter of the usual loaders.
    """
    if geometry.scaled == geometry.source:
        decoded = DecodedPixels(picture.shown(background), picture.stored_size)
    else:
        height, width = turn_size(geometry.scaled, picture.orientation)
        headroom = 1 if quick else _HEADROOM
        decoded = picture.reduced(background, (height * headroom, width * headroom), quick=quick)
    return _on_canvas(picture, decoded, geometry, quick)


def render_several(picture: Picture, geometries: Sequence[Geometry]) -> list[Pixels]:
    """What `render` gives with `quick` for each geometry, from one decode that ends below the lowest."""
    orientation = picture.orientation
    scaled = [turn_size(geometry.scaled, orientation) for geometry in geometries]
    if isinstance(picture, JpegPicture):
        # Filters reach three pixels, of the source or the target, past a window. Chroma takes two more.
        shares = [
            stored_window(geometry.window, orientation).bottom + 6 / min(height, picture.stored_size[0])
            for geometry, (height, _) in zip(geometries, scaled, strict=True)
        ]
        picture = picture.upper_part(max(shares))
    at_least = max(height for height, _ in scaled), max(width for _, width in scaled)
    decoded = picture.reduced(WHITE, at_least, quick=picture.stored_size not in scaled)
    return [_on_canvas(picture, decoded, geometry, quick=True, trim=True) for geometry in geometries]


def _on_canvas(
    picture: Picture, decoded: DecodedPixels, geometry: Geometry, quick: bool, trim: bool = False
) -> Pixels:
    window = stored_window(geometry.window, picture.orientation)
    rows, columns = size = turn_size(geometry.visible, picture.orientation)
    if geometry.scaled == geometry.source:
        top, left = round(window.top * decoded.extent[0]), round(window.left * decoded.extent[1])
        pixels = decoded.pixels[top : top + rows, left : left + columns]
    else:
        from converter.process.images.resize import resize

        sharp = not quick or decoded.extent != picture.stored_size
        pixels = resize(decoded, window, size, sharp=sharp, trim=trim)
    # Turning comes last, when there are fewest pixels.
    return pad(turn(pixels, picture.orientation), geometry)


def pad(visible: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
    if visible.shape[:2] == geometry.size:
        return visible
    canvas = np.zeros(geometry.size + visible.shape[2:], visible.dtype)
    canvas[geometry.covered] = visible
    return canvas


def owned(values: NDArray[Any], cell: Any) -> NDArray[Any]:
    """`values` packed, in native byte order, and safe for the caller to change."""
    cell = cell.original if isinstance(cell, MappedMask) else cell
    shared = isinstance(cell, np.ndarray) and np.may_share_memory(values, cell)
    if shared or not (values.flags.writeable and values.flags.c_contiguous and values.dtype.isnative):
        return np.array(values, values.dtype.newbyteorder("="), order="C")
    return values
