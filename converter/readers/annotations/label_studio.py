"""Label Studio's JSON and JSON-MIN, whose coordinates are percentages of the image."""

from typing import Any
from urllib.parse import unquote

from converter.readers.annotations.base import (
    Annotated,
    Parser,
    Settings,
    Shape,
    class_name,
    having,
    load_json,
    tags,
    turned,
)
from converter.storage.formats.signatures import has_image_suffix

_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}
_LABELS = ("rectanglelabels", "polygonlabels", "keypointlabels", "ellipselabels", "labels")


def _parse(text: str, _: Settings) -> list[Annotated]:
    content = load_json(text)
    return list(map(_image, content if isinstance(content, list) else [content]))


def _data(task: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The first image's path, and the task's other plain values."""
    whole = (task.get("task") if "result" in task else task) or {}
    values = {
        name: value
        for name, value in whole.get("data", whole).items()
        if isinstance(value, (str, int, float)) and name not in _BOOKKEEPING
    }
    paths = {name: unquote(str(each).rpartition("?d=")[2].partition("?")[0]) for name, each in values.items()}
    main = next((name for name in paths if has_image_suffix(paths[name])), "")
    return paths.get(main, ""), {name: value for name, value in values.items() if name != main}


def _results(task: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of the last annotation that was not skipped. Each has its `value` merged in."""
    done = [task] if "result" in task else task.get("annotations", task.get("completions"))
    if done is None:
        return [
            item
            for each in task.values()
            if isinstance(each, list)
            for item in each
            if isinstance(item, dict)
        ]
    kept = [each for each in done if not each.get("was_cancelled")]
    merged: dict[Any, dict[str, Any]] = {}
    # A region's class or text may come as a second result with the region's id.
    for place, result in enumerate(kept[-1]["result"] if kept else ()):
        merged.setdefault(result.get("id", place), {}).update(result | result.get("value", {}))
    return list(merged.values())


def _image(task: dict[str, Any]) -> Annotated:
    results = _results(task)
    if any("rle" in each for each in results):
        raise ValueError("it holds brush strokes. In Label Studio, export those as PNG")
    regions = [each for each in results if "x" in each or "points" in each]
    whole = [each for each in results if each not in regions]
    file, values = _data(task)
    values |= tags([class_name(name) for each in whole for name in each.get("choices", ())])
    if lines := [line for each in whole for line in each.get("text", ())]:
        values["text"] = "\n".join(lines)
    if any(each.get("text") for each in regions):
        values["texts"] = ["\n".join(each.get("text", ())) for each in regions]
    return Annotated(file, list(map(_shape, regions)), values=values)


def _shape(item: dict[str, Any]) -> Shape:
    label = class_name(next((item[name][0] for name in _LABELS if item.get(name)), "object"))
    if "points" in item:
        return Shape.polygon(label, [value / 100 for point in item["points"] for value in point])
    # It turns in pixels, where the two axes have one scale.
    scales = [float(item.get(name) or 1) for name in ("original_width", "original_height")]
    x, y, degrees = item["x"] * scales[0], item["y"] * scales[1], item.get("rotation") or 0
    if "radiusX" in item:
        radii = item["radiusX"] * scales[0], item["radiusY"] * scales[1]
        points = Shape.ellipse(label, x, y, radii[0], radii[1], degrees).outline[0]
    elif "height" in item:
        right, bottom = x + item["width"] * scales[0], y + item["height"] * scales[1]
        points = turned([x, y, right, y, right, bottom, x, bottom], degrees, (x, y))
    else:
        points = [x, y]
    shares = [value / scales[at % 2] / 100 for at, value in enumerate(points)]
    if len(points) == 8 and degrees % 360:
        return Shape.polygon(label, shares, corners=shares)
    return Shape.polygon(label, shares) if len(points) > 8 else Shape.around(label, shares)


PARSER = Parser(
    "label-studio",
    having('"from_name"|"rectanglelabels"|"polygonlabels"|"keypointlabels"'),
    _parse,
    is_relative=True,
)
