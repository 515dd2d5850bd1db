"""Reading local files and fsspec URLs alike. A location is a `str` that holds either."""

from converter.storage.failures import StorageError, check_surroundings
from converter.storage.latency import gather
from converter.storage.locations import FolderEntry, absolute, exists, is_folder, is_url, join, scan, stamp
from converter.storage.random_file import RandomFile, open_stream
from converter.storage.reading import read_file, read_files
from converter.storage.remote import filesystem

__all__ = [
    "FolderEntry",
    "RandomFile",
    "StorageError",
    "absolute",
    "check_surroundings",
    "exists",
    "filesystem",
    "gather",
    "is_folder",
    "is_url",
    "join",
    "open_stream",
    "read_file",
    "read_files",
    "scan",
    "stamp",
]
