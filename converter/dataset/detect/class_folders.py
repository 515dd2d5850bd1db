"""The reading of images that have no annotations: a folder for each class, or no classes at all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from converter.dataset.detect.describing import around
from converter.dataset.detect.names import is_image_folder
from converter.dataset.detect.namesakes import Link, parts_of
from converter.dataset.detect.proposals import PLAIN, Offer, Proposal, UnclearReading
from converter.dataset.detect.splits import is_split, kind_of
from converter.dataset.detect.survey import Survey
from converter.dataset.reading.options import Reading
from converter.dataset.reading.patterns import literal
from converter.errors import printable, quote_names
from converter.schema.decisions import Decision
from converter.storage.trees.folders import LocalTree

_MOST_OF_THE_IMAGES = 0.7


def propose(survey: Survey) -> Proposal:
    if survey.pairs:
        folders = _without_illustrations(survey, linked_folders(survey, survey.pairs))
        # Masks that have a folder of their own lie in scenes or tiles more often than in classes.
        with_classes = survey.wants_classes or (
            all(link.is_beside for link in survey.pairs)
            and len(folders) > max(1, len(survey.label_files.splits))
        )
        return Proposal("pairs", survey.reading(folders, with_classes=with_classes))
    options, everything = survey.options, survey.reading(survey.folders, with_classes=False)
    if options.no_labels:
        return Proposal(PLAIN, everything, is_quiet=True)
    folders = survey.folders if survey.is_plain or survey.split_of else _dataset_among(survey)
    reading = survey.reading(folders, with_classes=True)
    if not options.from_ and options.classes is None:
        reading = _of_two_levels(survey, folders, reading)
    offers = [Offer("all images, without labels (as --no-labels gives them)", everything)]
    if 0 in survey.folders:
        offers.append(Offer("only the images at the top", survey.reading([0], with_classes=False)))
    is_quiet = survey.is_plain or all(
        each.partition("=")[2].replace("{split}/", "", 1).startswith(("{label}/", "*", "{id}"))
        for each in reading.files
    )
    warnings = [
        *_few_captions(survey),
        *(() if "{label}" in reading.files[0] or len(reading.fields()) > 1 else _annotations_above(survey)),
    ]
    if len(folders) == 1 and "{label}" in reading.files[0]:
        warnings.append(
            f"All images lie in {quote_names([survey.listing.folders[folders[0]]])}, so there is one class. "
            "If there are no classes, give --no-labels."
        )
    proposal = Proposal(PLAIN, reading, offers=offers, warnings=warnings, is_quiet=is_quiet)
    if (
        len(reading.files) == 1
        and "{label}" not in reading.files[0]
        and not (options.map or options.constants)
    ):
        option = "--files 'image={label}_*' if the names hold them, as in cat_1.jpg"
        proposal.decisions.append(Decision("There are no labels", "no folder or file gives any", option))
    return proposal


def _few_captions(survey: Survey) -> Iterator[str]:
    """One stray notes.txt beside notes.png does not make a dataset of captions."""
    if not survey.captions and any(
        link.is_beside and link.theirs.suffix == ".txt" for link in survey.sidecars
    ):
        yield (
            "Only some images have a .txt beside them, so no captions were read. To read them, and give the "
            "other images an empty one, add: --fill text="
        )


def _annotations_above(survey: Survey) -> Iterator[str]:
    """For a SOURCE such as `coco/val2017` or `yolo/images/train`."""
    here = Path(survey.folder.tree.location)
    if (
        isinstance(survey.folder.tree, LocalTree)
        and not survey.is_plain
        and (is_image_folder(here.name) or kind_of(here.name))
    ):
        top = here.parent.parent if is_image_folder(here.parent.name) else here.parent
        for name in [each for each in ("annotations", "Annotations", "labels") if (top / each).is_dir()][:1]:
            yield (
                f"{printable(top / name)} lies outside SOURCE, so the images have no labels. To read it, "
                f"give {printable(top)} as SOURCE; for the images alone, give --no-labels."
            )


def linked_folders(survey: Survey, links: Sequence[Link], pairs: Sequence[Link] | None = None) -> list[int]:
    """Those whose images have these partners, and the others of the same dataset."""
    candidates = survey.folders if pairs is None else survey.folders_without(pairs)
    return around(survey.listing, {at for link in links for at in link.folders} & set(candidates), candidates)


def _by_child(survey: Survey, folders: Sequence[int]) -> tuple[str, dict[str, list[int]]]:
    """The folder around them all, and those below each of its own. Its own images are under ""."""
    paths, depth = [parts_of(survey.listing.folders[at]) for at in folders], 0
    while all(len(path) > depth and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    found = defaultdict(list)
    for at, path in zip(folders, paths, strict=True):
        found[path[depth] if len(path) > depth else ""].append(at)
    return "".join(f"{name}/" for name in paths[0][:depth]), found


def _dataset_among(survey: Survey) -> list[int]:
    """A repository has pictures of its own beside a dataset's folder, and those are no class."""
    folders = survey.folders
    while len(folders) > 1:
        top, children = _by_child(survey, folders)
        deep = [name for name, own in children.items() if len(own) > 1]
        named = [name for name in children if is_image_folder(name)]
        loose = survey.count(children.get("", ()))
        if loose and loose < survey.count(folders) - loose:
            folders = [at for at in folders if at not in children[""]]
        elif len(named) == 1 and not loose:
            folders = children[named[0]]
        elif (
            len(deep) == 1
            and survey.listing.folder_numbers[f"{top}{deep[0]}/"] not in folders
            and survey.count(children[deep[0]]) >= _MOST_OF_THE_IMAGES * survey.count(folders)
        ):
            folders = children[deep[0]]
        else:
            break
    return folders


def _without_illustrations(survey: Survey, folders: list[int]) -> list[int]:
    return [
        at for at in folders if at or survey.count([at]) >= (1 - _MOST_OF_THE_IMAGES) * survey.count(folders)
    ]


def _of_two_levels(survey: Survey, folders: Sequence[int], outer: Reading) -> Reading:
    """As with `day/cat`, `day/dog`, `night/cat` and `night/dog`. Beside `train`, the other is a split."""
    if survey.split_of or len(outer.files) > 1:
        return outer
    top, children = _by_child(survey, folders)
    depth = top.count("/") + 1
    inner = {
        frozenset(parts_of(survey.listing.folders[at])[depth : depth + 1] for at in own)
        for own in children.values()
    }
    if len(children) > 1 and len(inner) == 1 and len(names := inner.pop()) > 1 and () not in names:
        if any(map(is_split, children)):
            return outer.replace(files=(f"image={literal(top)}{{split}}/{{label}}/**",))
        pattern = f"image={literal(top)}{{folder}}/{{label}}/**"
        raise UnclearReading(
            f"Each of the folders {quote_names(children)} in {survey.folder.tree.name(top)} holds the "
            f"folders {quote_names(sorted(name for (name,) in names))}, and either may be the classes.",
            [
                Offer("the inner folders as classes", outer.replace(files=(pattern,))),
                Offer("the outer folders as classes", outer),
            ],
        )
    return outer
