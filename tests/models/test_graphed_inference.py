"""A network and its decoding are replayed as a CUDA graph, so they must exchange no value with the
host."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from mmdet_points.models.detectors.fast_prediction import SIGHTINGS
from tests.helpers import (
    TINY_CONFIGS,
    assert_close,
    build_model,
    load_config,
    make_batch,
    needs_current_torch,
    needs_gpu,
)

NAMES = [*TINY_CONFIGS, "centernet_r18_dcn.py", "centernet_dla34.py"]


class NothingOnTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        for value in tree_flatten((args, kwargs, result))[0]:
            assert not (torch.is_tensor(value) and value.is_cpu and value.ndim), operator
        return result


@needs_current_torch
@pytest.mark.parametrize("name", NAMES)
def test_detection_runs_on_tensors_without_values(name, monkeypatch):
    model = build_model(load_config(name, **{"model.test_cfg.flip": True})).eval().to("meta")
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: torch.no_grad())  # none for meta
    with torch.no_grad(), NothingOnTheHost():
        found = model.tensor_proposals(torch.empty(2, 3, 128, 256, device="meta"))
    assert found["bboxes"].shape == (2, found["scores"].shape[1], 4)


@needs_gpu
@torch.no_grad()
@pytest.mark.parametrize("name", NAMES)
def test_replays_follow_new_images_shapes_and_weights(name):
    cfg = load_config(name, **{"model.test_cfg.score_thr": 0.0})
    replayed, eager = (build_model(cfg).cuda().eval() for _ in range(2))
    eager.cuda_graphs = False
    for step in range(4 * SIGHTINGS):
        batch = make_batch(((96, 130 * (1 + step % 2)), []))
        batch["inputs"][0].random_(256)
        for model in (replayed, eager):
            next(model.parameters()).mul_(1.01)
        actual, expected = (
            m.test_step(batch)[0].pred_instances.scores[:10] for m in (replayed, eager)
        )
        assert_close(actual, expected, 1e-2)  # folded weights round otherwise, in TF32 too
    assert len(replayed.fast_prediction.graphs.graphs) == 2
