import math
from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.model import BaseTTAModel
from mmengine.structures import InstanceData

from ...geometry.boxes import box_sizes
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
            proposals = self.module.proposals(view["inputs"], view["data_samples"])
            if self.voting is not None:
                proposals = self.module.bbox_head.suppress(proposals)
            views.append(self.module.add_pred_to_datasample(view["data_samples"], proposals))
        return self.merge_preds(list(zip(*views, strict=True)))

    def merge_preds(self, images: Sequence[Sequence[DetDataSample]]) -> list[DetDataSample]:
        pooled = [InstanceData.cat(list(map(_within_size_range, views))) for views in images]
        if self.voting is None:
            found = self.module.bbox_head.suppress(pooled)
        else:
            found = [vote(proposals, **self.voting) for proposals in pooled]
        return self.module.add_pred_to_datasample([views[0] for views in images], found)


def _within_size_range(view: DetDataSample) -> InstanceData:
    found = view.pred_instances
    if "size_range" not in view:
        return found
    least, greatest = view.size_range
    sizes = (box_sizes(found.bboxes).prod(1) * math.prod(view.scale_factor)).sqrt()
    return found[(sizes >= least) & (sizes <= (greatest or math.inf))]
