"""The images that a dataset names as `zip://a.jpg::b.zip`, as `datasets` does for a zipped image folder."""

import re
import threading
from functools import lru_cache

from converter import storage
from converter.errors import SampleError
from converter.storage.trees.zips import ZipTree

ZIPPED = re.compile(r"zip://(?P<member>.*?)::(?P<archive>.+)", re.DOTALL)
_opening = threading.Lock()


@lru_cache(maxsize=64)
def _zip(location: str, stamp: tuple[int, int | str]) -> ZipTree:
    return ZipTree(storage.RandomFile(location), None)


def read_member(location: str, member: str) -> bytes | SampleError:
    """A zip that is missing or damaged as a whole is no fault of one sample, and raises."""
    file = storage.RandomFile(location)
    with _opening:
        archive = _zip(location, (file.size, file.version))
        [(size, _, place)] = archive.look_up([member.lstrip("/")])
    if size < 0:
        return SampleError(f"{location} holds no such file", "Fix the path, or the zip.")
    return archive.read([member], [size], [place])[0]
