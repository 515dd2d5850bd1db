"""The names of the ids in masks, with the colours or grey values that stand for them."""

from dataclasses import dataclass

IGNORED = 255
"""The id that masks give to pixels of no class, wherever there are fewer classes than that."""
BACKGROUND = "background"


@dataclass(frozen=True)
class MaskClasses:
    location: str
    names: tuple[str, ...]
    """By id."""
    colours: tuple[tuple[int, int], ...]
    """Each 0xRRGGBB with its id. A colour may be listed for several classes."""
    values: tuple[tuple[int, int], ...]
    """Each value of a grey mask with its id."""

    @property
    def has_colours(self) -> bool:
        return bool(self.colours)
