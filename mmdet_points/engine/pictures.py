import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..errors import UserError
from ..visualization import draw_detections


@HOOKS.register_module()
class DrawPredictionsHook(Hook):
    """Writes a picture for each test image, at its path within the data set's image folder."""

    def __init__(self, out_dir: str) -> None:
        self.out_dir = Path(out_dir).resolve()

    def before_test(self, runner: Runner) -> None:
        dataset = runner.test_dataloader.dataset
        self.classes, self.skeleton = dataset.metainfo["classes"], dataset.metainfo.get("skeleton")
        sources = {
            Path(dataset.get_data_info(index)["img_path"]).absolute()
            for index in range(len(dataset))
        }
        self.root = Path(os.path.commonpath([source.parent for source in sources]))
        if {s.resolve() for s in sources} & {self._target(s).resolve() for s in sources}:
            raise UserError(f"Pictures in {self.out_dir} would overwrite the images themselves.")

    def _target(self, source: Path) -> Path:
        return self.out_dir / source.absolute().relative_to(self.root)

    def after_test_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Sequence[DetDataSample] = (),
    ) -> None:
        for sample in outputs:
            image = mmcv.imread(sample.img_path)
            picture = draw_detections(
                image,
                sample.pred_instances,
                self.classes,
                self.skeleton,
                camera=sample.get("camera"),
            )
            mmcv.imwrite(picture, str(self._target(Path(sample.img_path))))
