"""Every option acts on every source, or is refused."""

import pytest

import converter
from tests.dataset.columns.containers import at_split
from tests.dataset.columns.option_trials import outcome, trials

LOOSE_FILES = ("imagefolder", "archive")


def test_each_option_acts_or_is_refused(container, tmp_path):
    source, split = at_split(container[1], "train")
    plain = converter.open(source, **split)
    for name, (options, has_acted) in trials(plain, tmp_path).items():
        # For loose files a table must name them, and this one does not.
        is_refused = has_acted is None or (name == "labels" and plain.format in LOOSE_FILES)
        is_refused |= name == "group" and plain.format not in LOOSE_FILES
        assert outcome(source, split | options, has_acted) == ("refused" if is_refused else "acted"), name


def test_an_encoding_is_refused_where_there_is_no_text_to_decode(container):
    source, split = at_split(container[1], "train")
    if converter.open(source, **split).format in (*LOOSE_FILES, "webdataset", "recordio"):
        assert len(converter.open(source, encoding="cp1250", **split)) == 4
    else:
        with pytest.raises(converter.UsageError, match="Leave out --encoding"):
            converter.open(source, encoding="cp1250", **split)


def test_a_schema_may_name_only_what_a_source_has(container):
    source, split = at_split(container[1], "train")
    if container[0] == "python":
        assert converter.open(source, schema={"absent": "json"})[0]["absent"] is None
    else:
        with pytest.raises(converter.UsageError, match="names 'absent'"):
            converter.open(source, schema={"absent": "json"}, **split)
