from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS


@TRANSFORMS.register_module()
class ObjectCutout(BaseTransform):
    """MatrixNets' cutout: a black strip for each object, about as long as it and a tenth as thick.
    Half lie on their objects, and half anywhere."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results["img"] = results["img"].copy()
        boxes = results["gt_bboxes"].tensor.numpy()[~results["gt_ignore_flags"]]
        starts, sizes = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
        is_thin = np.random.randint(2, size=(len(boxes), 1)) == (0, 1)  # one of the two sides
        noise = np.random.randn(len(boxes), 2)
        strips = (sizes * np.where(is_thin, 0.1 * (1 + 0.3 * noise), 1 + noise)).clip(min=1)
        is_on_object, place = np.random.rand(len(boxes), 1) < 0.5, np.random.rand(len(boxes), 2)
        centers = np.where(is_on_object, starts + place * sizes, place * image.shape[1::-1])
        strips = np.column_stack([centers - strips / 2, centers + strips / 2])
        for x1, y1, x2, y2 in strips.round().clip(min=0).astype(int).tolist():
            image[y1:y2, x1:x2] = 0
        return results
