"""Where and how the user's code runs: on all cores, seeded, resumably, and named when it fails."""

import functools
import json
import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import converter
from converter.process.mapping.survey import FunctionWalker
from tests.jobs.cluster import support
from tests.jobs.cluster.kills import PHASES, run_until
from tests.jobs.cluster.support import converted, files_in, finish_job
from tests.process.mapping.functions import crops, opened
from tests.support import encode, picture, run_cli, write_files


def test_the_bytes_depend_on_the_seed_and_not_on_workers_or_threads(photos, tmp_path, monkeypatch):
    one = converted(photos, tmp_path / "one", "d.beton", map=crops, workers=1)
    assert converted(photos, tmp_path / "three", "d.beton", map=crops, workers=3) == one
    state = random.getstate()
    with monkeypatch.context() as patch:
        patch.setattr("converter.readers.python.user_code.can_fork", lambda beside_threads: False)
        assert converted(photos, tmp_path / "threads", "d.beton", map=crops, workers=3) == one
    assert random.getstate() == state
    converter.convert(photos, tmp_path / "seed.beton", map=crops, seed=1)
    draws = [
        [each["draw"] for each in converter.open(tmp_path / name)] for name in ("one/d.beton", "seed.beton")
    ]
    assert len({*draws[0], *draws[1]}) == len(draws[0]) + len(draws[1])


def test_beside_a_notebooks_threads_a_closure_runs_in_several_processes(tmp_path):
    stop, offset = threading.Event(), 7
    thread = threading.Thread(target=stop.wait)
    thread.start()
    try:
        converter.convert(
            range(50), tmp_path / "d.rec", map=lambda n: {"n": n + offset, "pid": os.getpid()}, workers=2
        )
    finally:
        stop.set()
        thread.join()
    samples = list(converter.open(tmp_path / "d.rec"))
    assert [sample["n"] for sample in samples] == list(range(7, 57))
    assert len({sample["pid"] for sample in samples} - {os.getpid()}) == 2


@pytest.mark.parametrize(("name", "options"), [("d.beton", {}), ("d.rec", {"shard_size": 70})])
def test_a_run_that_is_killed_at_random_moments_resumes_to_the_same_bytes(photos, tmp_path, name, options):
    options = {"map": crops, "workers": 2, "quiet": True, **options}
    _, calls, _ = run_until(lambda: converter.convert(photos, tmp_path / "unbroken" / name, **options))
    expected, chance, resumed = files_in(tmp_path / "unbroken"), random.Random(14), 0
    for turn, phase in enumerate([*PHASES, *PHASES[:2], PHASES[1]]):
        convert = functools.partial(converter.convert, photos, tmp_path / str(turn) / name, **options)
        assert run_until(convert, phase, chance.randrange(calls[phase]), or_at_its_end=True)[0]
        resumed += convert(overwrite=True).resumed
        assert files_in(tmp_path / str(turn)) == expected
    assert resumed > 0


FILE = """
import os
from helper import STEP

def function(sample):
    if sample["n"] == 150 and os.path.exists("fail"):
        os.kill(os.getpid(), 9)
    print("This is no JSON.")
    return {"n": sample["n"] + STEP + 0}
"""


@pytest.mark.parametrize("change", [{}, {"f.py": FILE.replace("+ 0", "+ 1")}, {"helper.py": "STEP = 11\n"}])
def test_a_killed_worker_names_its_sample_and_a_changed_function_starts_again(tmp_path, change):
    converter.convert([{"n": n} for n in range(200)], tmp_path / "s.beton")
    write_files(tmp_path, {"f.py": FILE, "helper.py": "STEP = 10", "fail": ""})
    command = ["convert", "s.beton", "d.beton", "--map", "f.py:function", "--json"]
    assert (
        "SIGKILL at sample '150', while it ran your code" in run_cli(*command, cwd=tmp_path, expect=1).stderr
    )
    (write_files(tmp_path, change) / "fail").unlink()
    done = run_cli(*command, cwd=tmp_path)
    assert ("function of --map has changed" in done.stderr) == bool(change)
    assert (json.loads(done.stdout)["resumed"] == 0) == bool(change)
    first = 11 if change else 10
    assert [sample["n"] for sample in converter.open(tmp_path / "d.beton")] == list(range(first, first + 200))


NOTEBOOK = """
import functools, pathlib, re, threading, numpy as np
from random import random
from converter.process.mapping.survey import FunctionWalker
NAMES, TABLE, LOCK = {"a", "b", "c", "d"}, np.array([1, 2]), threading.Lock()
class Scaler:
    def __init__(self, factor): self.factor, self.me = factor, self
    def scale(self, value): return value * self.factor
def helper(value, offset=3): return helper(value - 1) if value else offset
@functools.cache
def model(): return 4
def make(limit):
    scaler, folder, pattern = Scaler(5), pathlib.Path("six"), re.compile("seven")
    return lambda s: (
        random, LOCK, NAMES, TABLE, helper, model(), scaler, folder, pattern, limit, [x + 9 for x in s]
    )
function = make(8)
before = FunctionWalker(function).checksum
function([])
assert FunctionWalker(function).checksum == before
print(before)
"""


def test_a_live_function_is_known_by_all_that_it_uses():
    def checksum(text):
        scope = {"__name__": "__main__", "print": (found := []).append}
        exec(compile(text, "<cell>", "exec"), scope)
        return found[0]

    edits = [('"d"', '"e"'), ("1, 2", "1, 0"), ("=3", "=0"), ("return 4", "return 0"), ("(5)", "(0)")]
    edits += [("six", "0"), ("seven", "0"), ("(8)", "(0)"), ("+ 9", "+ 0"), ("value * self", "value + self")]
    assert len({checksum(NOTEBOOK), *(checksum(NOTEBOOK.replace(*edit)) for edit in edits)}) == len(edits) + 1
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    printed = [
        subprocess.check_output([sys.executable, "-c", "\n" * lines + NOTEBOOK], env=environment)
        for lines, environment in enumerate(environments)
    ]
    assert printed[0] == printed[1]


@pytest.mark.needs("torch")
def test_a_models_weights_count_as_part_of_the_function():
    import torch

    model = torch.nn.Linear(2, 2)
    checksums = [FunctionWalker(lambda sample: model(sample)).checksum for _ in range(2)]
    model.bias.data += 1
    assert checksums[0] == checksums[1] != FunctionWalker(lambda sample: model(sample)).checksum


def test_a_setting_in_a_module_of_the_users_counts_as_part_of_the_function(monkeypatch):
    before = FunctionWalker(lambda: support.SAMPLES).checksum
    monkeypatch.setattr(support, "SAMPLES", 1)
    assert FunctionWalker(lambda: support.SAMPLES).checksum != before


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_that_the_function_holds_is_seeded_for_each_sample(tmp_path, kind):
    generator = kind(0)
    options = {"map": lambda n: {"own": generator.random(), "global": random.random()}}
    one = converted(range(300), tmp_path / "one", "d.rec", workers=1, **options)
    assert converted(range(300), tmp_path / "two", "d.rec", workers=2, **options) == one
    assert (
        len({value for sample in converter.open(tmp_path / "two/d.rec") for value in sample.values()}) == 600
    )


def test_so_is_one_that_it_makes_on_first_use(tmp_path):
    generator = functools.cache(lambda: np.random.default_rng(0))
    converter.convert(range(300), tmp_path / "d.rec", map=lambda n: {"draw": generator().random()}, workers=3)
    assert len({sample["draw"] for sample in converter.open(tmp_path / "d.rec")}) == 300


def test_a_file_of_items_serves_a_job(photos, tmp_path):
    files = sorted(photos.rglob("*.jpg"))[::20]
    write_files(tmp_path, {"paths.txt": "\ufeff" + "".join(f"{file}\r\n" for file in files) + "\r\n"})
    converter.convert(tmp_path / "paths.txt", tmp_path / "job/d.rec", map=opened, from_="items", parts=2)
    converter.convert(map(str, files), tmp_path / "d.rec", map=opened)
    found, expected = (converter.open(tmp_path / name) for name in ("job/d.rec", "d.rec"))
    assert [found.key(n) for n in range(12)] == [str(file.relative_to(photos)) for file in files]
    assert all(np.array_equal(a["image"], b["image"]) for a, b in zip(found, expected, strict=True))


def failing(number):
    return {"value": json.loads("{" if number in (70, 71) else "1")}


@pytest.mark.parametrize("batch", [None, 8])
def test_an_exception_names_the_sample_and_the_line_and_follows_on_error(tmp_path, batch):
    options = {"map": (lambda some: list(map(failing, some))) if batch else failing, "map_batch": batch}
    line = failing.__code__.co_firstlineno + 1
    with pytest.raises(converter.SampleError) as caught:
        converter.convert(range(99), tmp_path / "d.beton", **options)
    assert str(caught.value).startswith("sample '70': the function raised JSONDecodeError: Expecting")
    assert f"(test_running.py, line {line})" in str(caught.value)
    assert converter.convert(range(99), tmp_path / "d.beton", on_error="skip", **options).samples == 97
    rejects = (tmp_path / "d.beton.rejects.jsonl").read_text().splitlines()
    assert [json.loads(each)["key"] for each in rejects] == ["70", "71"]


def test_a_damaged_image_is_named_when_it_is_looked_at(tmp_path):
    files = {f"a/{n}.png": encode(picture(n), "PNG") for n in range(3)}
    write_files(tmp_path / "s", files | {"a/1.png": files["a/1.png"][:200]})
    with pytest.raises(converter.SampleError, match=r"sample 'a/1\.png'.*PNG"):
        converter.convert(tmp_path / "s", tmp_path / "d.beton", map=lambda s: {"mean": s["image"].mean()})
    assert (
        converter.convert(tmp_path / "s", tmp_path / "d.beton", map=lambda s: {"y": s["label"]}).samples == 3
    )


@pytest.mark.parametrize("number", [0, 70])
def test_a_crash_names_the_sample_also_while_the_function_is_first_tried(tmp_path, number):
    with pytest.raises(converter.ConverterError, match=f"SIGKILL at sample '{number}'"):
        converter.convert(
            range(99),
            tmp_path / "d.rec",
            map=lambda n: os.kill(os.getpid(), signal.SIGKILL) if n == number else {"n": n},
        )


def test_a_lack_of_memory_is_no_bad_sample(tmp_path):
    with pytest.raises(converter.ConverterError, match="Memory ran out at sample '70'"):
        converter.convert(
            range(99),
            tmp_path / "d.rec",
            map=lambda n: {"n": len(bytes(1 << 60 if n == 70 else 1))},
            on_error="skip",
        )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"map": lambda sample: None}, "returned None for every sample"),
        ({"map": lambda sample: (sample["image"], sample["label"])}, "returned a tuple. Return a mapping"),
        ({"map": lambda some: [{"n": 1}] * 3, "map_batch": 4}, "one item for each sample"),
        ({"map": lambda sample: sample["lable"], "on_error": "skip"}, "KeyError: 'lable'"),
        ({"map": "nothing.py:f"}, "There is no file"),
        ({"map": "tests.process.mapping.functions:crop"}, "has no 'crop'. Give --map one of: crops"),
        ({"map": "no_such_module:f"}, "No module named"),
        ({"map": "crop.py"}, "give FILE.py:NAME"),
        ({"map_batch": 2}, "needs --map"),
        ({"parallel": True}, "Leave out parallel="),
        ({"map": lambda sample: sample, "parts": 2}, "only a function's name"),
    ],
)
def test_a_mistake_is_named_before_any_work(photos, tmp_path, options, words):
    with pytest.raises(converter.ConverterError, match=words):
        converter.convert(photos, tmp_path / "d.beton", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.needs("torch")
def test_a_model_is_loaded_once_in_each_worker_and_sees_the_same_batches(tmp_path):
    import torch

    @functools.cache
    def model():
        with (tmp_path / "loads").open("a") as file:
            print(os.getpid(), file=file)
        return torch.nn.Linear(1, 3)

    def embed(numbers):
        vectors = model()(torch.tensor(numbers)[:, None].float()) + torch.randn(len(numbers), 3)
        return [{"vector": vector, "first": numbers[0], "size": len(numbers)} for vector in vectors]

    torch.ones(512, 512) @ torch.ones(512, 512)  # Its thread pool must not hang the workers.
    options = {"map": embed, "map_batch": 8}
    one = converted(range(50), tmp_path / "one", "d.beton", workers=1, **options)
    assert converted(range(50), tmp_path / "two", "d.beton", workers=3, **options) == one
    batches = [(sample["first"], sample["size"]) for sample in converter.open(tmp_path / "one/d.beton")]
    assert batches == [(n // 8 * 8, 8 if n < 48 else 2) for n in range(50)]
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads)) and str(os.getpid()) not in loads


def test_a_batch_may_come_back_filtered_and_sorted(photos, tmp_path):
    def function(samples):
        return [sample for sample in reversed(samples) if sample["label"] != 1]

    converter.convert(photos, tmp_path / "d.beton", map=function, map_batch=7)
    data = converter.open(tmp_path / "d.beton")
    assert [(data.key(n)[0], data[n]["label"]) for n in range(len(data))] == [("a", 0)] * 80 + [("c", 2)] * 80


@pytest.mark.parametrize("shard_size", [None, 70])
def test_a_job_holds_a_name_and_a_checksum(photos, tmp_path, shard_size):
    source = "from tests.process.mapping.functions import crops, opened\n"
    name = f"{write_files(tmp_path, {'f.py': source}) / 'f.py'}:crops"
    options = {"map": name, "shard_size": shard_size}
    converter.plan(photos, tmp_path / "out/d.beton", job=tmp_path / "job", parts=3, **options)
    assert json.loads((tmp_path / "job/job.json").read_text())["options"]["map"] == name
    write_files(tmp_path, {"f.py": source + "# edited"})
    with pytest.raises(converter.DataError, match="function of --map has changed"):
        converter.work(tmp_path / "job", 0)
    write_files(tmp_path, {"f.py": source})
    finish_job(tmp_path / "job")
    assert files_in(tmp_path / "out") == converted(photos, tmp_path / "local", "d.beton", **options)
    with pytest.raises(converter.UsageError, match="made with --map"):
        converter.verify(tmp_path / "out/d.beton", source=photos)
