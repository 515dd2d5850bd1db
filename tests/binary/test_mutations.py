"""The fuzzer's targets on seeded changes of its seeds. They let only ConverterError pass."""

import random

import pytest

from fuzz.seeds import SEEDS
from fuzz.targets import TARGETS

WORDS = [
    bytes(4),
    b"\xff" * 4,
    b"\xff" * 8,
    b"\0\0\0\x80",
    b"\0\0\xc0\x7f",
    b"\x0a\x23\xd7\xce",
    b"-1",
    b"\t",
    b"\n",
]


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 4])):
        # Most of a .beton's descriptors is padding, where a change would show nothing.
        at = max(
            (generator.randrange(len(data) or 1) for _ in range(8)), key=lambda at: any(data[at : at + 8])
        )
        word = generator.choice([*WORDS, *[generator.randbytes(1)] * len(WORDS)])
        kind = generator.randrange(10)
        if kind == 0:
            del data[at : at + generator.choice([1, 4, len(data)])]
        else:
            data[at : at + len(word) * (kind > 1)] = word
    return bytes(data)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("name", "runs"), [("beton", 400), ("rec", 600), ("idx", 500), ("jpeg", 5000)])
def test_nothing_but_converter_errors(tmp_path, name, runs):
    seeds, generator = SEEDS[name](tmp_path), random.Random(0)
    for run in range(runs):
        TARGETS[name](mutated(seeds[run % len(seeds)], generator), tmp_path)
