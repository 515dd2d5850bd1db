"""Choosing what to store for one image: its own bytes where they are safe, else new ones."""

from collections.abc import Callable
from typing import Any, TypeAlias

from xxhash import xxh3_64_intdigest

from converter.errors import UsageError
from converter.options import Options
from converter.process.images.cells import open_picture
from converter.process.images.encode import encode, encode_jpeg
from converter.process.images.geometry import Geometry, plan_geometry
from converter.process.images.jpeg import JpegPicture, is_doubtful
from converter.process.images.loading import render
from converter.process.images.picture import Picture, check_size
from converter.process.images.png import PngPicture
from converter.schema.batches import Encoding, ImageEncodings, StoredImage
from converter.storage.formats.jpeg import SIGNATURE, parse_jpeg
from converter.storage.formats.png import RGB

_VERY_LARGE_PIXELS = 4_000_000
_ORDINARY_QUALITY = 90


Outcome: TypeAlias = tuple[StoredImage, tuple[str, ...], Geometry | None, int]
"""The image, what it counts as, its geometry (None if unchanged) and its source's orientation."""


class ImageStorer:
    def __init__(self, options: Options, encodings: ImageEncodings) -> None:
        if options.image_format == "png" and encodings.lossless != "png":
            raise UsageError(
                "This format's loaders cannot decode PNG. For lossless images use --image-format raw."
            )
        self._options, self._lossless, self._uncompressed = (
            options,
            encodings.lossless,
            encodings.uncompressed,
        )
        forced: dict[str, Encoding] = {"jpeg": "jpeg", "png": "png", "raw": encodings.uncompressed}
        self._forced = forced.get(options.image_format)
        self._strict = options.check == "decode"
        self._resizes = bool(options.max_side or options.min_side or options.size)

    def plan(self, height: int, width: int) -> Geometry:
        options = self._options
        return plan_geometry(
            height,
            width,
            max_side=options.max_side,
            min_side=options.min_side,
            size=options.size,
            fit=options.fit,
        )

    def store(self, cell: Any, position: int, watch: Callable[[int], None], row: int) -> Outcome:
        options = self._options
        encoding = self._forced if options.jpeg_share is None else self._draw(position)
        if type(cell) is not bytes or not cell.startswith(SIGNATURE):
            watch(row)
            if isinstance(cell, (bytearray, memoryview)):
                return self.store(bytes(cell), position, watch, row)
            picture = open_picture(cell)
            if (encoding or self._lossless) == "raw" and not self._resizes and _is_plain_rgb_png(picture):
                # For thumbnails such as CIFAR's, the general path would take as long as the decoding.
                height, width = picture.size
                image = StoredImage("raw", width, height, picture.exact().tobytes())
                return image, ("transcoded", "stored_raw"), None, 1
            return self._store_picture(picture, encoding)
        header = parse_jpeg(cell)
        height, width, _, _, orientation, progressive, _, portable, _, _ = header
        if (
            not portable
            or orientation != 1
            or encoding not in (None, "jpeg")
            or options.reencode
            or (self._resizes and not self._fits(height, width))
        ):
            watch(row)
            return self._store_picture(JpegPicture(cell, header, strict=self._strict), encoding)
        check_size(height, width)
        if self._strict or is_doubtful(cell, header):
            watch(row)
            checked = JpegPicture(cell, header, strict=self._strict)
            checked.check()
            cell = checked.data
        tallies: tuple[str, ...] = ("kept", "progressive") if progressive else ("kept",)
        if height * width > _VERY_LARGE_PIXELS:
            tallies += ("very_large",)
        return StoredImage("jpeg", width, height, cell), tallies, None, 1

    def _fits(self, height: int, width: int) -> bool:
        options = self._options
        if options.size:
            return (height, width) == options.size
        longer, shorter = (height, width) if height > width else (width, height)
        return longer <= (options.max_side or longer) and shorter <= (options.min_side or shorter)

    def _draw(self, position: int) -> Encoding:
        drawn = xxh3_64_intdigest(b"jpeg share %d %d" % (self._options.seed, position)) >> 11
        return "jpeg" if drawn < (self._options.jpeg_share or 0) * 2**53 else self._uncompressed

    def _store_picture(self, picture: Picture, encoding: Encoding | None) -> Outcome:
        picture.pixel_range = self._options.pixel_range
        encoding = encoding or ("jpeg" if picture.lossy else self._lossless)
        geometry = self.plan(*picture.size)
        height, width = geometry.size
        if (
            encoding == "png"
            and not geometry.changes
            and isinstance(picture, PngPicture)
            and picture.can_be_kept()
        ):
            image, tallies = StoredImage("png", width, height, picture.data), ["kept"]
        else:
            image = self._encoded(picture, geometry, encoding)
            tallies = ["resized" if geometry.changes else "transcoded"]
        if picture.is_clipped:
            tallies.append("clipped")
        if encoding in ("raw", "bmp"):
            tallies.append("stored_raw")
        if height * width > _VERY_LARGE_PIXELS:
            tallies.append("very_large")
        return image, tuple(tallies), geometry, picture.orientation

    def _encoded(self, picture: Picture, geometry: Geometry, encoding: Encoding) -> StoredImage:
        quality = self._options.quality
        is_unchanged = not geometry.changes and picture.orientation == 1
        # Dropping Pillow's fourth byte would add a third to the time of encoding.
        if encoding == "jpeg" and is_unchanged and (rgbx := picture.as_rgbx()) is not None:
            return encode_jpeg(rgbx, quality)
        quick = encoding == "jpeg" and quality <= _ORDINARY_QUALITY
        return encode(render(picture, geometry, self._options.background, quick=quick), encoding, quality)


def _is_plain_rgb_png(picture: Picture) -> bool:
    """Whether it decodes straight to the pixels that are stored, and is not counted as very large."""
    if not isinstance(picture, PngPicture):
        return False
    header = picture.header
    return header.plain and header.colour == RGB and header.height * header.width <= _VERY_LARGE_PIXELS
