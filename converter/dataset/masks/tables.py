"""The table that names the classes of masks."""

from converter.dataset.detect.mask_tables import is_list_of_names, read_mask_classes
from converter.dataset.fields.lists import items_in
from converter.errors import DataError
from converter.schema.mask_classes import MaskClasses


def mask_classes_in(text: str, location: str) -> MaskClasses:
    """A table of colours or values, or a bare list whose places are the ids."""
    try:
        return read_mask_classes(text, location)
    except DataError:
        if not is_list_of_names(text):
            raise
    names = items_in(text, location, "class name")
    return MaskClasses(location, tuple(names), (), tuple((id, id) for id in range(len(names))))
