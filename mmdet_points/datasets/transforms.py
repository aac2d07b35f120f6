from collections.abc import Sequence

from mmcv.transforms import TestTimeAug
from mmdet.registry import TRANSFORMS


@TRANSFORMS.register_module()
class FlipAndScaleViews(TestTimeAug):
    """The views for `--tta`: the image fitted into each scale, as it is and mirrored."""

    def __init__(self, scales: Sequence[tuple[int, int]]) -> None:
        super().__init__(
            [
                [dict(type="mmdet.Resize", scale=tuple(s), keep_ratio=True) for s in scales],
                [dict(type="mmdet.RandomFlip", prob=prob) for prob in (0.0, 1.0)],
                [dict(type="mmdet.PackDetInputs")],
            ]
        )
