"""The layers of the LSNet head: a classification branch, and a regression branch for each task."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmcv.cnn import build_norm_layer
from torch import Tensor, nn

from ...geometry.landmarks import CONTOUR_POINTS, LANDMARKS, Skeleton
from ..coders import LSNetCoder
from ..grid import Grid, Rows, flatten_levels
from ..layers import PyramidDCN
from ..layers.dense import PRIOR_LOGIT, on_rows, start_small, tower
from ..layers.gradient import scale_gradient
from .verification import VerificationNetwork, VerificationOutputs


class LSNetOutputs(NamedTuple):
    grid: Grid
    logits: Tensor  # (B * P, C)
    init_vectors: dict[str, Tensor]  # for each task, (B * P, V, 4)
    features: dict[str, Tensor]  # for each task, (B * P, channels), which `refined_vectors` reads
    verification: VerificationOutputs | None


class _TaskLayers(nn.Module):
    """A tower; if it regresses, a first stage; and a second stage that samples the pyramid."""

    def __init__(
        self,
        tower: nn.Sequential,
        appended: int,
        init_channels: int,
        out_channels: int,
        sources: int,
    ) -> None:
        super().__init__()
        block: Any = tower[-1]
        width = block.out_channels
        self.tower = tower
        if init_channels:
            self.init_conv = nn.Conv2d(width, width, 3, padding=1)
            self.init_out = nn.Conv2d(width, init_channels, 1)
            start_small(self.init_conv, self.init_out)
        self.pyramid = PyramidDCN(width + appended, width, sources=sources)
        self.merge = nn.Conv2d(sources * width, width, 1)
        self.skip = nn.Conv2d(width + appended, width, 3, padding=1)
        self.norm = build_norm_layer(block.norm_cfg, width)[1]
        self.out = nn.Conv2d(width, out_channels, 1)
        start_small(self.merge, self.skip, self.out, *(block.conv for block in tower))

    def first_stage(self, maps: Sequence[Tensor]) -> Tensor:
        return on_rows(self.init_out, F.relu(flatten_levels([self.init_conv(m) for m in maps])))

    def second_stage(self, maps: Sequence[Tensor], grid: Grid, points: Tensor) -> Tensor:
        """The features that `out` reads, as rows."""
        sampled = self.pyramid.on_rows(flatten_levels(maps), grid, points)
        merged = grid.as_levels(F.relu(on_rows(self.merge, sampled)))
        levels = [self.norm(self.skip(m) + level) for m, level in zip(maps, merged, strict=True)]
        return F.relu(flatten_levels(levels))


class LSNetNetwork(nn.Module):
    """The network of `LSNetHead`.

    Args:
        tasks: Any of "bbox", "segm" and "keypoints". Each gets a regression branch.
        classify_at: The task at whose points classification samples; by default the first.
        conv_module_type: The towers' convolutions: "dcn" for deformable ones, "norm" for plain.
        pyramid_sources: How many levels each Pyramid DCN reads.
        corner_dim: The width of corner pooling. Giving it turns corner point verification on.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        norm_cfg: dict[str, Any],
        tasks: Sequence[str] = ("bbox",),
        classify_at: str | None = None,
        contour_points: int = CONTOUR_POINTS,
        skeleton: Skeleton | None = None,
        feat_channels: int = 256,
        stacked_convs: int = 3,
        conv_module_type: str = "dcn",
        pyramid_sources: int = 3,
        corner_dim: int | None = None,
        point_strides: Sequence[int] = (8, 16, 32, 64, 128),
        gradient_mul: float = 0.1,
    ) -> None:
        super().__init__()
        self.classify_at = classify_at or tasks[0]
        if not set(tasks) <= set(LANDMARKS) or self.classify_at not in tasks:
            raise ValueError(f"expected tasks of {list(LANDMARKS)} with classify_at, got {tasks}")
        if "keypoints" in tasks and skeleton is None:
            raise ValueError("the task 'keypoints' needs a skeleton")
        if corner_dim and list(tasks) != ["bbox"]:
            raise ValueError(f"corner point verification is for boxes alone, got {tasks}")
        self.num_classes, self.skeleton = num_classes, skeleton
        self.point_strides, self.gradient_mul = point_strides, gradient_mul
        counts = dict(
            bbox=4, segm=contour_points, keypoints=len(skeleton["joints"]) if skeleton else 0
        )
        self.coders = {task: LSNetCoder(task, counts[task]) for task in tasks}

        conv_cfg = dict(dcn=dict(type="FastDCNv2"), norm=None)[conv_module_type]
        blocks = dict(conv_cfg=conv_cfg, norm_cfg=norm_cfg)
        appended = VerificationNetwork.CHANNELS if corner_dim else 0

        def branch(init_channels: int, out_channels: int) -> _TaskLayers:
            layers = tower(in_channels, feat_channels, stacked_convs, **blocks)
            return _TaskLayers(layers, appended, init_channels, out_channels, pyramid_sources)

        self.branches: Any = nn.ModuleDict(
            {
                task: branch(c.channels + c.free_channels, c.channels)
                for task, c in self.coders.items()
            }
        )
        self.branches["cls"] = branch(0, num_classes)
        start_small(self.branches["cls"].out, bias=PRIOR_LOGIT)
        self.verification = (
            VerificationNetwork(num_classes, feat_channels, corner_dim, **blocks)
            if corner_dim
            else None
        )

    def forward(self, levels: Sequence[Tensor]) -> LSNetOutputs:
        grid = Grid.of(levels, self.point_strides, 0.0)
        maps = {name: list(map(branch.tower, levels)) for name, branch in self.branches.items()}
        verified = None
        if self.verification is not None:
            embeddings, corner_maps, verified = self.verification(maps["bbox"])
            maps = {name: list(map(torch.add, own, embeddings)) for name, own in maps.items()}

        vectors, points = {}, {}
        for task, coder in self.coders.items():
            vectors[task], at = coder.first_vectors(self.branches[task].first_stage(maps[task]))
            points[task] = scale_gradient(at, self.gradient_mul)
        points["cls"] = points[self.classify_at]

        features = {}
        for name, own in maps.items():
            if verified is not None:
                own = [torch.cat(pair, 1) for pair in zip(own, corner_maps, strict=True)]
            features[name] = self.branches[name].second_stage(own, grid, points[name])
        logits = on_rows(self.branches["cls"].out, features.pop("cls"))
        return LSNetOutputs(grid, logits, vectors, features, verified)

    def refined_vectors(self, outputs: LSNetOutputs, task: str, rows: Rows) -> Tensor:
        raw = on_rows(self.branches[task].out, outputs.features[task][rows])
        return self.coders[task].refined_vectors(outputs.init_vectors[task][rows], raw)
