"""One look at a tree, which all detectors share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter import storage
from converter.dataset.columns.requests import Requests
from converter.dataset.detect import files as named
from converter.dataset.detect.describing import describe, split_places, without_repeats
from converter.dataset.detect.label_files import LabelCandidate, LabelFiles
from converter.dataset.detect.namesakes import Link, share_with_partner
from converter.dataset.detect.pairs import field_names, find_partners, overlays_among
from converter.dataset.detect.pictures import spread
from converter.dataset.detect.proposals import PLAIN
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.options import Reading
from converter.dataset.reading.per_image import examples
from converter.errors import DataError
from converter.readers.annotations.base import Parser
from converter.readers.annotations.parsers import parser_for
from converter.storage.formats.loose import FOLDER_MANIFEST

_MOST_LOOSE = 4096
_MOST_OF_A_KIND = 64
"""Files of one suffix in one folder. More are no tables, but one for each image or the like."""
_FOLDERS_TRIED = 12
_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?")


def is_rows_of_numbers(texts: Sequence[str]) -> bool:
    """Unlike a caption, which may hold a number or two."""
    lines = [
        re.split(r"[\s,;]+", line.strip())
        for text in texts
        for line in text.splitlines()[:50]
        if line.strip()
    ]
    counts = [(sum(bool(_NUMBER.fullmatch(cell)) for cell in line), len(line)) for line in lines]
    return 2 * sum(
        (numbers >= 2 and 3 * numbers >= 2 * cells) or (numbers >= 4 and 2 * numbers >= cells)
        for numbers, cells in counts
    ) > len(lines)


class Survey:
    def __init__(self, folder: Folder, stated: Reading, takes_doubtful: bool = False) -> None:
        """`stated` is what the user gave, short of `--files`.

        `takes_doubtful` takes all that may be pairs as such.
        """
        self.folder, self.listing, self.options, self.stated = folder, folder.listing, folder.options, stated
        self.is_plain = self.options.from_ in (PLAIN, "folder")
        """Whether the user asked for the reading that torchvision has."""
        requests = Requests(self.options)
        self.wants_text = requests.names("text") or requests.fills("text")
        self.wants_classes = (
            requests.names("label") or self.options.classes is not None or bool(self.options.keep_classes)
        )
        links, doubts = find_partners(folder, self.is_plain, takes_doubtful or self.options.from_ == "pairs")
        self.pairs = [link for link in links if link.theirs.is_image]
        overlays = overlays_among(folder, self.pairs)
        self.pairs = [link for link in self.pairs if link not in overlays]
        self.overlays = {other for link in overlays for other, _ in link.folders.values()}
        """The folders of masks that were drawn over their images, for people to look at."""
        self.sidecars = [link for link in links if not link.theirs.is_image]
        self.doubts = doubts
        """Links between photographs that may be pairs."""

    def folders_without(self, pairs: Sequence[Link]) -> list[int]:
        """Those with images that are not just the partners of others."""
        taken = {other for link in pairs if not link.is_beside for other, _ in link.folders.values()}
        return [
            at
            for at in np.flatnonzero(self.listing.image_ends > self.listing.bounds[:-1]).tolist()
            if at not in taken and at not in self.overlays
        ]

    @cached_property
    def folders(self) -> list[int]:
        return self.folders_without(self.pairs)

    def count(self, folders: Sequence[int]) -> int:
        return int((self.listing.image_ends - self.listing.bounds[:-1])[list(folders)].sum())

    @cached_property
    def split_of(self) -> dict[int, str]:
        return {
            at: place.name for at, place in split_places(self.listing, self.folders, self.is_plain).items()
        }

    @cached_property
    def label_files(self) -> LabelFiles:
        return LabelFiles(self.folder, self.folders, self.split_of, self._samples_in)

    def _samples_in(self, folder: int) -> NDArray[Any]:
        files = self.listing.images_in(folder)
        sides = [link.theirs for link in self.pairs if link.is_beside and folder in link.folders]
        names = self.listing.names_of(files) if sides else ()
        partners = [at for at, name in enumerate(names) if any(side.core(name) for side in sides)]
        return np.delete(np.arange(files.start, files.stop), partners)

    def files_of(self, link: Link, count: int = 512) -> NDArray[Any]:
        """Some of the partners."""
        folders = spread(sorted({other for other, _ in link.folders.values()}), _FOLDERS_TRIED)
        found = (file for at in folders for file in spread(link.theirs.files(self.listing, at), count))
        names = ((file, self.listing.name(file)) for file in found)
        files = [
            file
            for file, name in names
            if link.theirs.core(name) and not named.names_classes(name) and not named.is_for_people(name)
        ]
        return np.array(files or [other for _, other in link.examples], np.int64)

    def texts_of(self, link: Link) -> list[str]:
        own = np.array(sorted({other for _, other in link.examples}), np.int64)
        return self.folder.once(
            ("texts", link), lambda: examples(self.folder, own) or examples(self.folder, self.files_of(link))
        )

    def parser_of(self, link: Link) -> Parser | None:
        """Files that are all blank have that of their like in another split."""
        alike = (
            [link] if self.texts_of(link) else [each for each in self.sidecars if each.theirs == link.theirs]
        )
        texts = [text for each in alike for text in self.texts_of(each)]
        return parser_for(texts) or parser_for(
            examples(self.folder, self.files_of(link)) if texts and texts[0].lstrip()[0] == "<" else []
        )

    def coverage(self, links: Sequence[Link]) -> float:
        """The share of the images in their splits that have one of these partners."""
        splits = {self.split_of.get(at) for link in links for at in link.folders}
        folders = [at for at in self.folders if self.split_of.get(at) in splits]
        linked = [at for at in folders if any(at in link.folders or link.is_shared for link in links)]
        if not linked:
            return 0
        kinds = [link.theirs for link in self.pairs if link.is_beside]
        tried = spread(linked, _FOLDERS_TRIED)
        share = sum(share_with_partner(self.listing, link, tried, kinds)[0] for link in links)
        # Other folders may be pictures of a README, or classes without such files.
        return share * (
            self.count(linked) / self.count(folders) if all(link.is_beside for link in links) else 1
        )

    @cached_property
    def captions(self) -> list[Link]:
        found = [link for link in self.sidecars if (link.theirs.suffix or "").lower() in (".txt", ".caption")]
        if not self.is_plain and not self.wants_text:
            found = [
                link
                for link in found
                if not self.parser_of(link) and not is_rows_of_numbers(self.texts_of(link))
            ]
        found = [link for link in found if link.is_beside or not self.is_plain]
        # Each ending is a caption of its own kind, except the image's suffix, as in `1.jpg.txt`.
        plain = [
            link
            for link in found
            if not link.theirs.prefix and (not link.theirs.ending or link.theirs.ending[0] == ".")
        ]
        found = plain or (found if len({link.theirs for link in found}) == 1 else [])
        found = [link for link in found if link.is_beside] or found
        return found if found and (self.wants_text or self.coverage(found) >= 0.5) else []

    @cached_property
    def loose(self) -> list[str]:
        """The files that are neither images nor one of many of a kind, the shallowest first."""
        listing, found = self.listing, []
        own = {(other, link.theirs) for link in self.sidecars for other, _ in link.folders.values()}
        for at in np.flatnonzero(listing.image_ends < listing.bounds[1:]).tolist():
            by_suffix: dict[str, list[str]] = {}
            for name in listing.names_of(listing.others_in(at)):
                by_suffix.setdefault(named.suffix(name), []).append(name)
            sides = (
                [side for other, side in own if other == at]
                if len(own) < _MOST_LOOSE
                else [link.theirs for link in self.sidecars]
            )
            for names in by_suffix.values():
                is_many = len(names) > _MOST_OF_A_KIND
                names = [
                    name
                    for name in names
                    if named.stands_alone(name) or not (is_many or self._is_sidecar(at, name, sides))
                ]
                found += self._without_copies(
                    [listing.folders[at] + name for name in names[:_MOST_OF_A_KIND]]
                )
        found = [path for path in found if not named.is_for_people(path) and not self.is_ours(path)]
        return sorted(found, key=lambda path: (path.count("/"), path))[:_MOST_LOOSE]

    def _is_sidecar(self, folder: int, name: str, sides: Sequence[Any]) -> bool:
        for link in self.sidecars:
            if (
                link.theirs in sides
                and (len(link.examples) > 3 or link.ours[:2] == link.theirs[:2])
                and (core := link.theirs.core(name))
            ):
                owners = [own for own, (other, _) in link.folders.items() if other == folder]
                if (
                    (not link.is_beside and self.parser_of(link))
                    or link.is_shared
                    or any(link.ours.find(self.listing, own, core) is not None for own in owners)
                ):
                    return True
        return False

    def is_ours(self, path: str) -> bool:
        """Whether converter wrote this file, or an option names it."""
        options = self.options
        given = (
            options.classes,
            options.mask_classes,
            options.keep_classes,
            options.keys,
            options.exclude_keys,
        )
        location = storage.join(self.folder.tree.location, path)
        if any(isinstance(each, str) and storage.absolute(each) == location for each in given):
            return True
        if named.base_name(path) == FOLDER_MANIFEST:
            return True
        if {f"{each}.manifest.json" for each in (path, named.stem(path))} & set(self.listing.outputs):
            return True
        if named.suffix(path) != ".parquet" or named.base_name(path) in named.METADATA_NAMES:
            return False
        from converter.storage.formats.parquet import MANIFEST_KEY

        # The footer has the key after its length.
        return bytes([len(MANIFEST_KEY)]) + MANIFEST_KEY in self.folder.ends(path, 1 << 20)

    @cached_property
    def tables(self) -> list[LabelCandidate]:
        """The loose files whose rows name the images."""
        return list(filter(None, map(self.label_files.judge, self.loose)))

    def _without_copies(self, paths: list[str]) -> list[str]:
        """Such as `labels - Copy.csv`, with the bytes of the file beside it."""
        firsts: set[str] = set()
        for path in sorted(paths, key=len):
            originals = (
                each
                for each in firsts
                if named.suffix(each) == named.suffix(path) and path.startswith(named.stem(each) + " ")
            )
            if not any(self._are_equal(path, each) for each in originals):
                firsts.add(path)
        return [path for path in paths if path in firsts]

    def _are_equal(self, path: str, other: str) -> bool:
        folder = self.folder
        try:
            return folder.open(path).size == folder.open(other).size and folder.read(path) == folder.read(
                other
            )
        except DataError:
            return False

    def is_caption(self, path: str) -> bool:
        folder = self.listing.folder_numbers[named.parent(path)]
        return any(
            link.theirs.core(named.base_name(path)) and folder in self._folders_of(link)
            for link in self.captions
        )

    def _folders_of(self, link: Link) -> set[int]:
        return self.folder.once(("folders", link), lambda: {other for other, _ in link.folders.values()})

    def reading(
        self,
        folders: Sequence[int],
        *,
        with_classes: bool,
        annotations: Sequence[Link] = (),
        labels: Sequence[str] = (),
        pairs: Sequence[Link] | None = None,
        more: dict[Link, str] | None = None,
        with_captions: bool = True,
    ) -> Reading:
        """The images in these folders, with their masks and captions. `more` are further fields, by name."""
        names = field_names(self.folder, self.pairs if pairs is None else pairs)
        names |= {link: "text" for link in self.captions if with_captions and link not in annotations} | (
            more or {}
        )
        chosen = set(folders)
        links = [link for link in (*names, *annotations) if chosen & link.folders.keys()]
        found = describe(
            self.listing,
            folders,
            links,
            with_classes=with_classes and not self.options.no_labels,
            is_plain=self.is_plain,
        )
        files = [f"image={each}" for each in found.samples]
        files += [f"{name}={each}" for link, name in names.items() for each in found.partners.get(link, ())]
        own = [each for link in annotations for each in found.partners.get(link, ())]
        return self.stated.replace(files=without_repeats(files), labels=without_repeats([*own, *labels]))
