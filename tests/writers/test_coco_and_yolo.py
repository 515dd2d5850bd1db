import json
import re

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

import converter
from converter import Field
from tests import detection
from tests.detection import CLASSES, SCHEMA, assert_on_objects
from tests.support import ROOT, encode, picture, run_cli, write_files

each_target = pytest.mark.parametrize("to", ["coco", "yolo"])
BOXES = ["image", "boxes", "labels"]
SPLITS = {"train": detection.samples(), "valid": [detection.sample(9, [1, 2])]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """COCO as Roboflow writes it, by no code of ours."""
    top = tmp_path_factory.mktemp("source")
    points = {"keypoints": ["left_eye", "right_eye"]}
    categories = [{"id": 10 * n + 5, "name": name} | points for n, name in enumerate(CLASSES)]
    for split, samples in SPLITS.items():
        write_files(
            top / split, {f"{each['image_id']}.png": encode(each["image"], "PNG") for each in samples}
        )
        images = [{"id": each["image_id"], "file_name": f"{each['image_id']}.png"} for each in samples]
        annotations = [
            {
                "image_id": each["image_id"],
                "category_id": 10 * int(label) + 5,
                "bbox": np.concatenate([box[:2], box[2:] - box[:2]]).tolist(),
                "keypoints": keypoints.ravel().tolist(),
                "iscrowd": int(label == 1),
            }
            for each in samples
            for box, label, keypoints in zip(each["boxes"], each["labels"], each["keypoints"], strict=True)
        ]
        content = {"images": images, "annotations": annotations, "categories": categories}
        write_files(top / split, {"_annotations.coco.json": json.dumps(content)})
    return top


@pytest.mark.parametrize("sizing", detection.SIZINGS)
def test_pycocotools_finds_the_boxes_on_their_objects(source, tmp_path, sizing):
    converter.convert(source, tmp_path / "out", to="coco", **sizing)
    for split, samples in SPLITS.items():
        coco = COCO(tmp_path / f"out/annotations/instances_{split}.json")
        assert [each["name"] for each in coco.loadCats([1, 2, 3])] == list(CLASSES)
        assert coco.getImgIds() == [each["image_id"] for each in samples]
        for image in coco.imgs.values():
            pixels = np.array(Image.open(tmp_path / "out" / split / image["file_name"]))
            assert pixels.shape[:2] == (image["height"], image["width"])
            objects = coco.imgToAnns[image["id"]]
            boxes = np.array([each["bbox"] for each in objects]).reshape(-1, 4)
            boxes[:, 2:] += boxes[:, :2]
            assert_on_objects(pixels, boxes, [each["category_id"] - 1 for each in objects])
            assert [each["iscrowd"] for each in objects] == [each["category_id"] == 2 for each in objects]


@pytest.mark.parametrize("kind", ["bbox", "keypoints"])
def test_cocos_own_evaluation_takes_it(source, tmp_path, kind):
    from pycocotools.cocoeval import COCOeval

    converter.convert(source, tmp_path / "out", to="coco")
    coco = COCO(tmp_path / "out/annotations/instances_train.json")
    results = [
        {name: each[name] for name in ("image_id", "category_id", kind)} for each in coco.anns.values()
    ]
    scores = COCOeval(coco, coco.loadRes([each | {"score": 1} for each in results]), kind)
    scores.params.kpt_oks_sigmas = np.ones(2)
    scores.evaluate(), scores.accumulate(), scores.summarize()
    assert scores.stats[0] == pytest.approx(1)


@pytest.mark.needs("supervision")
@each_target
def test_supervision_finds_the_boxes_on_their_objects(source, tmp_path, to):
    from supervision import DetectionDataset

    out = tmp_path / "out"
    converter.convert(source, out, to=to, fields=BOXES, max_side=60)
    for split, samples in SPLITS.items():
        if to == "coco":
            data = DetectionDataset.from_coco(f"{out}/{split}", f"{out}/annotations/instances_{split}.json")
        else:
            folder = yaml.safe_load((out / "data.yaml").read_text())[split.removesuffix("id")]
            labels = folder.replace("images", "labels")
            data = DetectionDataset.from_yolo(f"{out}/{folder}", f"{out}/{labels}", f"{out}/data.yaml")
        assert (data.classes, len(data)) == (list(CLASSES), len(samples))
        for _, pixels, objects in data:
            assert_on_objects(pixels[..., ::-1], objects.xyxy, objects.class_id if len(objects) else [])


@each_target
def test_a_round_trip_keeps_the_objects(source, tmp_path, to):
    report = converter.convert(source, tmp_path / "out", to=to)
    for split, samples in SPLITS.items():
        data = converter.open(tmp_path / "out", split=split)
        assert data.classes == list(CLASSES)
        for stored, sample in zip(data, samples, strict=True):
            for name in (*BOXES, "keypoints"):
                np.testing.assert_allclose(stored[name], sample[name], atol=1e-6)
    if to == "yolo":
        assert data.schema["keypoints"].mirrored == (1, 0)
    (warning,) = report.warnings
    assert ("'iscrowd', 'image_id'" if to == "yolo" else "left and right") in warning
    exec(report.code, {})


@each_target
@pytest.mark.parametrize("options", [{}, {"max_side": 47, "shuffle": 1, "limit": 3}, {"split": "val"}])
def test_verify_compares_it_with_its_source(source, tmp_path, to, options):
    converter.convert(source, tmp_path / "out", to=to, **options)
    result = converter.verify(tmp_path / "out", source=source)
    assert result.ok, str(result)
    file = next((tmp_path / "out").rglob("9.txt" if to == "yolo" else "instances_val*.json"))
    file.write_text(re.sub(r'(?m)(^1 0\.|"bbox": \[)', r"\g<1>1", file.read_text(), count=1))
    (problem,) = converter.verify(tmp_path / "out", source=source).problems
    assert "field 'boxes'" in str(problem)


@each_target
def test_every_engine_writes_the_same_files(source, tmp_path, to):
    for name, options in {"one": {"workers": 1}, "job": {"parts": 3, "workers": 2}}.items():
        report = converter.convert(source, tmp_path / name, to=to, shuffle=1, **options)
        assert list(report.splits) == ["train", "val" if to == "yolo" else "valid"]
    one, job = (
        {path.relative_to(top): path.read_bytes() for path in top.rglob("*.*")}
        for top in (tmp_path / "one", tmp_path / "job")
    )
    assert one == job and len(one) > 5
    assert converter.convert(source, tmp_path / "dry", to=to, dry_run=True).samples == 5


@each_target
def test_choosing_and_making_splits(source, tmp_path, to):
    def lengths(dest, *splits):
        return [len(converter.open(tmp_path / dest, split=split)) for split in splits]

    converter.convert(source, tmp_path / "each/{split}", to=to)
    assert lengths("each/train", None) + lengths("each/valid", None) == [4, 1]
    converter.convert(source, tmp_path / "twice", to=to, map=lambda sample: [sample, sample])
    assert lengths("twice", "train", "val") == [8, 2]
    samples = detection.samples(*[[0]] * 10)
    converter.convert(samples, tmp_path / "made", to=to, schema=SCHEMA, val_share=0.2)
    assert lengths("made", "train", "val") == [8, 2]
    report = converter.convert(iter(samples), tmp_path / "none", to=to, schema=SCHEMA)
    assert lengths("none", None) == [10]
    assert any("no val split" in each for each in report.warnings) == (to == "yolo")


def test_splits_with_other_fields(tmp_path):
    def export(test):
        splits = {"train": (SPLITS["train"], SCHEMA), "test": test}
        for split, (samples, schema) in splits.items():
            dest = tmp_path / f"in/{split}.parquet"
            names = [field.name for field in schema]
            converter.convert(samples, dest, schema=schema, fields=names, overwrite=True)
        return converter.convert(tmp_path / "in", tmp_path / "out", to="coco")

    with pytest.raises(converter.UsageError, match=r"differ in their classes, boxes or keypoints.*\{split\}"):
        export((SPLITS["valid"], SCHEMA[:3]))
    assert "'image_id'" in export((SPLITS["valid"], SCHEMA[:1])).warnings[0]
    train, test = (COCO(tmp_path / f"out/annotations/instances_{each}.json") for each in ("train", "test"))
    assert (len(train.anns), len(test.imgs), len(test.anns)) == (6, 1, 0)


@each_target
@pytest.mark.parametrize(
    ("layout", "box"), [("xywh", [14, 10, 14, 20]), ("mxnet", [2, 0.25, 0.25, 0.5, 0.75])]
)
def test_other_layouts_of_boxes(tmp_path, to, layout, box):
    schema = [Field("boxes", "ragged", "float32", (-1, len(box)), boxes=layout)]
    boxes = [box, [-1] * 5] if layout == "mxnet" else [box]
    converter.convert([{"image": picture(0), "boxes": boxes}], tmp_path / "out", to=to, schema=schema)
    data = converter.open(tmp_path / "out")
    np.testing.assert_allclose(data[0]["boxes"], [[14, 10, 28, 30]])
    assert data.classes[data[0]["labels"][0]] == ("2" if layout == "mxnet" else "object")


def test_yolo_cuts_only_what_it_cannot_hold(tmp_path):
    sample = detection.sample(0, [0, 1])
    sample["boxes"][:] = [[-4, 0, 20, 10], [-100, 0, 20, 10]]
    report = converter.convert([sample], tmp_path / "out", to="yolo", schema=SCHEMA)
    np.testing.assert_allclose(converter.open(tmp_path / "out")[0]["boxes"][:, 0], [-4, 0], atol=1e-6)
    assert any(each.startswith("1 object was cut") for each in report.warnings)


@each_target
def test_bad_objects_are_bad_samples(tmp_path, to):
    samples = detection.samples([0], [-1], [0])
    samples[2]["boxes"][0, 0] = np.nan
    with pytest.raises(converter.SampleError, match=r"sample '1'.*the label -1"):
        converter.convert(samples, tmp_path / "out", to=to, schema=SCHEMA)
    assert converter.convert(samples, tmp_path / "out", to=to, schema=SCHEMA, on_error="skip").skipped == 2


@each_target
def test_names_of_files_and_classes_stay_apart(tmp_path, to):
    names = ["a/x.jpg", "a/x.png", "b/X.jpg", "b/x~2.jpg"]
    classes = ["no", "1", "a: 'b' #c", "épi"]
    images = [{"id": n, "file_name": name} for n, name in enumerate(names)]
    content = {
        "images": images,
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(classes)],
        "annotations": [{"image_id": n, "category_id": n + 1, "bbox": [n, 1, 5, 5]} for n in range(4)],
    }
    files = {name: encode(picture(0, 40, 40 + n)) for n, name in enumerate(names)}
    source = write_files(tmp_path / "in", files | {"instances.json": json.dumps(content)})
    report = converter.convert([source, source], tmp_path / "out", to=to)
    data = converter.open(tmp_path / "out")
    found = sorted((each["image"].shape[1] - 40, data.classes[each["labels"][0]]) for each in data)
    assert found == sorted(2 * list(enumerate(classes)))
    assert any("numbered anew" in each for each in report.warnings) == (to == "coco")


@each_target
def test_overwrite_deletes_only_our_files(source, tmp_path, to):
    out = tmp_path / "out"
    converter.convert(source, out, to=to)
    with pytest.raises(converter.OutputError, match="--overwrite"):
        converter.convert(source, out, to=to)
    converter.convert(source, out, to=to, limit=1, overwrite=True)
    assert len(list(out.rglob("*.png"))) == 2
    mine = next(out.rglob("*.png")).with_name("mine.png")
    mine.touch()
    with pytest.raises(converter.OutputError, match=r"mine\.png"):
        converter.convert(source, out, to=to, overwrite=True)
    assert mine.exists()


def test_a_dataset_without_boxes(tmp_path):
    done = run_cli("convert", ROOT / "samples/data/shapes", tmp_path / "out", "--to", "yolo", expect=2)
    assert "--to folder" in done.stderr and not list(tmp_path.iterdir())
