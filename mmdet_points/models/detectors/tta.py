from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.model import BaseTTAModel
from mmengine.structures import InstanceData


@MODELS.register_module()
class PointTTAModel(BaseTTAModel):
    """Flip and multi-scale testing: the proposals of all views are pooled before a single NMS."""

    def test_step(self, data: dict[str, Any]) -> list[DetDataSample]:
        views = []
        for images, samples in zip(data["inputs"], data["data_samples"], strict=True):
            view = self.module.data_preprocessor(dict(inputs=images, data_samples=samples))
            proposals = self.module.proposals(view["inputs"], view["data_samples"])
            views.append(self.module.add_pred_to_datasample(view["data_samples"], proposals))
        return self.merge_preds(list(zip(*views, strict=True)))

    def merge_preds(self, images: Sequence[Sequence[DetDataSample]]) -> list[DetDataSample]:
        for views in images:
            pooled = InstanceData.cat([view.pred_instances for view in views])
            views[0].pred_instances = self.module.bbox_head.suppress(pooled)
        return [views[0] for views in images]
