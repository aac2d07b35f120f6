from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample
from mmengine.dist import barrier
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..datasets.pixels import write_image
from ..stack.distributed import unwrapped
from ..stack.files import absolute
from ..stack.outputs import require_writable
from ..visualization import draw_scored
from ..visualization.paths import picture_paths


@HOOKS.register_module()
class DrawPredictionsHook(Hook):
    """Writes a picture for each test image, at its path within the data set's image folder."""

    def __init__(self, out_dir: str) -> None:
        self.out_dir = Path(out_dir).resolve()

    def before_test(self, runner: Runner) -> None:
        dataset = runner.test_dataloader.dataset
        self.meta = dataset.metainfo
        sources = {absolute(dataset.get_data_info(i)["img_path"]) for i in range(len(dataset))}
        self.targets = picture_paths(sources, self.out_dir)
        require_writable(self.targets.values(), sources)
        barrier()  # No process writes before all have checked.
        unwrapped(runner.model).keeps_heatmaps = True

    def after_test_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Sequence[DetDataSample] = (),
    ) -> None:
        for sample in outputs:
            target = self.targets[absolute(sample.img_path)]
            write_image(target, draw_scored(sample, self.meta, runner.cfg.get("bit_depth")))
