"""A COCO or YOLO folder of ours is read as anyone's is. Its record tells how it matches its source."""

import posixpath
from dataclasses import replace

from converter.reports.verify.stored import StoredDataset
from converter.schema.fields import Field
from converter.writers.annotated.record import SplitRecord, read_record


def apply_record(stored: StoredDataset) -> list[str] | None:
    """If it is ours, this gives it its keys and options, and returns the fields to compare."""
    file = next(iter(stored.positions))
    record = read_record(file.location) if file.location else None
    if record is None or stored.keys is None:
        return None
    splits = {name: SplitRecord(*each) for name, each in record.layout["splits"].items()}
    stems = [posixpath.splitext(posixpath.basename(key))[0] for key in stored.keys]
    own = splits.get(posixpath.basename(posixpath.dirname(stored.keys[0])), next(iter(splits.values())))
    stored.keys = [own.keys.get(stem, key) for stem, key in zip(stems, stored.keys, strict=True)]
    split = {"split": own.name_in_source} if own.name_in_source else {}
    stored.manifest = replace(record, options=record.options | split, layout={})
    written = {field.name: _form(field) for field in record.schema if field.name != "image_id"}
    return [field.name for field in stored.schema if written.get(field.name) == _form(field)]


def _form(field: Field) -> tuple[object, ...]:
    return field.type, field.boxes, field.shape
