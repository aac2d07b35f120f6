"""The two pictures that a training run ends with."""

from pathlib import Path

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner

from ..datasets.pixels import write_image
from ..stack.distributed import unwrapped
from ..stack.files import written_whole
from ..visualization import draw_scored, sheet_of
from ..visualization.curves import plot_curves

PICTURES = ("curves.png", "predictions.jpg")
_SHOWN = 6


def write(runner: Runner, work_dir: Path) -> list[Path]:
    """With the weights that the model has now."""
    model = unwrapped(runner.model)
    curves, predictions = (work_dir / name for name in PICTURES)
    with written_whole(curves, f".{curves.name}") as partial:
        plot_curves(work_dir, partial)
    if runner.val_loop is None:
        return [curves]
    model.eval().keeps_heatmaps = True
    dataset, pictures = runner.val_dataloader.dataset, []
    for index in np.unique(np.linspace(0, len(dataset) - 1, _SHOWN).astype(int)).tolist():
        with torch.no_grad():
            (sample,) = model.test_step(pseudo_collate([dataset[index]]))
        pictures.append(draw_scored(sample, dataset.metainfo, runner.cfg.get("bit_depth")))
    height, width = pictures[0].shape[:2]
    columns = 1 if width > 2.5 * height else 3
    write_image(predictions, sheet_of(pictures, columns, 1920 // columns), in_work_dir=True)
    return [curves, predictions]
