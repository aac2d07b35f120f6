"""Winograd's algorithm and folded weights, which change results only by rounding, and no layer."""

import copy
import pickle

import pytest
import torch
from mmengine.analysis import FlopAnalyzer
from torch import nn
from torch.ao.quantization import fuse_modules

from mmdet_points.models.detectors.folding import FoldedWeights
from mmdet_points.models.detectors.winograd import with_winograd
from mmdet_points.stack.fast_paths import Unusable
from tests.helpers import assert_close, build_model, load_config, losses_of, make_batch


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(stride=2),
        dict(dilation=2),
        dict(groups=2),
        dict(padding_mode="reflect"),
        dict(padding="same"),
    ],
    ids=str,
)
def test_a_convolution_keeps_its_results(options):
    conv, x = nn.Conv2d(256, 130, 3, **dict(padding=1) | options), torch.randn(1, 256, 31, 35)
    with with_winograd(conv):
        actual = conv(x)
    assert_close(actual, conv(x), 1e-5)
    assert actual.equal(conv(x)) == bool(options)


@pytest.fixture(scope="module")
def wide():
    return build_model(load_config("reppoints_r18_fpn.py", **{"model.backbone.with_cp": True}))


def test_a_cpus_step_takes_the_shortcut(wide):
    loss = losses_of(wide.train(), make_batch(((256, 256), [[8, 8, 90, 70]])))["loss"]
    with torch.profiler.profile() as profile:
        loss.backward()
    assert "_WinogradBackward" in {event.name for event in profile.events()}


@torch.no_grad()
def test_the_layers_are_pytorchs_own(wide):
    images = torch.randn(1, 3, 256, 256)
    fused = fuse_modules(wide.eval(), [["backbone.layer2.1.conv1", "backbone.layer2.1.bn1"]])
    assert isinstance(fused.backbone.layer2[1].bn1, nn.Identity)
    for twin in (fused, pickle.loads(pickle.dumps(wide))):
        assert_close(twin.extract_feat(images)[0], wide.extract_feat(images)[0], 1e-4)
    conv, maps = wide.neck.fpn_convs[0].conv, torch.randn(1, 256, 32, 32)
    assert FlopAnalyzer(conv, maps).total() == 9 * 256 * maps.numel()
    for layer in wide.modules():
        assert not [n for n in vars(layer) if callable(getattr(type(layer), n, None))], layer


class Wired(nn.Module):
    """Layers whose order says nothing about how they are connected."""

    def __init__(self, wiring):
        super().__init__()
        self.wiring = wiring
        self.norm, self.other = nn.BatchNorm2d(4), nn.BatchNorm2d(4, affine=False)
        self.conv, self.up = nn.Conv2d(4, 4, 3, padding=1), nn.ConvTranspose2d(4, 4, 2, bias=False)
        self.grouped_up = nn.ConvTranspose2d(4, 4, 2, groups=2)
        for values in (*self.parameters(), self.norm.running_mean, self.other.running_var):
            values.data.uniform_(0.5, 2)

    def forward(self, x):
        return self.wiring(self, x)


WIRINGS = dict(
    plain=(lambda m, x: m.norm(m.conv(x)).relu_(), 1),
    not_affine=(lambda m, x: m.other(m.conv(x)), 1),
    transposed=(lambda m, x: m.norm(m.up(x)), 1),
    shared_by_levels=(lambda m, x: m.norm(m.conv(x)) + m.norm(m.conv(2 * x)), 1),
    one_norm_for_two=(lambda m, x: m.norm(m.up(m.norm(m.conv(x)))), 2),
    grouped_and_transposed=(lambda m, x: m.norm(m.grouped_up(x)), 0),
    a_norm_for_each_level=(lambda m, x: m.norm(m.conv(x)) + m.other(m.conv(x)), 0),
    read_twice=(lambda m, x: m.norm(y := m.conv(x)) + y, 0),
    activated_first=(lambda m, x: m.norm(m.conv(x).relu_()), 0),
    by_the_batch=(lambda m, x: m.norm.train()(m.conv(x)), 0),
)


@torch.no_grad()
@pytest.mark.parametrize("name", WIRINGS)
def test_only_a_norm_that_alone_reads_a_convolution_is_folded(name):
    wiring, folded = WIRINGS[name]
    network, x = Wired(wiring).eval(), torch.randn(2, 4, 5, 6)
    weights = FoldedWeights.for_network(lambda: network(x))
    before = copy.deepcopy(network)
    with weights:
        actual = network(x + 1)
    assert len(weights.products) == folded
    assert_close(actual, before(x + 1), 1e-5)


@torch.no_grad()
def test_a_network_that_changes_its_way_is_noticed():
    network = Wired(lambda m, x: m.norm(m.conv(x)) if len(x) == 1 else m.conv(x)).eval()
    weights = FoldedWeights.for_network(lambda: network(torch.randn(1, 4, 5, 6)))
    with pytest.raises(Unusable), weights:
        network(torch.randn(2, 4, 5, 6))
