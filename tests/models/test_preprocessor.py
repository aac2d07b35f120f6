import pytest
import torch

from mmdet_points.models.detectors import PointDataPreprocessor
from mmdet_points.models.detectors.color import ColorJitter
from tests.helpers import assert_close, make_batch


@pytest.mark.parametrize("side", [31, 32, 33, 480, 511, 512, 640])
def test_the_published_canvases(side):
    def canvas(divisor, **rule):
        preprocessor = PointDataPreprocessor([0] * 3, [1] * 3, pad_size_divisor=divisor, **rule)
        return preprocessor.placement([side], training=False)[0][0]

    assert canvas(32, test_margin=1) == (side | 31) + 1
    assert canvas(128, test_margin=1) == (side | 127) + 1 == (side // 128 + 1) * 128
    assert canvas(128, test_margin=0, pad_shortfall=1) == side | 127


def test_a_test_image_is_centred_on_black():
    batch = make_batch(((21, 32), []))
    inputs = PointDataPreprocessor([10.0] * 3, [2.0] * 3, False, test_margin=1)(batch)["inputs"]
    expected = torch.zeros(1, 3, 32, 64)
    expected[..., 6:27, 16:48] = batch["inputs"][0]
    assert inputs.equal((expected - 10) / 2) and batch["data_samples"][0].pad_origin == (16, 6)


@pytest.mark.parametrize("is_rgb", [False, True])
def test_color_equals_one_blend_after_another(is_rgb):
    images = torch.rand(12, 3, 5, 4) * 255
    factors, turns, light = 0.6 + 0.8 * torch.rand(12, 3), torch.rand(12, 3), torch.randn(12, 3)
    values = torch.tensor([0.2141788, 0.01817699, 0.00341571])
    vectors = torch.tensor(
        [
            (-0.58752847, -0.69563484, 0.41340352),
            (-0.5832747, 0.00994535, -0.81221408),
            (-0.56089297, 0.71832671, 0.41158938),
        ]
    )
    expected = images.clone()
    for image, factor, order, noise in zip(expected, factors, turns.argsort(), light, strict=True):
        grey = 0.114 * image[0] + 0.587 * image[1] + 0.299 * image[2]
        for blend in order:
            image[:] = factor[blend] * image + (1 - factor[blend]) * (0, grey.mean(), grey)[blend]
        image += 255 * (vectors @ (values * 0.1 * noise))[:, None, None]
    actual = ColorJitter(is_rgb).apply(images.flip(1) if is_rgb else images, factors, turns, light)
    assert_close(actual.flip(1) if is_rgb else actual, expected, 1e-5)
