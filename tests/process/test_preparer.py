import numpy as np

from converter import Field
from tests.process.preparing import prepare, preparer
from tests.support import encode, picture

IMAGE, NUMBER, SCORE = Field("image", "image"), Field("n", "int"), Field("score", "float")
JPEGS = [encode(picture(seed)) for seed in range(6)]


def test_rejects_of_values_and_images_keep_their_rows():
    watched = []
    done = prepare(
        preparer([IMAGE, NUMBER, SCORE], max_side=20),
        watch=watched.append,
        image=[*JPEGS[:2], b"junk", None, *JPEGS[4:]],
        n=[0, 1.5, 2, 3, 4, 5],
        score=[None, None, None, 0.0, 0.5, None],
    )
    assert (done.consumed, done.batch.keys, done.batch.columns["n"].tolist()) == (
        6,
        ["k0", "k4", "k5"],
        [0, 4, 5],
    )
    places = {row: (error.key, error.field) for row, error in done.rejects.items()}
    assert places == {1: ("k1", "n"), 2: ("k2", "image"), 3: ("k3", "image")}
    assert done.counts == {"resized": 3, "nulls_as_nan": 2}
    assert {0, 4, 5} <= set(watched) <= {0, 2, 4, 5}


def test_what_lies_past_the_budget_is_neither_rejected_nor_counted():
    done = prepare(
        preparer([IMAGE, NUMBER], fill={"n": 9}),
        budget=len(JPEGS[1]) + 1,
        image=JPEGS,
        n=[0.5, None, 2, None, 4.5, 5],
    )
    assert (done.consumed, list(done.rejects), done.batch.columns["n"].tolist()) == (3, [0], [9, 2])
    assert done.counts == {"kept": 2, "filled": 1}


def test_a_batch_of_nothing_but_rejects():
    done = prepare(preparer([IMAGE, NUMBER]), image=JPEGS[:2], n=[None, None])
    assert (done.consumed, len(done.batch), list(done.rejects)) == (2, 0, [0, 1])


def test_an_image_typed_array_stays_exact_and_within_the_budget():
    deep = np.random.default_rng(0).integers(0, 65536, (4, 9, 7), dtype=np.uint16)
    files = [encode(each, "PNG") for each in deep]
    whole = prepare(preparer([Field("x", "array", "uint16", (9, 7))]), x=[*files, b"junk", JPEGS[0]])
    np.testing.assert_array_equal(whole.batch.columns["x"], deep)
    assert list(whole.rejects) == [4, 5] and "shape" in str(whole.rejects[5])
    part = prepare(preparer([Field("x", "ragged", "uint16", (-1, -1))]), budget=200, x=files)
    assert part.consumed == 2
    np.testing.assert_array_equal(part.batch.columns["x"], deep[:2])


def test_an_image_typed_bytes_keeps_its_file():
    step = preparer([Field("x", "bytes")], max_side=8)
    assert prepare(step, x=JPEGS).batch.columns["x"] == JPEGS
    assert "nothing is resized" in step.warnings[0]
