"""Makes one of our checkpoints from one of MMDetection, or of the authors of either CenterNet."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.datasets import CocoDataset
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope

from ..datasets.kitti import BENCHMARK_CLASSES
from ..engine.checkpoint_format import KEY, classes_of, describe, read_checkpoint, weights_of
from ..errors import UserError
from ..models.detectors import PointDetector
from ..models.features import registered_type
from ..stack.outputs import own_output, require_writable
from .foreign_keys import DEAD, STOCK, origin_of
from .loading import load_weights

_IMAGENET = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])
_CLASS_LAYERS = ("reppoints_cls_out.bias", ".heatmap_head.2.bias")


def convert_checkpoint(
    source: str | Path, cfg: Config, out: str | Path, classes: Sequence[str] | None = None
) -> str:
    """`cfg` is our config of the same model. Returns where the weights were found to come from."""
    out = Path(out).expanduser()
    require_writable([out], [Path(source).expanduser()])
    content, cfg = read_checkpoint(source), copy.deepcopy(cfg)
    given = weights_of(content)
    origin = origin_of(given)
    weights = {origin.rename(key): values for key, values in given.items()}
    weights.pop(DEAD, None)
    count = next((len(v) for key, v in weights.items() if key.endswith(_CLASS_LAYERS)), None)
    if count is None or not issubclass(registered_type(cfg.model), PointDetector):
        raise UserError(
            f"{source} is not a RepPoints, CenterNet or CornerNet, or the config is not ours."
        )

    head = cfg.model.bbox_head
    skeleton = head.get("branches", {}).get("pose", {}).get("skeleton")
    names = list(classes or classes_of(content) or _published_classes(head, skeleton))
    if len(names) != count:
        raise UserError(
            f"{source} has {count} classes, not {len(names)}. Name them with `classes`."
        )
    head.num_classes, cfg.model.backbone.init_cfg = count, None
    if skeleton:
        skeleton["classes"] = names
    if origin is STOCK:
        cfg.model.data_preprocessor.update(_IMAGENET, bgr_to_rgb=True)
        if head.type == "TripletHead":
            cfg.model.data_preprocessor.pad_with_mean = True
        if cfg.model.get("neck", {}).get("type") == "UpConvNeck":  # a bias of zero is none
            for key in [key for key in weights if key.endswith(".conv.conv_offset.bias")]:
                kernel = weights[key.replace("conv_offset.bias", "weight")]
                if cfg.model.neck.get("dcn_bias", True):
                    weights[key.replace("conv_offset.", "")] = kernel.new_zeros(len(kernel))
    elif count == 20:  # the authors' models of VOC
        cfg.model.data_preprocessor.update(_IMAGENET)

    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(cfg.model)
    load_weights(model, dict(state_dict=weights), source)
    meta = dict(classes=names, skeleton=skeleton)
    converted = {"state_dict": model.state_dict(), "meta": dict(dataset_meta=dict(classes=names))}
    with own_output(out) as partial:
        torch.save({**converted, KEY: describe(cfg.to_dict(), meta)}, partial)
    return origin.name


def _published_classes(head: Mapping[str, Any], skeleton: Any) -> Sequence[str]:
    if "cuboid" in head.get("branches", {}):
        return BENCHMARK_CLASSES
    return skeleton["classes"] if skeleton else CocoDataset.METAINFO["classes"]
