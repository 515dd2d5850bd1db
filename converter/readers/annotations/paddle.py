"""PaddleOCR's lines for text detection: a path, a tab, and the outlines with their text as JSON."""

from converter.readers.annotations.base import Annotated, Parser, Settings, Shape, having, load_json


def _parse(text: str, _: Settings) -> list[Annotated]:
    return [_image(*line.split("\t", 1)) for line in text.splitlines() if line.strip()]


def _image(path: str, listed: str) -> Annotated:
    items = load_json(listed)
    outlines = [[value for point in each["points"] for value in point] for each in items]
    shapes = [Shape.polygon("text", each, corners=each if len(each) == 8 else None) for each in outlines]
    return Annotated(path, shapes, values={"texts": [each["transcription"] for each in items]})


PARSER = Parser("paddleocr", having("\t[{", '"transcription"', '"points"'), _parse)
