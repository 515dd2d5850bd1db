"""From any depth to 8 bits. The scale never depends on the content, so equal values stay equal."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from converter.errors import AS_ARRAY, SampleError

PixelRange: TypeAlias = tuple[float, float] | Literal["own"] | None
"""The values that become black and white. None is the file's depth, and `own` is for a mere look."""

_WHITE = 0xFFFF
_DARKEST, _FLATTEST = 1 << 14, 1 << 13
"""A 16-bit image that stays below the first, or spans less than the second, keeps under 64 or 32 levels."""


def to_8_bits(values: NDArray[Any], white: int | None, span: PixelRange) -> tuple[NDArray[np.uint8], bool]:
    """The pixels, and whether `span` has clipped any."""
    if values.itemsize == 1 and values.dtype.kind != "i":
        return by_depth(values, white), False
    if isinstance(span, tuple):
        return _windowed(values, *span)
    try:
        pixels = by_depth(values, white)
        if values.dtype.kind != "f" and white in (None, _WHITE):
            _refuse_crushing(values)
        return pixels, False
    except SampleError:
        if span is None:
            raise
    finite = np.nan_to_num(values, posinf=0, neginf=0)
    least, most = float(finite.min()), float(finite.max())
    return _windowed(finite, least, most if most > least else least + 1)


def by_depth(values: NDArray[Any], white: int | None = None) -> NDArray[np.uint8]:
    if values.dtype == np.uint8 and white in (None, 255):
        return values
    if values.dtype.kind == "b":
        return np.where(values, np.uint8(255), np.uint8(0))
    least, most = values.min().item(), values.max().item()
    if values.dtype.kind == "f":
        # Resampling and rounding leave values just outside the range.
        if least < -0.002 or most > 1.002:
            raise _needs_range(f"the image holds floats from {least:g} to {most:g}, not 0 to 1", least, most)
        return _windowed(values, 0, 1)[0]
    if white is None and (values.dtype.kind != "u" or values.itemsize > 2):
        raise _needs_range(f"the image holds {values.dtype.name} values, whose range is unknown", least, most)
    white = white or _WHITE
    if least < 0 or most > white:
        raise _needs_range(f"the image holds values from {least} to {most}, not 0 to {white}", least, most)
    return np.asarray((values.astype(np.uint32) * 255 + white // 2) // white, dtype=np.uint8)


def _windowed(values: NDArray[Any], low: float, high: float) -> tuple[NDArray[np.uint8], bool]:
    least, most = float(values.min()), float(values.max())
    if np.isnan(least):
        raise SampleError(
            f"the image holds NaN, not {low:g} to {high:g}",
            f"Replace it, or keep the values with {AS_ARRAY}.",
        )
    floats: NDArray[Any] = values.astype(np.float64 if values.itemsize > 2 else np.float32)
    scaled = (floats - low) * (255 / (high - low))
    return np.clip(scaled + 0.5, 0, 255).astype(np.uint8), least < low or most > high


def _refuse_crushing(values: NDArray[Any]) -> None:
    least, most = int(values.min()), int(values.max())
    if most == _WHITE:
        # White alone may be a hot pixel, or the mark for no data.
        channels = np.atleast_3d(values)
        most = int(channels.max(initial=0, where=(channels != _WHITE).any(axis=2, keepdims=True)))
    is_dark = 0 < most < _DARKEST
    # Multiples of 257 are 8-bit values, which lose nothing.
    if (is_dark or 0 < most - least < _FLATTEST) and (values % 257).any():
        levels = round(most / 257) - round(least / 257) + 1
        cause = f"its 16-bit values run from {least} to {most}, which would leave {levels} of 256 levels"
        if is_dark:
            least, most = 0, next(white for white in (255, 1023, 4095, 16383) if most <= white)
        raise _needs_range(cause, least, most, f" (0,{_WHITE} if they use all 16 bits)", skippable=False)


def _needs_range(cause: str, low: float, high: float, more: str = "", skippable: bool = True) -> SampleError:
    return SampleError(
        cause,
        f"Give the values that become black and white in all images, such as --pixel-range {low:g},{high:g}"
        f"{more}, or keep them exact with {AS_ARRAY}.",
        skippable=skippable,
    )
