"""Listing the images of a folder, and accounting for the files that are none."""

import os
from collections.abc import Iterator, Sequence

from converter.errors import DataError
from converter.formats.signatures import has_image_suffix
from converter.layouts import file_names
from converter.layouts.base import Folder
from converter.layouts.listing import Listing
from converter.layouts.walk import Run, Walk
from converter.wording import some


def list_images(
    folder: Folder, top: str, runs: Sequence[Run] | None = None, may_be_empty: bool = False
) -> Listing:
    """All images below `top`, or some runs of them. In the workers of a job, what the plan listed."""
    if folder.saved is not None:
        return folder.saved
    walk = folder.walk(top)
    if not walk.runs and not may_be_empty:
        held = f" It holds {some(walk.unused, walk.unused_count)}." if walk.unused else ""
        raise DataError(
            f"There are no images in {folder.tree.name(top)}.{held} Check the path, or give --from."
        )
    listing = walk.listing(walk.runs if runs is None else runs)
    listing.warnings = [*folder.tree.warnings, *_passed_over(walk, folder.options.labels)]
    return listing


def loose_images(folder: Folder, top: str) -> list[str]:
    """Those that lie in `top` itself."""
    return sorted(
        name for name in folder.tree.contents(top).files if has_image_suffix(name) and name[:2] != "._"
    )


def note_images_beside_splits(folder: Folder, listing: Listing) -> None:
    if folder.split and (loose := loose_images(folder, "")):
        listing.warnings.append(
            f"Images beside the split folders were left out: {some(loose)}. Move them into one."
        )
        listing.ignored_files += len(loose)


def _passed_over(walk: Walk, labels: str | None) -> Iterator[str]:
    if walk.hidden:
        yield f"Hidden folders are no data and no classes, and were passed over: {some(walk.hidden)}."
    if walk.loops:
        yield f"Links that lead back to a folder above them were not followed: {some(walk.loops)}."
    if walk.converted:
        yield f"Folders that converter wrote were passed over: {some(walk.converted)}."
    if unused := [path for path in walk.unused if os.path.basename(path) != os.path.basename(labels or "")]:
        count = walk.unused_count - len(walk.unused) + len(unused)
        has_table = not labels and any(path.lower().endswith(file_names.TABLE_SUFFIXES) for path in unused)
        hint = " To take labels from a table, give it with --labels." if has_table else ""
        yield f"Files that are not images were passed over: {some(unused, count)}.{hint}"
