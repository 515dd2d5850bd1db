"""The `--labels` patterns that state a set of files."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from converter.dataset.detect.label_files import split_in
from converter.dataset.detect.splits import split_rank
from converter.dataset.reading.listing import Listing
from converter.dataset.reading.matches import match
from converter.dataset.reading.patterns import SPLIT, literal, one_of

_MOST_LISTED = 6


def patterns_for(
    listing: Listing, paths: Iterable[str], known: Sequence[str], is_coco: bool = False
) -> list[str]:
    """Few patterns that match just these files, with `{split}` where a path names one."""
    templates: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        split = split_in(path, known, is_coco)
        word = re.compile(f"(?<![a-z]){re.escape(split)}(?![a-z])")
        templates["{split}".join(map(literal, word.split(path))) if split else literal(path)][path] = split
    found = []
    for template, own in templates.items():
        is_exact = "{split}" not in template or _matched(listing, template) == set(own)
        found.append(
            template
            if is_exact
            else template.replace("{split}", one_of(SPLIT, sorted(set(own.values()), key=split_rank)))
        )
    if len(found) > _MOST_LISTED:
        every = {path for own in templates.values() for path in own}
        # As for a table in each class folder.
        for general in (
            {re.sub("[0-9]+", "*", each) for each in found},
            {re.sub("[^/{}]+/(?=[^/]*$)", "*/", each) for each in found},
        ):
            if (
                len(general) <= _MOST_LISTED
                and set().union(*(_matched(listing, each) for each in general)) == every
            ):
                return sorted(general)
    return found


def _matched(listing: Listing, pattern: str) -> set[str]:
    return set(listing.paths(match(listing, [[pattern]], images=False)[0].files))
