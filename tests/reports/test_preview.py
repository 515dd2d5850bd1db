"""The page is judged by a real Chromium."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import converter
from converter import Field
from converter.reports.preview import lettering
from converter.reports.preview.cards import SampleCard
from converter.reports.preview.drawing import SIDE, colour_of
from converter.reports.preview.sheet import _caption
from tests import detection
from tests.support import ROOT, encode, mean_error, missing, picture, run_cli, write_files

HOSTILE = "</style><script>document.title='run'</script><img src=x onerror=alert(1)>\"&amp;"
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    chromium = (
        shutil.which("chromium") or shutil.which("chromium-browser") or missing("chromium is not on PATH")
    )
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def beton(tmp_path_factory):
    path = tmp_path_factory.mktemp("preview") / "a.beton"
    schema = [
        Field("image", "image"),
        Field("label", "class", classes=("cat", HOSTILE)),
        Field("text", "text"),
        Field(HOSTILE, "json"),
    ]
    samples = [(picture(n), int(n >= 7), f"图 {n} {HOSTILE}", {"x": HOSTILE}) for n in range(10)]
    converter.convert(samples, path, schema=schema)
    return path


@pytest.mark.needs("playwright")
def test_the_page_shows_text_as_text_and_filters_by_class(browser, beton, tmp_path):
    run_cli("preview", beton, tmp_path / "a.html")
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "a.html").as_uri())

    assert page.locator(".text").all_inner_texts() == [f"图 {n} {HOSTILE}" for n in range(10)]
    assert page.locator("script").count() == 0
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [200] * 10
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "a.html").as_uri()]
    assert page.locator("rect title").all_text_contents() == ["cat: 7", f"{HOSTILE}: 3"]
    assert page.locator("circle title").all_text_contents() == ["40×56: 10"]
    for choice, classes in (
        (f"{HOSTILE} (3)", [HOSTILE] * 3),
        ("cat (7)", ["cat"] * 7),
        ("all", ["cat"] * 7 + [HOSTILE] * 3),
    ):
        page.select_option("select", label=choice)
        assert page.locator("figure:visible b").all_inner_texts() == classes


@pytest.mark.needs("playwright")
def test_a_dataset_shows_the_page_in_a_notebook(browser, beton):
    page = browser.new_page()
    page.set_content(converter.open(beton)._repr_html_())
    assert page.frame_locator("iframe").locator(".text").first.inner_text() == f"图 0 {HOSTILE}"


def test_showing_a_one_pass_dataset_does_not_use_it_up():
    data = converter.open({"x": number} for number in range(3))
    assert data._repr_html_() is None
    assert len(list(data)) == 3


def first_thumbnail(preview):
    return np.array(Image.open(io.BytesIO(preview.png())))[40:240, 12:212].astype(int)


def test_the_sheet_shows_the_image():
    pixels = picture(0, 200, 200)
    assert mean_error(first_thumbnail(converter.preview([{"image": pixels}])), pixels) == 0


@pytest.mark.parametrize(
    ("layout", "box"),
    [("xywh", [50, 10, 40, 30]), ("xyxy", [50, 10, 90, 40]), ("mxnet", [0, 0.5, 0.1, 0.9, 0.4])],
)
def test_masks_and_boxes_are_drawn_where_they_belong(layout, box):
    mask = np.zeros((100, 100), np.uint8)
    mask[60:, :30] = 2
    schema = [
        Field("image", "image"),
        Field("mask", "mask"),
        Field("boxes", "ragged", "float32", (-1, len(box)), boxes=layout),
    ]
    sample = (np.zeros((100, 100, 3), np.uint8), mask, np.array([box], np.float32))
    drawn = first_thumbnail(converter.preview([sample], schema=schema))
    assert (drawn[120:, :60] == np.array(colour_of(2)) // 2).all()
    rows, columns = np.nonzero((drawn == colour_of(1)).all(axis=2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (100, 20, 180, 80)
    assert not drawn[100:, 60:].any()


def test_the_sample_is_seeded_and_only_it_is_read():
    read = []

    class Huge:
        def __len__(self):
            return 10**12

        def __getitem__(self, index):
            read.append(index)
            return {"image": picture(0), "label": index % 3}

    first, again, other = (converter.preview(Huge(), samples=5, seed=seed) for seed in (1, 1, 2))
    assert first.keys == again.keys != other.keys
    assert "5 of 1,000,000,000,000 samples" in first.html()
    assert len(read) < 2000


def test_a_bad_sample_is_shown_as_bad(tmp_path):
    source = write_files(tmp_path, {"good.jpg": encode(picture(0)), "empty.jpg": b""})
    page = converter.preview(source).html()
    assert (page.count("<img "), page.count('class="fault"')) == (1, 1)


@pytest.mark.parametrize("name", ["a.png", "a.html"])
def test_only_an_earlier_preview_is_replaced_unasked(name, tmp_path):
    source = ROOT / "samples/data/splits"
    converter.preview(source, tmp_path / name, samples=1)
    converter.preview(source, tmp_path / name, samples=2)
    (tmp_path / name).write_text("mine")
    with pytest.raises(converter.OutputError, match="--overwrite"):
        converter.preview(source, tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("has_fonts", [True, False])
def test_no_latin_letter_is_drawn_as_a_box(monkeypatch, has_fonts):
    if not has_fonts:
        monkeypatch.setattr(lettering, "_SYSTEM_FONTS", ())

    def sheet(text):
        return converter.preview([{"text": text}]).png()

    assert sheet("象") not in map(sheet, "éÅñçøłßœő")
    assert sheet("e\u0301") == sheet("é")


def test_a_fault_is_written_out_on_the_sheet():
    fault = "field 'image': a HEIC image needs a decoder that is not installed. " + "x" * 60 + " Install it."
    letters = lettering.Lettering(12)
    lines = [text for text, _ in _caption(SampleCard("key", faults=[fault]), letters)]
    assert "".join(lines).replace(" ", "") == fault.replace(" ", "") + "key"
    assert max(map(letters.font.getlength, lines)) <= SIDE


def test_boxes_have_their_class_s_colour_and_name_and_keypoints_are_dots():
    def drawn(classes):
        schema = [replace(each, classes=classes) if each.classes else each for each in detection.SCHEMA]
        shown = converter.preview(detection.samples([0, 2]), schema=schema)
        return shown, np.array(shown._cards[0].images[0])

    (shown, pixels), (_, renamed) = drawn(("a", "b", "c")), drawn(("a", "b", "other"))
    assert shown._cards[0].classes == ["a", "c"] and "objects, of all samples" in shown.html()
    # The second box is 67, 13 to 120, 53 in the thumbnail.
    assert tuple(pixels[52, 90]) == colour_of(3) and tuple(pixels[33, 93]) == (255, 255, 255)
    rows, columns = np.nonzero((pixels != renamed).any(axis=2))
    assert 13 < rows.min() < rows.max() < 30 and 67 < columns.min() < columns.max() < 120
