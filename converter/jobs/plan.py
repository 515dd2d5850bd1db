"""What is to be written. The output depends on the plan alone, never on workers, engine or clock."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from converter.dataset.all_splits import open_all_splits
from converter.dataset.download.links import refusing_urls
from converter.dataset.format_table import writer_class
from converter.dataset.masks.ids import take_ids
from converter.dataset.selection.sides import SideSettings
from converter.dataset.selection.spool import Reorder
from converter.dataset.unmoved_boxes import check_resizing
from converter.dataset.view import open_view
from converter.errors import DataError
from converter.options import PREPARING, Options, flag, names_in
from converter.process.preparer import Preparer
from converter.readers.base import Source
from converter.schema.account import READING
from converter.schema.batches import Batch, Indices, Prepared
from converter.schema.decisions import Decision
from converter.schema.fields import Schema
from converter.schema.manifest import MASK_IDS, Manifest
from converter.writers.base import Writer

if TYPE_CHECKING:
    from converter.jobs.extraction import Extraction
    from converter.jobs.mapping.mapper import Mapper

JOB_VERSION = 3
"""Of job folders and unfinished runs. Raise it when they change, or the same samples get other bytes."""


class Step(Protocol):
    """What happens to samples between reader and writer."""

    schema: Schema
    about: dict[str, Any]
    warnings: list[str]
    rows_per_task: int | None
    """If its results depend on its batches, their size, which is then the same for any number of workers."""
    workers: int | None
    """If it brings threads of its own, how many workers it wants in place of one for each CPU."""

    def __call__(
        self, batch: Batch, positions: Indices, *, budget: int, watch: Callable[[int], None]
    ) -> Prepared: ...


@dataclass(frozen=True)
class Plan:
    """All that decides one output: its source, the user's function, the step and the writer."""

    source: Source
    """With fields, subset and order applied: sample `i` of the source is position `i` of the plan."""
    step: Step
    writer: Writer
    dest: str
    options: Options
    forkable: bool = True
    """False when the step holds something that does not survive a fork, such as a model."""
    behaviour: str | None = None
    """A digest of what the user's own model does. Work is resumed only while it stays the same."""
    mapper: Mapper | None = None
    """The user's function, which comes before the step. A position may then give any number of samples."""
    about: dict[str, Any] = field(default_factory=dict)
    """What the manifest records of how the source was read."""
    reading_seconds: list[float] = field(default_factory=list)
    """What the coordinator has spent on each read of a source that the workers cannot share."""

    @property
    def warnings(self) -> list[str]:
        mapping = self.mapper.warnings if self.mapper else []
        return [*self.source.warnings, *mapping, *self.step.warnings, *self.writer.warnings]

    @property
    def decisions(self) -> list[Decision]:
        return [*self.source.decisions, *(self.mapper.decisions if self.mapper else [])]

    @property
    def rows_per_task(self) -> int | None:
        return (self.mapper and self.mapper.rows_per_task) or self.step.rows_per_task

    @property
    def runs_user_code(self) -> bool:
        return self.mapper is not None or self.options.parallel

    @property
    def copies_jpegs(self) -> bool:
        """Whether all that is read of a sample is stored, and a sound JPEG as it is."""
        is_plain = isinstance(self.step, Preparer) and not self.options.given("fields", *names_in(PREPARING))
        return is_plain and not self.runs_user_code and self.source.schema.image is not None

    def identity(self) -> dict[str, Any]:
        """All that decides the output, as JSON. Work is reused only under the same identity."""
        return {
            "version": JOB_VERSION,
            "source": self.source.fingerprint,
            "samples": self.source.length,
            "target": self.writer.format,
            "fields": self.writer.schema.to_json(),
            "about": self.step.about | ({"behaviour": self.behaviour} if self.behaviour else {}),
            "options": self.options.output_affecting(),
            **({"map": self.mapper.checksum} if self.mapper else {}),
        }

    def manifest(self, samples: int, counts: Mapping[str, int]) -> Manifest:
        ids = {name: each.to_json() for name, each in take_ids(counts)[0].items()}
        about = self.step.about | self.about | ({MASK_IDS: ids} if ids else {})
        return Manifest(self.writer.format, samples, self.writer.schema, self.options.recorded(), about)


def make_plan(
    origins: list[Any],
    dest: str,
    options: Options,
    *,
    listing: bytes | None = None,
    scratch: str | None = None,
    reorder: Reorder | None = None,
    extraction: Extraction | None = None,
    side_settings: SideSettings = SideSettings(),  # noqa: B008
) -> Plan:
    kind = writer_class(dest, options.to)
    if extraction:
        extraction.load(origins, kind.format, options, is_listed=listing is not None)
    # With a function, `schema` is that of its results.
    reading = options if options.map is None else options.replace(schema=None)
    if kind.holds_splits:
        source, splits = open_all_splits(origins, reading, listing, scratch)
    else:
        source, splits = (
            open_view(origins, reading, listing, scratch, reorder=reorder, side_settings=side_settings),
            [],
        )
    if source.length == 0:
        raise DataError("The source has no samples. Check the path and the options that choose samples.")
    about = getattr(source, "about", {}) | (
        {READING: dict(source.account.options)} if source.account.options else {}
    )
    source = refusing_urls(source, options)
    if options.map is None:
        source = check_resizing(source, options)
    mapper, schema, preparing = None, source.schema, options
    if options.map is not None:
        from converter.jobs.mapping.mapper import Mapper

        mapper = Mapper(source, options)
        source, schema = mapper.source, mapper.schema
        preparing = options.replace(fill=mapper.fills_left)
    step: Step
    if extraction:
        step = extraction.step(schema, preparing, kind.encodings)
        return Plan(
            source, step, kind(step.schema), dest, options, False, extraction.behaviour, mapper, about
        )
    step = Preparer(schema, preparing, kind.encodings)
    writer = kind(step.schema)
    writer.compress_masks, writer.splits = options.compress_masks, splits
    return Plan(source, step, writer, dest, options, mapper=mapper, about=about)


@dataclass(frozen=True)
class PlanFactory:
    """Makes the plans of a conversion or a feature extraction. A job folder can store it."""

    name: str = "convert"
    """`convert`, or `features`."""
    settings: dict[str, Any] | None = field(default_factory=dict)
    """JSON from which `restore` makes it again. None if it holds a live object, such as a model."""
    make: Callable[..., Plan] = make_plan

    @classmethod
    def of_features(cls, extraction: Extraction) -> PlanFactory:
        return cls("features", extraction.settings.to_json(), partial(make_plan, extraction=extraction))

    @classmethod
    def restore(cls, name: str, settings: dict[str, Any]) -> PlanFactory:
        if name == "convert":
            return cls()
        if name != "features":
            raise DataError(f"This converter does not know jobs of the kind {name!r}. Upgrade converter.")
        from converter.jobs.extraction import Extraction
        from converter.process.features.settings import FeatureSettings

        return cls.of_features(Extraction(FeatureSettings.parse(settings)))


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """How two identities differ, in words."""
    if before.get("version") != now["version"]:
        return ["the work is from another version of converter"]
    old, new = before.get("options", {}), now["options"]
    changes = [
        f"{flag(name)} was {old.get(name, 'not given')} and is now {new.get(name, 'not given')}"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]
    wording = {
        "target": "the target format has changed",
        "about": "the tokenizer or model has changed",
        "extends": "DEST, or whether it is appended to, has changed",
        "map": "the function of --map has changed",
    }
    changes += [words for key, words in wording.items() if before.get(key) != now.get(key)]
    if not changes and before != now:
        counts = (before.get("samples"), now["samples"])
        detail = f" (it had {counts[0]} samples and has {counts[1]})" if counts[0] != counts[1] else ""
        changes.append(f"the source has changed{detail}")
    return changes
