"""What the names of files and folders say about them."""

import re

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "metadata.tsv")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")

_SYSTEM_FOLDERS = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}
_OUTPUT = re.compile(r"\.(beton|rec|idx|manifest\.json|rejects\.jsonl)$|^\..+\.partial$|^plan\.json$")
_HARMLESS = re.compile(
    r"^(\.|readme|licen[cs]e|copying|thumbs\.db$|desktop\.ini$)"
    r"|\.(txt|json|xml|md|ya?ml|toml|html?|py|ipynb|sh|log|xmp|beton|rec|idx|lst|rejects\.jsonl)$",
    re.IGNORECASE,
)
# Camera raw files begin like a TIFF, and would be decoded to their thumbnails.
_CAMERA_RAW = (".dng", ".nef", ".nrw", ".cr2", ".arw", ".sr2", ".pef", ".srw", ".3fr", ".erf", ".kdc", ".iiq")


def is_hidden(folder_name: str) -> bool:
    return folder_name.startswith(".") or folder_name in _SYSTEM_FOLDERS


def is_output(name: str) -> bool:
    """Whether this is a converted file, or the work folder of one."""
    return _OUTPUT.search(name) is not None


def is_harmless(file_name: str) -> bool:
    """Whether nobody would miss this file in a dataset of images."""
    return _HARMLESS.search(file_name) is not None


def is_for_people(file_name: str) -> bool:
    return file_name.lower().startswith(("readme", "licen", "copying")) or file_name.lower().endswith(".md")


def may_be_image(file_name: str) -> bool:
    return not is_harmless(file_name) and not file_name.lower().endswith(_CAMERA_RAW + TABLE_SUFFIXES)
