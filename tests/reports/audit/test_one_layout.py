"""Scans, forms and screenshots look alike from afar."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

import converter
from converter.reports.audit import duplicates
from converter.reports.audit.result import Audit, Group, Member
from tests.reports.audit.test_audit import keys_of
from tests.support import write_files


def words(random, length):
    return "".join(random.choice(list("abcdefghij klmnop rstu"), length))


def page(seed):
    image, random = Image.new("RGB", (400, 520), "white"), np.random.default_rng(seed)
    for y in range(30, 490, 14):
        ImageDraw.Draw(image).text((30, y), words(random, 62), "black")
    return image


def form(seed):
    image, random = Image.new("RGB", (400, 520), "white"), np.random.default_rng(seed)
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0, 400, 40), "navy")
    for y in range(60, 480, 60):
        pen.rectangle((100, y, 380, y + 30), outline="black")
        pen.text((110, y + 8), words(random, 20), "black")
    return image


def saved(image, divisor=1, format="PNG", resample=None):
    buffer = io.BytesIO()
    image.resize([side // divisor for side in image.size], resample).save(buffer, format)
    return buffer.getvalue()


@pytest.mark.parametrize("draw", [page, form])
@pytest.mark.parametrize("one_pass", [False, True])
def test_only_the_copies_are_paired(tmp_path, draw, one_pass):
    train = {f"{n:02}.png": saved(draw(n)) for n in range(30)}
    # The bad sample shifts the positions of those that are read again.
    write_files(tmp_path, {"0.png": b"bad"} | train)
    val = [{"image": saved(draw(3), 2, "JPEG")}, {"image": saved(draw(7), 1, "JPEG")}]
    val += [{"image": saved(draw(n))} for n in range(30, 40)]
    result = converter.audit(tmp_path, iter(val) if one_pass else val, workers=2)
    pairs = {frozenset(("03.png", "0")), frozenset(("07.png", "1"))}
    assert keys_of(result.duplicates) == keys_of(result.leaks) == pairs


def test_small_pages_are_told_apart():
    assert converter.audit([{"image": saved(page(n), 3)} for n in range(20)]).duplicates == ()


def test_a_copy_is_found_among_many_of_one_hash_without_comparing_all_pairs(monkeypatch):
    compared, agree = [], duplicates.agree
    monkeypatch.setattr(duplicates, "_ORDERS", 8)
    monkeypatch.setattr(duplicates, "agree", lambda d, a, b: compared.append(len(a)) or agree(d, a, b))
    samples = [{"image": np.asarray(form(n))} for n in range(300)] + [{"image": saved(form(9), 1, "JPEG")}]
    assert frozenset(("9", "300")) in keys_of(converter.audit(samples, workers=1).duplicates)
    assert sum(compared) <= 2 * 8 * 4 * len(samples)


def test_copies_of_photographs_made_without_antialiasing_are_found(shared_data):
    photos = [Image.open(path).convert("RGB") for path in sorted((shared_data / "photos").glob("*/*.jpg"))]
    samples = [{"image": np.asarray(photo)} for photo in photos]
    samples += [{"image": saved(photo, 4, "JPEG", Image.Resampling.NEAREST)} for photo in photos]
    pairs = {frozenset((str(n), str(n + len(photos)))) for n in range(len(photos))}
    found = keys_of(converter.audit(samples).duplicates)
    assert found <= pairs and len(found) >= len(pairs) - 1


def test_a_printed_group_shows_each_dataset_and_label():
    datasets = converter.audit([{"x": 1}], [{"x": 2}]).datasets
    members = [Member("train", f"t{n}", "ab"[n == 8]) for n in range(9)]
    members += [Member(f"other{n}", "v", "a") for n in range(6)]
    *_, conflict, _, leak = str(Audit(datasets, (Group(True, tuple(members)),))).splitlines()
    assert "t8 (b)" in conflict
    assert leak == "  train: t0 = " + " = ".join(f"other{n}: v" for n in range(6)) + ", and 8 more"
