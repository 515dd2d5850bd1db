"""Where a picture's pixels go when it is resized, cropped, padded or turned."""

from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from converter.errors import UsageError

Size: TypeAlias = tuple[int, int]
"""Height and width."""


class Window(NamedTuple):
    """A part of a picture, as shares of its height and width."""

    top: float = 0.0
    left: float = 0.0
    bottom: float = 1.0
    right: float = 1.0


class Geometry(NamedTuple):
    """An upright picture of size `source` is resized to `scaled` and laid on a canvas of `size`."""

    source: Size
    scaled: Size
    size: Size
    offset: tuple[int, int] = (0, 0)
    """The row and column of the picture's corner on the canvas: positive if padded, negative if cropped."""

    @property
    def changes(self) -> bool:
        return not self.source == self.scaled == self.size

    @property
    def visible(self) -> Size:
        """The size of the part of the scaled picture that lies on the canvas."""
        return min(self.scaled[0], self.size[0]), min(self.scaled[1], self.size[1])

    @property
    def cut(self) -> tuple[int, int]:
        """The rows and columns of the scaled picture that lie before the visible part."""
        return max(-self.offset[0], 0), max(-self.offset[1], 0)

    @property
    def window(self) -> Window:
        (top, left), (rows, columns), (height, width) = self.cut, self.visible, self.scaled
        return Window(top / height, left / width, (top + rows) / height, (left + columns) / width)

    @property
    def covered(self) -> tuple[slice, slice]:
        """The part of the canvas that the picture covers."""
        top, left = max(self.offset[0], 0), max(self.offset[1], 0)
        rows, columns = self.visible
        return slice(top, top + rows), slice(left, left + columns)


def plan_geometry(
    height: int,
    width: int,
    *,
    max_side: int | None = None,
    min_side: int | None = None,
    size: Size | None = None,
    fit: str = "crop",
) -> Geometry:
    """What the sizing options do to an upright picture."""
    source = (height, width)
    if size is None:
        scale = min(max_side / max(source) if max_side else 1, min_side / min(source) if min_side else 1, 1)
        scaled = _scale(source, scale)
        return Geometry(source, scaled, scaled)
    rows, columns = size
    if fit == "stretch":
        return Geometry(source, (rows, columns), (rows, columns))
    if fit not in ("crop", "pad"):
        raise UsageError(f"fit cannot be {fit!r}: choose from crop, pad, stretch.")
    ratios = (rows / height, columns / width)
    scaled = _scale(source, max(ratios) if fit == "crop" else min(*ratios, 1))
    offset = (int((rows - scaled[0]) / 2), int((columns - scaled[1]) / 2))
    return Geometry(source, scaled, (rows, columns), offset)


def _scale(size: Size, scale: float) -> Size:
    return max(int(size[0] * scale + 0.5), 1), max(int(size[1] * scale + 0.5), 1)


# For each EXIF orientation: whether to swap the axes, and then to reverse the rows and the columns.
_TURNS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def turn(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """An upright view of stored pixels."""
    if orientation == 1:
        return pixels
    swap, flip_rows, flip_columns = _TURNS[orientation]
    swapped = pixels.swapaxes(0, 1) if swap else pixels
    return swapped[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]


def turn_size(size: Size, orientation: int) -> Size:
    """The upright size for a stored one, and the other way round."""
    return (size[1], size[0]) if orientation > 4 else size


def stored_window(upright: Window, orientation: int) -> Window:
    swap, flip_rows, flip_columns = _TURNS[orientation]
    top, left, bottom, right = upright
    if flip_rows:
        top, bottom = 1 - bottom, 1 - top
    if flip_columns:
        left, right = 1 - right, 1 - left
    return Window(left, top, right, bottom) if swap else Window(top, left, bottom, right)
