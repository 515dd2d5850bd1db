"""What the names of columns usually mean."""

import re
from collections.abc import Collection, Sequence

from converter.schema.class_lists import composed

PATH_COLUMNS = (
    "filename", "filepath", "imagepath", "imgpath", "path", "file", "image", "img", "imagename", "imagefile",
    "imagefilename", "fname", "imageid", "imgid", "imageindex", "name", "id",
)  # fmt: skip
"""What the column of file names is usually called, likeliest first, as `plain_name` spells it."""
VALUE_COLUMNS = ("label", "labels", "text", "caption")
"""Loaders and options know these by name, so `Label` and `LABEL` must be `label`."""
LABEL_COLUMNS = ("label", "target", "class")
"""The columns to which class names belong that a dataset states without naming a column."""
KEY_COLUMNS = ("key", "row")
BOX_COLUMNS = ("bbox", "box", "bounding_box")

_ID_WORDS = {"id", "key", "uid", "uuid", "index", "url", "hash"}
_IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "leftimg8bit", "rgb", "obj_train_data"}
_IMAGE_WORDS = {"image", "img", "photo", "picture", "pixel", "frame", "rgb", "jpg", "jpeg", "png"}
_MASK_WORDS = {"mask", "segmentation", "seg", "segmap", "labelmap", "trimap"}
# People give these names to photographs as well.
_WORDS_FOR_ANY_TARGET = {"annotation", "annot", "label", "semantic", "panoptic", "instance", "gt", "target"}
_HEADINGS = re.compile(r"(class|label|category)[ _]?(name)?s?|classes|categories|names?", re.IGNORECASE)
_FEWEST_TRANSCRIPTIONS = 16
_OWN_SHARE = 0.7


def plain_name(name: str) -> str:
    """`File Name`, `file_name` and `filename` are one name."""
    return re.sub(r"[\s_#-]+", "", composed(name)).casefold()


def words_of(name: str) -> set[str]:
    """In lower case and in the singular."""
    return {word.lower().removesuffix("s") for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}


def named_like_image(name: str) -> bool:
    return bool(words_of(name) & _IMAGE_WORDS)


def named_like_path(name: str) -> bool:
    return (
        plain_name(name) in PATH_COLUMNS or named_like_image(name) or bool(words_of(name) & {"file", "path"})
    )


def named_like_id(name: str) -> bool:
    return named_like_path(name) or bool(words_of(name) & _ID_WORDS)


def named_like_mask(name: str) -> bool:
    """Whether a mask might have this name."""
    return bool(words_of(name) & (_MASK_WORDS | _WORDS_FOR_ANY_TARGET))


def can_only_name_a_mask(name: str) -> bool:
    return bool(words_of(name) & _MASK_WORDS)


def is_image_folder(name: str) -> bool:
    """Whether a folder of this name holds a dataset's images, and is no class."""
    return name.lower() in _IMAGE_FOLDERS


def mirrored_places(names: Sequence[str]) -> list[int] | None:
    """For keypoints called `left_eye`, `right_eye` and so on, the place of each one's partner."""
    swapped = (
        re.sub("left|right", lambda side: "right" if side[0] == "left" else "left", name) for name in names
    )
    places = [names.index(other) if other in names else place for place, other in enumerate(swapped)]
    return None if places == list(range(len(names))) else places


def are_transcriptions(texts: Collection[str], rows: int) -> bool:
    """Whether the distinct values of a column are too many to be classes: most rows have their own."""
    are_numbers = all(text.isdecimal() and (text == "0" or text[0] != "0") for text in texts)
    return len(texts) >= _FEWEST_TRANSCRIPTIONS and len(texts) > _OWN_SHARE * rows and not are_numbers


def is_heading(name: str) -> bool:
    """Whether the first line of a list of classes may be the name of its column."""
    return _HEADINGS.fullmatch(name) is not None


def words_in(name: str) -> list[str]:
    # CamVid has `trainannot`.
    name = re.sub(r"^(train|val|test)(annot)", r"\1_\2", name)
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name)]


def names_depth(name: str) -> bool:
    return bool({"depth", "disparity", "disp"} & set(words_in(name)))
