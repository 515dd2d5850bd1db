"""The options with which a dataset was made from its source, as far as its manifest tells them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from converter.dataset.detect.splits import ALL
from converter.dataset.opening import format_of
from converter.dataset.reading.patterns import within_source
from converter.dataset.selection.labels import listed_classes
from converter.dataset.selection.sides import SIDES, SideSettings
from converter.dataset.view import open_view, view_splits
from converter.errors import DataError, UsageError
from converter.options import OPTIONS, Options, flag
from converter.readers.base import Source
from converter.schema.account import READING
from converter.schema.manifest import MASK_IDS, Manifest

_REPEATED = {name for name, each in OPTIONS.items() if each.recorded and not each.is_path} - {"max_tokens"}


class RecordedOptions:
    """`given` options come before the recorded ones. `own_keys` are the dataset's keys, if it has any."""

    def __init__(
        self,
        manifest: Manifest | None,
        given: Options,
        origins: list[Any],
        own_keys: Iterable[str] | None,
    ) -> None:
        self._origins, self._given = origins, given.to_json()
        self.warnings: list[str] = []
        self._has_box_labels = manifest is None or manifest.schema.box_labels is not None
        self._keeps_mask_codes = manifest is not None and MASK_IDS not in manifest.about
        recorded = {k: v for k, v in (manifest.options if manifest else {}).items() if k not in self._given}
        # A file must not choose what else is opened, so no path is taken from it.
        self._taken = {k: v for k, v in recorded.items() if k in _REPEATED}
        self._reading = _reading_of(manifest, given, origins)
        if "map" in recorded:
            raise UsageError(
                "The dataset was made with --map, so its samples are not those of its source. "
                "Leave out --source to check the file alone."
            )
        if "labels" in recorded and any(isinstance(origin, str) for origin in origins):
            raise _give_again("labels")
        if recorded.get("mask_classes") == "auto":
            self._taken["mask_classes"] = "auto"
        elif "mask_classes" in recorded:
            raise _give_again("mask_classes")
        if manifest and "classes" in recorded and not given.no_labels:
            names = listed_classes(manifest.schema)
            self._taken["classes"] = "numeric" if recorded["classes"] == "numeric" else names
        if recorded.get("keep_classes") is True or (
            "keep_classes" in recorded and isinstance(self.options.keep_classes, str)
        ):
            raise _give_again("keep_classes")
        self._side_settings = SideSettings()
        if manifest and "val_share" in recorded and own_keys is not None and _sides_are_lost(manifest):
            self._side_settings = SideSettings(is_skipped=True)
            self._given["keys"] = tuple(own_keys)
            self._taken.pop("per_class", None)
            self.warnings.append(
                "Its split by --val-share cannot be repeated from the source alone, so a missing sample "
                "would go unseen."
            )
        elif lists := [name for name in ("keys", "exclude_keys") if name in recorded]:
            # These choose among the listed samples, so the dataset's own do not stand for the list.
            if own_keys is None or {"keys", "per_class", "limit", "val_share"} & {*self._taken, *self._given}:
                raise _give_again(lists[0])
            self._taken["keys"] = tuple(own_keys)
            self.warnings += [
                f"It was made with {flag(name)}. Give that again to check that none is missing."
                for name in lists
            ]
        if (
            self._taken.get("split", ALL) != ALL
            and not self._reading
            and not view_splits(origins, self.options.replace(split=given.split), in_columns=True)
        ):
            del self._taken["split"]  # The source is that split's own folder.

    @property
    def options(self) -> Options:
        taken = {k: v for k, v in self._taken.items() if not (self._reading and k in ("config", "from_"))}
        return Options.parse(taken | self._reading | self._given)

    def open(self, scratch: str) -> Source:
        """The source, as the conversion saw it."""
        try:
            return open_view(
                self._origins,
                self.options,
                scratch=scratch,
                finds_box_labels=self._has_box_labels,
                keeps_mask_codes=self._keeps_mask_codes,
                side_settings=self._side_settings,
            )
        except UsageError as error:
            if named := [flag(name) for name in self._taken if flag(name) in str(error)]:
                raise UsageError(
                    f"{error} The dataset records {named[0]}: check that this is the source it was made from."
                ) from error
            raise
        except DataError:
            if self._reading:
                # The source may be a part of the folder that was converted, or a copy in another layout.
                self._reading = {}
                return self.open(scratch)
            # The source may have gained a class, whose samples are then reported as missing.
            if self._taken.pop("classes", None) is None:
                raise
            return self.open(scratch)


def _sides_are_lost(manifest: Manifest) -> bool:
    """The first release drew them in another way, and an append follows what DEST had."""
    return SIDES not in manifest.about or bool(manifest.appends)


def _reading_of(manifest: Manifest | None, given: Options, origins: list[Any]) -> dict[str, Any]:
    """How the folder was read, so that a detector that has changed since does not read it otherwise."""
    stored = manifest.about.get(READING) if manifest and len(origins) == 1 else None
    if (
        not isinstance(stored, dict)
        or not isinstance(origins[0], str)
        or given.given("files", "labels", "from_", "config")
    ):
        return {}
    if format_of(origins[0]).name not in ("imagefolder", "archive") or os.path.lexists(
        str(stored.get("mask_classes"))
    ):
        return {}
    reading = {name: stored[name] for name in ("files", "group", "mask_classes") if name in stored}
    return reading | {"labels": [within_source(str(each)) for each in stored.get("labels", ())]}


def _give_again(name: str) -> UsageError:
    return UsageError(
        f"The dataset was made with {flag(name)}, and records no path. Give {flag(name)} again."
    )
