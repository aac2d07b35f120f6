import pytest
import torch
from mmengine.optim import CosineAnnealingLR, LinearLR, MultiStepLR, OptimWrapper

from mmdet_points.engine import WarmupDecayLR


def rates(steps, make_schedulers):
    optimizer = OptimWrapper(torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.01))
    schedulers = make_schedulers(optimizer)
    seen = []
    for _ in range(steps):
        seen += optimizer.get_lr()["lr"]
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return seen


def test_equals_stocks_warm_up_and_drops():
    ours = rates(120, lambda o: [WarmupDecayLR(o, 120, 10, 1 / 3, drops=[8 / 12, 11 / 12])])
    stock = rates(120, lambda o: [LinearLR(o, 1 / 3, end=11), MultiStepLR(o, [80, 110])])
    assert ours == pytest.approx(stock)


def test_equals_stocks_cosine():
    ours = rates(50, lambda o: [WarmupDecayLR(o, 50)])
    assert ours == pytest.approx(rates(50, lambda o: [CosineAnnealingLR(o, 50)]))


def test_a_resumed_run_follows_its_new_length():
    def resumed(optimizer):
        scheduler = WarmupDecayLR(optimizer, 100)
        scheduler.load_state_dict({"_global_step": 40})
        return [scheduler]

    assert rates(60, resumed) == rates(100, lambda o: [WarmupDecayLR(o, 100)])[40:]
