"""CenterNet, Objects as Points (Zhou et al., 2019): a peak for each object, and branches at it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from torch import Tensor, nn

from ..branches import Branch, CuboidBranch, PoseBranch
from ..branches.base import Mirror, Outputs
from ..coders.centers import CenterCoder, Centers
from ..coders.heatmaps import best_cells, local_maxima
from ..detections import Detections, located
from ..features import registered_type
from ..ground_truth import GroundTruth
from ..layers.cell_branch import CellOutputs
from ..networks.centernet import CenterNetNetwork
from .base import Coverage, HeadTasks, is_repeat
from .heatmap import HeatmapHead, mean_over_stacks


@MODELS.register_module()
class FastCenterNetHead(CenterNetNetwork, HeatmapHead):
    """A heatmap of centres, and `Branch`es that are read at its peaks.

    Args:
        branches: `Branch`es by name, so that a config can change one. The first gives the boxes.
        coder: The arguments of a `CenterCoder`.
    """

    stride_options = "coder.stride and num_stacks"

    def __init__(
        self,
        num_classes: int,
        branches: Mapping[str, ConfigDict],
        loss_heatmap: ConfigDict,
        train_cfg: ConfigDict | None,
        test_cfg: ConfigDict,
        coder: Mapping[str, Any] | None = None,
        **network: Any,
    ) -> None:
        built: list[Branch] = [MODELS.build(branch) for branch in branches.values()]
        outputs = {name: channels for b in built for name, channels in b.outputs.items()}
        super().__init__(dict(heatmap=num_classes, **outputs), **network)
        self.branches: Any = nn.ModuleList(built)
        self.loss_heatmap, self.coder = MODELS.build(loss_heatmap), CenterCoder(**coder or {})
        self.test_cfg, self.reads_ignored = test_cfg, self.coder.crowds != "background"
        self.input_strides = [self.coder.stride] * (len(self.earlier_stacks) + 1)
        self.needs_camera = any(isinstance(branch, CuboidBranch) for branch in built)
        for branch in built:
            if isinstance(branch, PoseBranch):
                self.mirror_orders = dict(keypoints=branch.mirror_order)

    @classmethod
    def declared_tasks(cls, cfg: Mapping[str, Any]) -> HeadTasks:
        for name, branch in cfg["branches"].items():
            if issubclass(registered_type(branch), PoseBranch):
                return HeadTasks(
                    ("keypoints",), ("bbox", "keypoints"), "keypoints", f"branches.{name}.skeleton"
                )
        return HeadTasks()

    def _centers(self, truth: GroundTruth, height: int, width: int) -> Centers:
        centers = self.coder.encode(truth, height, width)
        for branch in self.branches:
            centers = branch.adjust(centers, truth, self.coder.stride)
        return centers

    def coverage(self, truth: GroundTruth) -> Coverage:
        width, height = (truth.canvas_sizes[0] // self.coder.stride).tolist()
        bumps = self._centers(truth, height, width).bumps
        cells, is_peak = bumps.cells[0], bumps.heights[0] == 1
        return Coverage(
            (cells[is_peak] + 0.5) * self.coder.stride, ~is_peak, is_repeat(cells, is_peak)
        )

    def losses(self, outputs: list[CellOutputs], truth: GroundTruth) -> dict[str, Tensor]:
        stride, centers = self.coder.stride, self._centers(truth, *outputs[0].features.shape[2:])
        logits = [stack.dense("heatmap") for stack in outputs]
        heat = centers.bumps.draw(truth.labels, logits[0].shape)
        by_stack = [dict(loss_heatmap=self.loss_heatmap(stack, heat)) for stack in logits]
        for stack, losses in zip(outputs, by_stack, strict=True):
            for branch in self.branches:
                losses.update(branch.losses(stack, centers, truth, stride))
        return mean_over_stacks(by_stack)

    def decode(self, outputs: list[CellOutputs]) -> Detections:
        last: Outputs = outputs[-1]
        if self.test_cfg.get("flip"):
            mirrors = {name: m for branch in self.branches for name, m in branch.mirrors().items()}
            last = _MeanOfMirrored(outputs[-1], dict(mirrors, heatmap=lambda scores: scores))
        peaks = best_cells(local_maxima(last.scores("heatmap")), self.test_cfg.max_per_img)
        found = dict(scores=peaks.scores, labels=peaks.labels)
        for branch in self.branches:
            found.update(branch.decode(last, peaks.cells, found))
        return found | {name: found[name] * self.coder.stride for name in located(found)}

    def heatmaps(self, outputs: list[CellOutputs]) -> dict[str, Tensor]:
        return dict(center=outputs[-1].scores("heatmap").amax(1))

    def place(self, found: Detections, meta: Mapping[str, Any], rescale: bool) -> Detections:
        found = super().place(found, meta, rescale)
        for branch in self.branches if rescale else ():
            found.update(branch.finish(found, meta))
        return found


class _MeanOfMirrored(NamedTuple):
    """The outputs for a batch whose second half mirrors its first, as those of the first."""

    both: CellOutputs
    mirrors: Mapping[str, Mirror]

    def scores(self, name: str) -> Tensor:
        plain, mirrored = self.both.scores(name).unflatten(0, (2, -1))
        return (plain + self.mirrors[name](mirrored.flip(3).movedim(1, 3)).movedim(3, 1)) / 2

    def at(self, cells: Tensor, *names: str) -> list[Tensor]:
        x, y = cells.unbind(-1)
        opposite = torch.stack([self.both.features.shape[3] - 1 - x, y], -1)
        halves = (
            values.unflatten(0, (2, -1))
            for values in self.both.at(torch.cat([cells, opposite]), *names)
        )
        return [
            (plain + self.mirrors[name](mirrored)) / 2 if name in self.mirrors else plain
            for name, (plain, mirrored) in zip(names, halves, strict=True)
        ]
