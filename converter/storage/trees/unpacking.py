"""Copies of an archive's members, for readers that need a file of its own."""

from __future__ import annotations

import os
import posixpath
import tempfile
from collections.abc import Sequence

from converter.errors import OutputError
from converter.storage.trees.base import Tree

_PIECE_BYTES = 8 << 20


def unpacked(tree: Tree, paths: Sequence[str]) -> tempfile.TemporaryDirectory[str]:
    """A folder with these files under their base names. It lasts as long as the result is kept."""
    folder = tempfile.TemporaryDirectory(prefix="converter-")
    for path in paths:
        member, target = tree.open(path), os.path.join(folder.name, posixpath.basename(path))
        try:
            with open(target, "wb") as file:
                for start in range(0, member.size, _PIECE_BYTES):
                    file.write(member.read(start, min(_PIECE_BYTES, member.size - start)))
        except OSError as error:
            raise OutputError(
                f"{tree.name(path)} cannot be unpacked into {tempfile.gettempdir()}: {error.strerror}. Set "
                "TMPDIR to a disk with room, or unpack it yourself and give the folder."
            ) from error
    return folder
