"""What the shards of a set are called. That is settled before any is written, so nothing is renamed."""

import os
from collections.abc import Sequence

from converter.dataset.format_table import formats_called
from converter.writers.base import Writer


class ShardNames:
    """The file names of a set's shards.

    A shard whose samples are all left out leaves a gap in the numbers. The index says what belongs.
    """

    def __init__(self, dest: str, writer: type[Writer], bounds: Sequence[int], first: int = 0) -> None:
        """`first` is the number of the first shard, after those that the set has already."""
        name = os.path.basename(dest.rstrip("/"))
        self._stem, self._suffix = os.path.splitext(name)
        # What follows the dot in `laion-1.0` tells no loader the format.
        if not self._suffix[1:].isalpha():
            self._stem, self._suffix = name, formats_called(writer.format)[0].suffix or ""
        self._side_files = writer.side_files
        self._numbers = {start: number for number, start in enumerate(bounds[:-1], first)}
        self._count = first + len(self._numbers)

    def at(self, start: int) -> list[str]:
        """The shard that begins at this position of the plan, and its side files."""
        name = f"{self._stem}-{self._numbers[start]:05}-of-{self._count:05}{self._suffix}"
        return [name, *self._side_files(name)]
