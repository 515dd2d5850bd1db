"""Tables of URLs in their forms, with the options that choose rows and fields."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import converter
from tests.dataset.download.web import FETCH, image, write_table
from tests.support import ROOT, decode, run_cli, write_files


def numbers(path, **options):
    return [sample["image"].shape[1] - 16 for sample in converter.open(path, **options)]


def laion(top, urls):
    for part in range(2):
        rows = range(3 * part, 3 * part + 3)
        columns = {"URL": [urls[n] for n in rows], "TEXT": [f"row {n}" for n in rows], "WIDTH": list(rows)}
        pq.write_table(pa.table(columns), top / f"part-{part}.parquet")
    return top, "TEXT"


def cc3m(top, urls):
    lines = [f"row {n}\t{url}?size=a,b\n" for n, url in enumerate(urls)]
    return write_files(top, {"cc.tsv": "".join(lines)}) / "cc.tsv", "caption"


def csv_with_pages(top, urls):
    pages = [url.replace("/ok/", "/page/").replace(".jpg", ".html") for url in urls]
    return write_table(top / "a.csv", pages, photo=urls), "caption"


def several_files(top, urls):
    for part in range(2):
        rows = range(3 * part, 3 * part + 3)
        write_table(top / f"{part}.tsv", [urls[n] for n in rows], caption=[f"row {n}" for n in rows])
    return str(top / "{0..1}.tsv"), "caption"


def a_folder(top, urls):
    several_files(write_files(top, {"README.md": "Two parts"}), urls)
    return top, "caption"


def json_lines(top, urls):
    lines = [json.dumps({"image": url, "text": f"row {n}"}) + "\n" for n, url in enumerate(urls)]
    return write_files(top, {"a.jsonl": "".join(lines)}) / "a.jsonl", "text"


def bare_list(top, urls):
    return write_files(top, {"urls.txt": "\n".join(urls)}) / "urls.txt", None


def dicts(top, urls):
    return [{"url": url, "caption": f"row {n}"} for n, url in enumerate(urls)], "caption"


@pytest.mark.parametrize(
    "make", [laion, cc3m, csv_with_pages, several_files, a_folder, json_lines, bare_list, dicts]
)
def test_forms(web, tmp_path, make):
    (tmp_path / "in").mkdir()
    source, caption = make(tmp_path / "in", [web.url(n) for n in range(6)])
    with pytest.raises(converter.UsageError, match="--download, and --on-error skip"):
        converter.convert(source, tmp_path / "out.tar")
    assert not web.log
    assert converter.convert(source, tmp_path / "out.tar", **FETCH).counts["kept"] == 6
    assert len(web.log) == 6
    for number, sample in enumerate(converter.open(tmp_path / "out.tar")):
        np.testing.assert_array_equal(sample["image"], decode(image(number)))
        assert caption is None or sample[caption] == f"row {number}"


def test_the_names_of_tables_give_their_splits(web, tmp_path):
    names = ["Train_GCC-training.tsv", "Validation_GCC-1.1.0-Validation.tsv"]
    top = write_files(tmp_path / "in", {name: f"a, b\t{web.url(n)}\n" for n, name in enumerate(names)})
    report = converter.convert(top, tmp_path / "{split}.beton", **FETCH)
    assert [numbers(each.dest) for each in report.outputs] == [[0], [1]] and not report.warnings


def test_urls_that_are_meant_as_text(web, tmp_path):
    table = write_table(tmp_path / "a.csv", [web.url(0)])
    converter.convert(table, tmp_path / "urls.parquet", fields=["*", "url:text"])
    converter.convert(table, tmp_path / "captions.parquet", fields=["caption"])
    converter.convert([{"text": "A page", "url": f"{web.origin}/page"}], tmp_path / "corpus.parquet")
    assert not web.log
    assert numbers(tmp_path / "urls.parquet", **FETCH) == [0]
    with pytest.raises(converter.UsageError, match="no column of URLs"):
        converter.open(ROOT / "samples/data/shapes", download=True)


def test_choosing_the_column(web, tmp_path):
    table = write_table(tmp_path / "a.csv", ["none"], small=[web.url(1)], large=[web.url(2)])
    with pytest.raises(converter.UsageError, match=r"'small', 'large'.*--field small:image"):
        converter.open(table, **FETCH)
    assert numbers(table, fields=["image=large:image"], **FETCH) == [2]
    both = converter.open(table, fields=["*", "small:image", "large:image"], **FETCH)[0]
    assert (both["small"].shape[1], both["large"].shape[1]) == (17, 18)
    with pytest.raises(converter.UsageError, match="masks cannot be fetched"):
        converter.open(table, fields=["small:image", "large:mask"], **FETCH)
    table = write_table(tmp_path / "b.csv", [web.url(3)])
    assert converter.open(table, fields=["file=image:bytes"], **FETCH)[0] == {"file": image(3)}


@pytest.mark.parametrize("more", [{}, {"parts": 2}, {"map": "copy:copy"}, {"shard_size": 2}])
def test_where_acts_before_and_after_fetching(web, tmp_path, more):
    table = write_table(tmp_path / "a.csv", [web.url(n) for n in range(10)], score=range(10))
    where = "score != 7 and score > 1 and (image.width >= 16 + 6 or score == 3)"
    report = converter.convert(table, tmp_path / "out.beton", where=where, fields=["image"], **more, **FETCH)
    assert (numbers(tmp_path / "out.beton"), report.schema.names) == ([3, 6, 8, 9], ("image",))
    assert (report.skipped, report.counts["filtered"]) == (0, 3)
    assert set(web.gets) == {f"/ok//{n}.jpg" for n in (2, 3, 4, 5, 6, 8, 9)}
    if "map" not in more:
        assert max(web.gets.values()) == 1
        assert converter.verify(tmp_path / "out.beton", source=table, **FETCH).ok


@pytest.mark.parametrize("parts", [None, 3])
def test_only_the_rows_chosen_are_fetched_and_only_once(web, tmp_path, parts):
    urls = [web.url(n) for n in range(40)]
    pq.write_table(pa.table({"url": urls, "label": [n % 2 for n in range(40)]}), tmp_path / "a.parquet")
    options = {"shuffle": 1, "per_class": 10, "limit": 12}
    converter.convert(tmp_path / "a.parquet", tmp_path / "out.rec", parts=parts, **options, **FETCH)
    wanted = [urls.index(each["url"]) for each in converter.open(tmp_path / "a.parquet", **options)]
    assert numbers(tmp_path / "out.rec") == wanted and len(web.log) == 12


def test_an_iterable(web, tmp_path):
    rows = ({"url": web.url(n)} for n in range(70))
    converter.convert(rows, tmp_path / "out.beton", where="image.width > 16", **FETCH)
    assert numbers(tmp_path / "out.beton") == list(range(1, 70)) and len(web.log) == 70


def test_the_other_commands(web, tmp_path):
    table = write_table(tmp_path / "a.csv", [web.url(n) for n in range(5)])
    data = pickle.loads(pickle.dumps(converter.open(table, where="image.width > 1", **FETCH)))
    assert data[3]["image"].shape[1] == 19
    assert converter.inspect(table, **FETCH).to_json()["samples"] == 5
    assert converter.preview(table, **FETCH)._repr_html_().count("data:image/") >= 5
    assert converter.audit(table, **FETCH).to_json()["datasets"][0]["samples"] == 5
    assert converter.verify(table, deep=True, **FETCH).ok
    assert converter.convert(table, tmp_path / "out.beton", dry_run=True, **FETCH).samples == 5
    settings = {"input_size": 8, "mean": 0, "std": 1}
    converter.extract_features(table, tmp_path / "a.npy", lambda x: x.mean(axis=(2, 3)), **settings, **FETCH)
    assert np.load(tmp_path / "a.npy").shape == (5, 3)
    converter.convert(table, tmp_path / "out.beton", **FETCH)
    more = write_table(tmp_path / "b.csv", [web.url(n) for n in range(5, 8)])
    converter.convert(more, tmp_path / "out.beton", append=True, **FETCH)
    assert numbers(tmp_path / "out.beton") == list(range(8))


@pytest.mark.parametrize("option", [["--drop-duplicates"], ["--val-share", 0.5], ["--shard-size", "1GB"]])
def test_options_that_need_all_images_first(web, tmp_path, option):
    table = write_table(tmp_path / "a.csv", [web.url(0)])
    assert option[0] in run_cli("convert", table, tmp_path / "a.tar", "--download", *option, expect=2).stderr
