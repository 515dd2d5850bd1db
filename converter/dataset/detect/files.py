"""What the names of files and folders say about them."""

import re

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "metadata.tsv")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
BINARY_DATA = (
    ".mat",
    ".xlsx",
    ".xls",
    ".ods",
    ".pkl",
    ".pickle",
    ".npy",
    ".npz",
    ".db",
    ".sqlite",
    ".h5",
    ".hdf5",
)
_SYSTEM_FOLDERS = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}
_TOOL_FOLDERS = {".git", ".github", ".svn", ".hg", ".idea", ".vscode", ".cache", "__pycache__"}
_OUTPUT = re.compile(r"\.(beton|rec|idx|manifest\.json|rejects\.jsonl)$|^\..+\.partial$|^plan\.json$")
_FOR_PEOPLE = re.compile(
    r"^(read_?me|licen[cs]e|copying|citation|changelog|authors|requirements|makefile|dockerfile)|"
    r"\.(md|rst|pdf|docx?|pptx?|tex|bib|html?|css|js|py|pyc|ipynb|sh|bat|m|r|lua|c|cc|cpp|h|java|toml|cfg|ini|"
    r"log|cache|xmp|aae|lock|url)$",
    re.IGNORECASE,
)
_TEXT = (".txt", ".json", ".xml", ".yaml", ".yml", ".lst", ".names")
# Camera raw files begin like a TIFF, and would be decoded to their thumbnails.
_CAMERA_RAW = (".dng", ".nef", ".nrw", ".cr2", ".arw", ".sr2", ".pef", ".srw", ".3fr", ".erf", ".kdc", ".iiq")
_PICKLES = re.compile(r"\.(pkl|pickle|pth?)$|_batch(_[0-9]+)?$|(^|/)(batches\.)?meta$")
_CLASS_LIST = re.compile(
    r"(_?classes|class_?names|categories)\.(txt|json)|.*\.names|_darknet\.labels", re.IGNORECASE
)
ORDERS_OF_CLASSES = ("meta.mat", "map_clsloc.txt", "meta_clsloc.mat")


def stem(path: str) -> str:
    """A name or path without its suffix."""
    head, dot, tail = path.rpartition(".")
    return head if dot and "/" not in tail else path


def suffix(path: str) -> str:
    return path[len(stem(path)) :].lower()


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def bare_name(path: str) -> str:
    """A file's name without its folder and its suffix."""
    return stem(base_name(path))


def parent(path: str) -> str:
    """The folder of a file, with its closing slash."""
    return path[: path.rfind("/") + 1]


def is_hidden_folder(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def is_tool_folder(name: str) -> bool:
    return name in _TOOL_FOLDERS


def is_hidden_file(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini")


def is_output(name: str) -> bool:
    """Whether this is a converted file, or the work folder of one."""
    return _OUTPUT.search(name) is not None


def is_for_people(path: str) -> bool:
    """Notes, code and the like, which annotate nothing even if they name images."""
    return _FOR_PEOPLE.search(base_name(path)) is not None


def is_camera_raw(path: str) -> bool:
    return path.lower().endswith(_CAMERA_RAW)


def is_pickle(path: str) -> bool:
    return _PICKLES.search(path) is not None


def may_be_image(name: str) -> bool:
    return not name.lower().endswith(
        _TEXT + _CAMERA_RAW + TABLE_SUFFIXES + BINARY_DATA
    ) and not is_for_people(name)


def names_classes(path: str) -> bool:
    return _CLASS_LIST.fullmatch(base_name(path)) is not None


def is_order_of_classes(path: str) -> bool:
    """As in ImageNet's devkit, whose numbers do not count the sorted folders."""
    return base_name(path) in ORDERS_OF_CLASSES


def stands_alone(name: str) -> bool:
    """Whether a file is about a whole dataset by its name, even among the files of single images."""
    is_split = re.fullmatch(
        r"(train|val|valid|trainval|test)\.txt|labels\.txt|metadata\..*|.*annotations.*", name.lower()
    )
    return is_split is not None or names_classes(name)
