"""A format defined here alone, and entered in the table, works with every command and option."""

import base64
import dataclasses
import json
from pathlib import Path

import pytest

import converter
from converter import storage
from converter.dataset import format_table
from converter.readers.base import Inventory, Untyped
from converter.readers.tables.source import TableSource
from converter.readers.tables.table import Cells
from converter.schema.batches import ImageEncodings, as_list
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint
from converter.writers.base import Encoded, Writer
from tests.dataset.columns.containers import row
from tests.dataset.columns.option_trials import outcome, trials
from tests.every_command import run_every_command

MAGIC = b"LINES\n"


def find(origin, options, listing):
    """After the mark, a line of JSON for each sample, with the image in base64."""

    def open_all(*_):
        data = storage.read_file(origin)
        if not data.startswith(MAGIC):
            raise converter.DataError(f"{origin} has no lines.")
        rows = list(map(json.loads, data.splitlines()[1:]))
        source = TableSource(len(rows))
        source.format, source.paths, source.fingerprint = "lines", [origin], fingerprint(rows)
        for name in rows[0]:
            cells = Cells.of([base64.b64decode(row[name]) if name == "image" else row[name] for row in rows])
            source.add(name, Field(name, "image") if name == "image" else Untyped(cells.values), cells)
        return source

    return Inventory(open_all)


class LinesWriter(Writer):
    format, encodings = "lines", ImageEncodings("png", "bmp")

    def encode(self, batch, positions):
        columns = {name: as_list(column) for name, column in batch.columns.items()}
        columns["image"] = [base64.b64encode(image.data).decode() for image in columns["image"]]
        rows = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
        return Encoded([json.dumps(each).encode() + b"\n" for each in rows], b"")

    def finish(self, data, layout, placed, manifest, dest):
        whole = data.with_name("whole")
        whole.write_bytes(MAGIC + data.read_bytes()[: layout.end])
        return [whole]


LINES = format_table.Format(
    "lines", ("ln",), ".lines", lambda probe: probe.head.startswith(MAGIC), lambda: find, lambda: LinesWriter
)


@pytest.fixture
def source(tmp_path):
    format_table.FORMATS.insert(0, LINES)
    samples = [{name: row(number)[name] for name in ("image", "id", "label")} for number in range(4)]
    yield Path(converter.convert(samples, tmp_path / "trees-0.lines", fields=["*", "label:text"]).dest)
    format_table.FORMATS.remove(LINES)


def test_it_is_interpreted_like_any_other(source):
    data = converter.open(source, from_="ln")
    assert (data.format, str(data.schema)) == ("lines", "image: image, id: text, label: class")
    assert data.classes == ["elm", "oak", "épicéa"]


def test_every_option(source, tmp_path):
    for name, (options, has_acted) in trials(converter.open(source), tmp_path).items():
        assert outcome(source, options, has_acted) == (
            "acted" if has_acted and name != "group" else "refused"
        ), name


def test_every_command(source, tmp_path):
    run_every_command(source, 4, tmp_path)


def test_patterns_shards_and_aliases(source, tmp_path):
    converter.convert(source, tmp_path / "trees-1.lines", to="ln", limit=3, fields=["*", "label:text"])
    assert len(converter.open(tmp_path / "trees-{0..1}.lines")) == 7
    converter.convert(source, tmp_path / "set.lines", shard_size=2)
    assert [sample["label"] for sample in converter.open(tmp_path / "set.lines")] == [1, 0, 1, 2]


@pytest.mark.parametrize("shard_size", [None, 2])
def test_without_a_reader_no_loading_code_is_shown(source, tmp_path, shard_size):
    samples = list(converter.open(source))
    assert "Load it with" in str(converter.convert(samples, tmp_path / "read.lines", shard_size=shard_size))
    format_table.FORMATS[0] = dataclasses.replace(LINES, recognise=lambda probe: False, reader=None)
    try:
        report = converter.convert(samples, tmp_path / "unread.lines", shard_size=shard_size)
        assert (report.samples, report.code) == (4, "") and "Load it with" not in str(report)
    finally:
        format_table.FORMATS[0] = LINES
