"""Listing the images of a folder, and accounting for the files that are none."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence

import numpy as np

from converter.dataset.layouts import file_names
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.image_table import ImageTable
from converter.dataset.layouts.listing import Listing
from converter.dataset.layouts.walk import Run, Walk
from converter.errors import DataError, quote_names
from converter.readers.arrays import PICKLE_REMEDY
from converter.storage.formats.signatures import has_image_suffix

_PICKLES = re.compile(r"\.(pkl|pickle|pth?)$|_batch(_[0-9]+)?$|(^|/)(batches\.)?meta$")


def list_images(
    folder: Folder,
    top: str,
    runs: Sequence[Run] | None = None,
    may_be_empty: bool = False,
    annotations: tuple[str, ...] = (),
) -> Listing:
    """All images below `top`, or some runs of them. In the workers of a job, what the plan listed."""
    if folder.saved is not None:
        return folder.saved
    walk = folder.walk(top, annotations)
    if not walk.runs and not may_be_empty:
        held = f" It holds {quote_names(walk.unused, walk.unused_count)}." if walk.unused else ""
        if any(_PICKLES.search(path) for path in walk.unused):
            raise DataError(
                f"{folder.tree.name(top)} holds pickles, such as {quote_names(walk.unused)}. {PICKLE_REMEDY}"
            )
        raise DataError(
            f"There are no images in {folder.tree.name(top)}.{held} Check the path, or give --from."
        )
    listing = walk.listing(walk.runs if runs is None else runs)
    listing.warnings = [*folder.tree.warnings, *_passed_over(walk, folder.table)]
    return listing


def list_images_in(folder: Folder, places: Sequence[str], annotations: tuple[str, ...] = ()) -> Listing:
    """The images below some folders."""
    if folder.saved is not None:
        return folder.saved
    shared = posixpath.commonpath(places)
    top = f"{shared}/" if shared else ""
    runs = [run for run in folder.walk(top, annotations).runs if run.folder.startswith(tuple(places))]
    return list_images(folder, top, runs)


def loose_images(folder: Folder, top: str) -> list[str]:
    """Those that lie in `top` itself."""
    return sorted(
        name for name in folder.tree.contents(top).files if has_image_suffix(name) and name[:2] != "._"
    )


def note_images_beside_splits(folder: Folder, listing: Listing) -> None:
    if folder.split and (loose := loose_images(folder, "")):
        listing.warnings.append(
            f"Images beside the split folders were left out: {quote_names(loose)}. Move them into one."
        )
        listing.ignored_files += len(loose)


def _passed_over(walk: Walk, labels: str | None) -> Iterator[str]:
    if walk.hidden:
        yield f"Hidden folders are no data and no classes, and were passed over: {quote_names(walk.hidden)}."
    if walk.loops:
        yield f"Links that lead back to a folder above them were not followed: {quote_names(walk.loops)}."
    if walk.converted:
        yield f"Folders that converter wrote were passed over: {quote_names(walk.converted)}."
    if unused := [path for path in walk.unused if os.path.basename(path) != os.path.basename(labels or "")]:
        count = walk.unused_count - len(walk.unused) + len(unused)
        has_table = not labels and any(path.lower().endswith(file_names.TABLE_SUFFIXES) for path in unused)
        hint = " To take labels from a table, give it with --labels." if has_table else ""
        if 2 * walk.sidecars > sum(run.images for run in walk.runs):
            hint = (
                " Most images have such a file beside them. If they are annotations, name their layout with "
                "--from voc, yolo or coco, or put their values in a table and give it with --labels."
            )
        yield f"Files that are not images were passed over: {quote_names(unused, count)}.{hint}"


def note_unnamed_images(table: ImageTable, source: str) -> None:
    files, places = table.images.listing, table.images.places(np.arange(table.length))
    if len(unused := np.setdiff1d(np.arange(len(files)), places)):
        table.ignored_files += len(unused)
        table.warnings.append(
            f"Images that {source} does not list were left out: "
            f"{quote_names(files.paths(unused[:3]), len(unused))}."
        )
