"""The two pictures that a training run ends with."""

from pathlib import Path

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner

from ..apis import load_weights
from ..datasets.pixels import write_image
from ..engine.checkpoint_format import read_checkpoint
from ..engine.checkpoints import BEST
from ..stack.distributed import unwrapped
from ..visualization import draw_scored, sheet_of
from ..visualization.curves import plot_curves

_SHOWN = 6


def write(runner: Runner) -> None:
    work_dir, model = Path(runner.work_dir), unwrapped(runner.model)
    plot_curves(work_dir, work_dir / "curves.png")
    runner.logger.info(f"The curves are in {work_dir / 'curves.png'}")
    if runner.val_loop is None:
        return
    load_weights(model, read_checkpoint(work_dir / BEST), BEST)
    model.eval().keeps_heatmaps = True
    dataset, pictures = runner.val_dataloader.dataset, []
    for index in np.unique(np.linspace(0, len(dataset) - 1, _SHOWN).astype(int)).tolist():
        with torch.no_grad():
            (sample,) = model.test_step(pseudo_collate([dataset[index]]))
        pictures.append(draw_scored(sample, dataset.metainfo, runner.cfg.get("bit_depth")))
    height, width = pictures[0].shape[:2]
    columns = 1 if width > 2.5 * height else 3
    write_image(work_dir / "predictions.jpg", sheet_of(pictures, columns, 1920 // columns))
    runner.logger.info(f"Some of its predictions are in {work_dir / 'predictions.jpg'}")
