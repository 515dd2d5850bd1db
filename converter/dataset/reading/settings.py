"""The folders and lists that a `data.yaml` names for each split."""

import posixpath

from converter.dataset.detect.files import parent
from converter.dataset.detect.splits import is_split
from converter.dataset.reading.listing import Listing
from converter.dataset.reading.options import is_outside
from converter.readers.annotations.class_names import ClassNames


def stated_splits(listing: Listing, path: str, settings: ClassNames) -> dict[str, list[str]]:
    """For each split, those that are there. A folder ends in `/`."""
    content, beside, found = settings.stated, "" if is_outside(path) else parent(path), {}
    for split in filter(is_split, content):
        paths = content[split] if isinstance(content[split], list) else [content[split]]
        stated = (each for each in paths if isinstance(each, str) and each)
        found[split] = list(
            filter(None, (_locate(listing, beside, str(content.get("path") or ""), each) for each in stated))
        )
    return {split: paths for split, paths in found.items() if content[split]}


def _locate(listing: Listing, beside: str, base: str, path: str) -> str | None:
    """`path` is often another machine's, and Roboflow writes `../train/images` for `train/images`."""
    whole = posixpath.join(base, path).replace("\\", "/")
    parts = [part for part in whole.split("/") if part not in ("", ".", "..")]
    own_splits = [part for part in path.replace("\\", "/").split("/") if is_split(part)]
    for start in range(len(parts)):
        tail = "/".join(parts[start:])
        for top in (beside, "") if set(own_splits[-1:]) <= set(parts[start:]) else ():
            if listing.find(top + tail) is not None:
                return top + tail
            below = (at for at, each in enumerate(listing.folders) if each.startswith(f"{top}{tail}/"))
            if any(map(listing.images_in, below)):
                return f"{top}{tail}/"
    return None
