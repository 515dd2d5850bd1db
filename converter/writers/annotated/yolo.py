"""Ultralytics' layout: `images/SPLIT`, a text file for each image in `labels/SPLIT`, and `data.yaml`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import counted
from converter.writers import folders
from converter.writers.annotated.base import AnnotatedImage, AnnotatedWriter, ImageObjects, with_visibility

_DECIMALS = 10
"""Enough for a float32 to come back as it was."""
_SETTINGS = ("path", "download", "nc", "names", "channels", "kpt_shape", "flip_idx")


class YoloWriter(AnnotatedWriter):
    format = "yolo"
    _clipped = 0

    def split_names(self) -> list[str]:
        """Ultralytics knows `val`, and neither `valid` nor `val2017`."""
        kinds = [split.kind for split in self.splits]
        return [
            str(kind) if kind in ("train", "val", "test") and kinds.count(kind) == 1 else name or "train"
            for kind, name in zip(kinds, super().split_names(), strict=True)
        ]

    def image_folder(self, split: str) -> str:
        return f"images/{split}"

    def describe(self, objects: ImageObjects, size: tuple[int, int], sample: dict[str, Any]) -> Any:
        """Its file, and how many objects were cut. Ultralytics drops an image with numbers beyond 0..1."""
        corners = objects.corners / (size * 2)
        is_unfit = _is_unfit(_centred(corners))
        corners[is_unfit] = corners[is_unfit].clip(0, 1)
        rows = _centred(corners).clip(0, 1)
        if objects.keypoints is not None and len(rows):
            points = with_visibility(objects.keypoints) / (*size, 1)
            is_outside = _is_unfit(points[..., :2])
            is_unfit |= (is_outside & (points[..., 2] > 0)).any(axis=1)
            points[is_outside] = 0
            rows = np.hstack([rows, points.reshape(len(rows), -1)])
        lines = (
            " ".join([str(int(label)), *(f"{each:.{_DECIMALS}f}".rstrip("0").rstrip(".") for each in row)])
            for label, row in zip(objects.labels.tolist(), rows.tolist(), strict=True)
        )
        return "".join(f"{line}\n" for line in lines), int(is_unfit.sum())

    def write_split(
        self, top: Path, split: str, images: Iterator[list[AnnotatedImage]], classes: list[str]
    ) -> None:
        folder = top / "labels" / split
        folder.mkdir(parents=True)
        for some in images:
            folders.create_files(
                folder, [(f"{each.stem}.txt", each.annotations[0].encode()) for each in some]
            )
            self._clipped += sum(each.annotations[1] for each in some)

    def write_settings(self, top: Path, splits: list[str], classes: list[str]) -> None:
        import yaml

        settings: dict[str, Any] = {
            f"split_{name}" if name in _SETTINGS else name: self.image_folder(name) for name in splits
        }
        if lacking := [name for name in ("train", "val") if name not in settings]:
            self.warnings.append(
                f"data.yaml has no {' and no '.join(lacking)} split, which Ultralytics needs to train. "
                "Write all splits into one DEST, or make the two with --val-share 0.1."
            )
        settings |= {"nc": len(classes), "names": dict(enumerate(classes))}
        if self.keypoints:
            settings["kpt_shape"] = [self.keypoint_count, 3]
        if self.keypoints and self.keypoints.mirrored:
            settings["flip_idx"] = list(self.keypoints.mirrored)
        (top / "data.yaml").write_text(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), "utf-8")
        if self._clipped:
            self.warnings.append(
                f"{counted(self._clipped, 'object was', 'objects were')} cut to the image, as YOLO holds "
                "only numbers from 0 to 1. --to coco keeps what lies outside."
            )


def _centred(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def _is_unfit(numbers: NDArray[np.float64]) -> NDArray[np.bool_]:
    rounded = numbers.round(6)
    return np.asarray(((rounded < 0) | (rounded > 1)).any(axis=-1))
