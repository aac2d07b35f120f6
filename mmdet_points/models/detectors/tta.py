import math
from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.model import BaseTTAModel

from ...geometry.boxes import box_sizes
from ..detections import Detections, batched, best, by_image, only, pooled
from .voting import vote


@MODELS.register_module()
class PointTTAModel(BaseTTAModel):
    """Flip and multi-scale testing. The proposals of all views are pooled before a single NMS.

    Args:
        voting: The arguments of `vote`. If given, each view has its own NMS, and they then vote.
        test_cfg: Changes to the model's, such as an NMS for a model that needs none on one view.
    """

    def __init__(
        self,
        voting: dict[str, Any] | None = None,
        test_cfg: dict[str, Any] | None = None,
        **base: Any,
    ) -> None:
        super().__init__(**base)
        self.module.bbox_head.test_cfg.update(test_cfg or {})
        self.voting = voting

    def test_step(self, data: dict[str, Any]) -> list[DetDataSample]:
        views = []
        for images, samples in zip(data["inputs"], data["data_samples"], strict=True):
            view = self.module.data_preprocessor(dict(inputs=images, data_samples=samples))
            views.append(zip(samples, self.module.proposals(view["inputs"], samples), strict=True))
        return self.merge_preds(list(zip(*views, strict=True)))

    def merge_preds(
        self, images: Sequence[Sequence[tuple[DetDataSample, Detections]]]
    ) -> list[DetDataSample]:
        head, samples = self.module.bbox_head, [views[0][0] for views in images]
        early = head.suppress if self.voting is not None else dict
        merged = batched(
            [
                pooled([_within_size_range(early(found), view) for view, found in views])
                for views in images
            ]
        )
        if self.voting is None:
            return self.module.add_pred_to_datasample(samples, by_image(head.suppress(merged)))
        in_order = by_image(best(merged, merged["scores"].shape[1]))
        return self.module.add_pred_to_datasample(
            samples, [vote(found, **self.voting) for found in in_order]
        )


def _within_size_range(found: Detections, view: DetDataSample) -> Detections:
    if "size_range" not in view:
        return found
    least, greatest = view.size_range
    sizes = (box_sizes(found["bboxes"]).prod(-1) * math.prod(view.scale_factor)).sqrt()
    return only(found, (sizes >= least) & (sizes <= (greatest or math.inf)))
