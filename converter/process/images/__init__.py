"""Images, masks, boxes and keypoints: from a reader's cells to what a target stores, or to pixels."""

from converter.process.images.annotations import decode_mask, fit_boxes, fit_mask, fit_points
from converter.process.images.geometry import Geometry, plan_geometry
from converter.process.images.loading import decode_exact, decode_rgb, image_size, load_fitted
from converter.process.images.preparer import ImagePreparer

__all__ = [
    "Geometry",
    "ImagePreparer",
    "decode_exact",
    "decode_mask",
    "decode_rgb",
    "fit_boxes",
    "fit_mask",
    "fit_points",
    "image_size",
    "load_fitted",
    "plan_geometry",
]
