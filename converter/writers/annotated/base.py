"""What COCO and YOLO share: finding the objects among the fields, and a folder of images for each split."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, UsageError, field_option, quote_names
from converter.schema.batches import Batch, Indices
from converter.schema.fields import Field, Schema, labels_of, pixel_corners
from converter.schema.manifest import Manifest
from converter.storage.formats import loose
from converter.writers import folders
from converter.writers.annotated.record import SplitRecord, write_record
from converter.writers.base import DataLayout, Encoded, PlacedSamples, Writer

_MOST_UNNAMED_CLASSES = 1 << 17


class ImageObjects(NamedTuple):
    """The objects of one image, in pixels."""

    corners: NDArray[np.float64]
    labels: NDArray[np.float64]
    keypoints: NDArray[np.float64] | None


class AnnotatedImage(NamedTuple):
    stem: str
    suffix: str
    width: int
    height: int
    annotations: Any
    """What `describe` gave."""


class AnnotatedWriter(Writer):
    encodings = loose.ENCODINGS
    is_folder = copies_samples = holds_splits = True
    has_checksums = False
    further_fields: ClassVar[Sequence[Field]] = ()
    """Those that the format holds beside the objects, if a field has this name, type and shape."""

    def __init__(self, schema: Schema) -> None:
        found = [field for field in schema if field.boxes and schema.image_of(field) == schema.image]
        if schema.image is None or not found:
            raise UsageError(
                f"--to {self.format} writes images with their boxes, and the fields are {schema}. Say which "
                f"holds boxes, as in {field_option('boxes=COLUMN:xyxy')}, or give --to folder."
            )
        self._image = schema.image
        self._boxes = boxes = min(found, key=lambda field: labels_of(schema, field) is None)
        self._labels = boxes if boxes.boxes == "mxnet" else labels_of(schema, boxes)
        points = (field for field in schema.per_box(boxes) if field.points and _is_one_set_a_box(field))
        self.keypoints = next(points, None)
        self.keypoint_count = self.keypoints.shape[1] if self.keypoints and self.keypoints.shape else 0
        further = [
            field for field in schema if any(_fits(field, each, boxes) for each in self.further_fields)
        ]
        held = [self._image, boxes, self._labels, self.keypoints, *further]
        super().__init__(Schema(field for field in schema if field in held))
        self._classes = self._labels.classes if self._labels else ("object",)
        if left_out := [field.name for field in schema if field not in held]:
            self.warnings.append(
                f"Left out, as --to {self.format} has no place for them: {quote_names(left_out, most=30)}. "
                "--to folder keeps every field."
            )
        if self._labels is None:
            self.warnings.append("The boxes have no labels, so all get the class 'object'.")

    @abstractmethod
    def image_folder(self, split: str) -> str: ...

    @abstractmethod
    def describe(self, objects: ImageObjects, size: tuple[int, int], sample: dict[str, Any]) -> Any:
        """One image's annotations as plain JSON. `size` is its width and height."""

    @abstractmethod
    def write_split(
        self, top: Path, split: str, images: Iterator[list[AnnotatedImage]], classes: list[str]
    ) -> None: ...

    def write_settings(self, top: Path, splits: list[str], classes: list[str]) -> None:
        """Called last, with the splits that have samples."""

    def split_names(self) -> list[str]:
        names = folders.FileNames(Path())
        return [split.name and names.claim_stem(split.name.replace("/", "_"), "") for split in self.splits]

    def copy_bytes(self, payloads: Sequence[bytes]) -> int:
        return folders.room_of_files(payloads, 2)

    def _objects(self, batch: Batch, row: int) -> ImageObjects:
        image, has_class = batch.columns[self._image.name][row], self._boxes.boxes == "mxnet"
        cell = batch.columns[self._boxes.name][row]
        rows = np.atleast_2d(cell).astype(np.float64) if cell.size else np.zeros((0, 5))
        keypoints = batch.columns[self.keypoints.name][row].astype(np.float64) if self.keypoints else None
        if has_class:
            # Rows of class -1 are placeholders.
            real = rows[:, 0] != -1
            corners = rows[real, 1:5] * ((image.width, image.height) * 2)
            return ImageObjects(corners, rows[real, 0], None if keypoints is None else keypoints[real])
        labels = batch.columns[self._labels.name][row] if self._labels else np.zeros(len(rows))
        return ImageObjects(pixel_corners(rows, self._boxes.boxes), labels.astype(np.float64), keypoints)

    def refuse(self, batch: Batch) -> dict[int, SampleError]:
        count, errors = len(self._classes or ()) or _MOST_UNNAMED_CLASSES, {}
        for row in range(len(batch)):
            corners, labels, keypoints = self._objects(batch, row)
            if len(odd := labels[~((labels >= 0) & (labels < count) & (labels == np.floor(labels)))]):
                cause = f"a box has the label {odd[0]:g}, and {self.format.upper()} needs one of its classes"
            elif not np.isfinite(corners).all() or (keypoints is not None and np.isinf(keypoints).any()):
                cause = "a coordinate is infinite or NaN"
            else:
                continue
            errors[row] = SampleError(cause, "Fix the annotation.", field=self._boxes.name)
        return errors

    def encode(self, batch: Batch, positions: Indices) -> Encoded:
        """A line of JSON, then the image. The notes are the highest label of each sample."""
        ends = list(accumulate(split.length or 0 for split in self.splits))
        # The samples that a function adds are numbered from the plan's length on.
        splits = np.searchsorted(ends[:-1], positions % max(ends[-1], 1), side="right").tolist()
        payloads, highest = [], []
        for row, key in enumerate(batch.keys):
            image, objects = batch.columns[self._image.name][row], self._objects(batch, row)
            sample = {name: batch.columns[name][row] for name in self.schema.names}
            suffix, data = loose.image_file(image)
            size = image.width, image.height
            line = [splits[row], key, suffix, *size, self.describe(objects, size, sample)]
            payloads.append(b"".join([json.dumps(line).encode(), b"\n", data]))
            highest.append(objects.labels.max(initial=0))
        return Encoded(payloads, np.array(highest, "<i4").tobytes())

    def finish(
        self,
        data: Path,
        layout: DataLayout,
        placed: Callable[[], Iterator[PlacedSamples]],
        manifest: Manifest,
        dest: str,
    ) -> list[Path]:
        top = folders.empty_folder(data)
        highest = max(int(np.frombuffer(run.notes, "<i4").max()) for run in placed())
        classes = list(self._classes or map(str, range(highest + 1)))
        names, splits, written = folders.FileNames(top), self.split_names(), {}
        groups = (
            (number, list(group))
            for payloads in folders.stored_payloads(data, placed())
            for number, group in groupby(map(_unpacked, payloads), lambda sample: sample[0])
        )
        for number, own in groupby(groups, lambda group: group[0]):
            split = splits[number]
            written[split] = record = SplitRecord(self.splits[number].name, {})
            folder = self.image_folder(split)
            (top / folder).mkdir(parents=True, exist_ok=True)
            self.write_split(
                top, split, (_stored(top, folder, each, names, record.keys) for _, each in own), classes
            )
        self.write_settings(top, list(written), classes)
        if empty := [split for split in splits if split not in written]:
            self.warnings.append(f"No sample is left of {quote_names(empty)}, so DEST lacks that split.")
        self.warnings += names.warnings()
        write_record(top, manifest, written)
        return [top]


def with_visibility(keypoints: NDArray[np.float64]) -> NDArray[np.float64]:
    """COCO's x, y and visibility, where a point that is no number is not labelled."""
    if keypoints.shape[-1] == 2:
        keypoints = np.concatenate([keypoints, np.full_like(keypoints[..., :1], 2)], axis=-1)
    return np.where(np.isnan(keypoints).any(axis=-1, keepdims=True), 0, keypoints)


def _is_one_set_a_box(field: Field) -> bool:
    return field.shape is not None and len(field.shape) == 3 and field.shape[1] > 0


def _fits(field: Field, wanted: Field, boxes: Field) -> bool:
    is_alike = (field.name, field.type, field.shape) == (wanted.name, wanted.type, wanted.shape)
    return is_alike and (field.type != "ragged" or (field.follows == boxes.name and boxes.boxes != "mxnet"))


def _unpacked(payload: bytes) -> list[Any]:
    at = payload.index(b"\n") + 1
    return [*json.loads(payload[:at]), memoryview(payload)[at:]]


def _stored(
    top: Path, folder: str, samples: list[list[Any]], names: folders.FileNames, keys: dict[str, str]
) -> list[AnnotatedImage]:
    images = [AnnotatedImage(names.claim_stem(key, folder), *rest) for _, key, *rest, _ in samples]
    keys.update((image.stem, sample[1]) for image, sample in zip(images, samples, strict=True))
    paths = (f"{folder}/{image.stem}.{image.suffix}" for image in images)
    folders.create_files(top, [(path, sample[-1]) for path, sample in zip(paths, samples, strict=True)])
    return images
