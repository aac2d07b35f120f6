import pytest
import torch
from mmcv.cnn import ConvModule, build_conv_layer
from mmdet.models import ResNet

from tests.helpers import assert_close


@pytest.mark.parametrize("name", ["DCN", "DCNv2"])
def test_layers_take_mmcvs_weights_and_give_its_results(name):
    layers = [
        build_conv_layer(dict(type=kind, deform_groups=2), 8, 6, 3, stride=2, padding=1, groups=2)
        for kind in (name, f"Fast{name}")
    ]
    for parameter in layers[0].parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    layers[1].load_state_dict(layers[0].state_dict())
    image = torch.randn(2, 8, 9, 7)
    stock, ours = (layer(image) for layer in layers)
    assert_close(ours, stock, 1e-5)
    (stock.square().sum() + ours.square().sum()).backward()
    for key, parameter in layers[0].named_parameters():
        assert_close(layers[1].get_parameter(key).grad, parameter.grad, 1e-5, key)


def test_stock_modules_can_select_them():
    backbone = ResNet(50, dcn=dict(type="FastDCNv2"), stage_with_dcn=(False, False, False, True))
    backbone.init_weights()
    assert not backbone.layer4[0].conv2.conv_offset.weight.any()
    assert backbone(torch.randn(1, 3, 64, 96))[-1].shape == (1, 2048, 2, 3)
    module = ConvModule(4, 8, 3, padding=1, conv_cfg=dict(type="FastDCN"), norm_cfg=dict(type="BN"))
    assert module(torch.randn(2, 4, 5, 6)).shape == (2, 8, 5, 6)
