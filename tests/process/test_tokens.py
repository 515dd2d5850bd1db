import json
import multiprocessing
import pickle
import sys

import pytest

import converter
from converter import Field, UsageError
from converter.process.tokens import load_tokenizer
from tests.process.preparing import prepare, preparer
from tests.support import write_files

pytestmark = pytest.mark.needs("tokenizers")
# The Gluon environment has no transformers to hold tokenizers below 1.0, so it tries the other interface.
both_versions = pytest.mark.parametrize("version", ["main", pytest.param("gluon", marks=pytest.mark.gluon)])

TEXT = Field("text", "text")
BERT, GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"


@pytest.fixture
def folder(tmp_path):
    """A tokenizer that gives <s>=1, one id for each of a, b and c (4, 5, 6), and </s>=2."""
    words = ["<unk>", "<s>", "</s>", "<fill>", "a", "b", "c"]
    definition = {
        "version": "1.0",
        "added_tokens": [],
        "model": {
            "type": "WordLevel",
            "vocab": {word: id for id, word in enumerate(words)},
            "unk_token": "<unk>",
        },
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]},
        # Neither setting may reach the stored rows.
        "padding": {
            "strategy": {"Fixed": 30},
            "direction": "Left",
            "pad_id": 3,
            "pad_type_id": 0,
            "pad_token": "<fill>",
        },
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Left"},
    }
    return write_files(tmp_path / "tiny", {"tokenizer.json": json.dumps(definition)})


@both_versions
def test_tokens_lie_beside_their_text(folder, version):
    step = preparer([TEXT, Field("n", "int")], tokenizer=folder, max_tokens=5)
    assert step.schema.names == ("text", "text_ids", "text_len", "n")
    assert step.schema["text_ids"] == Field(
        "text_ids", "array", "int32", (5,), follows="text", pad_id=3, blank_ids=(1, 2)
    )
    done = prepare(step, text=["a", "", "\ud800", "a b c", "c b a a"], n=[0, 1, 2, 3, 4])
    ids = [[1, 4, 2, 3, 3], [1, 2, 3, 3, 3], [1, 4, 5, 6, 2], [1, 6, 5, 4, 2]]
    assert done.batch.columns["text_ids"].tolist() == ids
    assert done.batch.columns["text_len"].tolist() == [3, 2, 5, 5]
    assert (done.counts, list(done.rejects)) == ({"truncated_texts": 1}, [2])
    assert str(folder.parent) not in json.dumps(step.about)


def test_long_rows_of_tokens_count_against_the_budget(folder):
    step = preparer([TEXT], tokenizer=folder / "tokenizer.json", max_tokens=1000)
    assert prepare(step, budget=10_000, text=["a"] * 50).consumed == 3


def test_the_default_length_yields_to_the_model(folder):
    assert load_tokenizer(folder).max_tokens == 128
    (folder / "tokenizer_config.json").write_text(
        '{"model_max_length": 77, "pad_token": {"content": "</s>"}}'
    )
    tokenizer = pickle.loads(pickle.dumps(load_tokenizer(folder)))
    assert (tokenizer.encode(["a " * 99]).ids.shape, tokenizer.pad_id) == ((1, 77), 2)


def test_converting_again_replaces_the_tokens(folder, tmp_path):
    converter.convert([{"text": "a b c"}], tmp_path / "a.beton", tokenizer=folder, max_tokens=8)
    converter.convert(tmp_path / "a.beton", tmp_path / "b.rec", tokenizer=folder, max_tokens=3)
    sample = converter.open(tmp_path / "b.rec")[0]
    assert (sample["text"], sample["text_ids"].tolist(), sample["text_len"]) == ("a b c", [1, 4, 2], 3)


@pytest.mark.parametrize(
    ("fields", "name", "options", "words"),
    [
        ([TEXT], "absent", {}, "no such file"),
        ([TEXT], "..", {}, "no tokenizer.json"),
        ([TEXT], "", {"max_tokens": 2}, "no room"),
        ([Field("n", "int")], "", {}, "needs a text field"),
        ([TEXT, Field("text_len", "int")], "", {}, "already has"),
    ],
)
def test_wrong_usage_is_found_before_the_work(folder, fields, name, options, words):
    with pytest.raises(UsageError, match=words):
        preparer(fields, tokenizer=folder / name, **options)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UsageError, match=r"\.\[tokenizers\]"):
        load_tokenizer(BERT)


def test_a_forked_worker_tokenises_after_its_parent_did(folder, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    tokenizer = load_tokenizer(folder)
    tokenizer.encode(["a b"] * 500)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(tokenizer.encode(["a b c"] * 500).lengths[-1])), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 5


@pytest.mark.parametrize(
    ("name", "rows", "blank"),
    [
        (BERT, [[101, 7592, 2088, 102], [101, 102, 0, 0], [101, 7592, 7592, 102]], (101, 102)),
        (GPT2, [[31373, 995, 50256, 50256], [50256] * 4, [31373, 23748, 23748, 23748]], ()),
    ],
)
def test_real_tokenizers(name, rows, blank):
    tokenizer = load_tokenizer(name, 4)
    tokens = tokenizer.encode(["hello world", "", "hello " * 20_000])
    assert (tokens.ids.tolist(), tokens.truncated, tokenizer.blank_ids) == (rows, 1, blank)


@pytest.mark.parametrize("name", [BERT, GPT2])
@both_versions
def test_long_texts_get_the_tokens_of_the_whole(name, version):
    import tokenizers
    from huggingface_hub import hf_hub_download

    tokenizer = load_tokenizer(name, 8)
    judge = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    if hasattr(judge, "compile"):
        judge.truncation = tokenizers.Truncation(8)
        judge = judge.compile()
    else:
        judge.enable_truncation(8)
    texts = [
        " " * 5000 + "late words",
        "a" * 5000 + " b",
        "漢字😀" * 2000,
        "one, two; " * 900,
        "x" + "\n" * 1148 + "unbelievable",
    ]
    for row, length, text in zip(*tokenizer.encode(texts)[:2], texts, strict=True):
        assert row[:length].tolist() == judge.encode(text).ids
