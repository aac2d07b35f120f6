import contextlib
import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import mmdet
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.structures import InstanceData

from mmdet_points.cli import main
from mmdet_points.cli.arguments import parse
from mmdet_points.cli.process import keywords_of
from mmdet_points.datasets import read_annotations
from mmdet_points.datasets.landmark_boxes import LandmarkBoxes
from mmdet_points.datasets.synthetic import draw_scene
from mmdet_points.geometry.boxes import box_centers, box_sizes
from mmdet_points.geometry.landmarks import LANDMARKS
from mmdet_points.models.detections import best, by_image
from mmdet_points.models.ground_truth import GroundTruth
from mmdet_points.runs import prepared_for_training
from mmdet_points.stack import mmcv_ext
from mmdet_points.stack.weights import drop_pretrained

ROOT = Path(__file__).parents[1]
CONFIGS = sorted(path.name for path in (ROOT / "configs").glob("*.py"))
TINY_CONFIGS = [name for name in CONFIGS if "_tiny" in name]
STOCK_CONFIGS = Path(mmdet.__file__).parent / ".mim" / "configs"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CAMERA = torch.tensor([[700, 0, 600, 45], [0, 700, 180, -0.3], [0, 0, 1, 0.005]])

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
needs_compiled_mmcv = pytest.mark.skipif(
    not mmcv_ext.is_compiled(), reason="needs compiled mmcv: make test-classic"
)
needs_current_torch = pytest.mark.skipif(torch.__version__ < "2.4", reason="needs PyTorch 2.4")


def real_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(
            f"needs the real data set ../shared/data/{name}, which is not in the repository"
        )
    return path


def load_config(name, **overrides):
    """In float32 unless told otherwise: left to choose, that would depend on the machine."""
    cfg = Config.fromfile(ROOT / "configs" / name)
    if cfg.get("model", {}).get("type") == "PointDetector":
        cfg.model.precision = "fp32"
    cfg.merge_from_dict(overrides)
    drop_pretrained(cfg.model)
    return cfg


def stock_config(name, **overrides):
    return load_config(STOCK_CONFIGS / name, **overrides)


def adapted_config(config, data, *flags):
    """The draft that `train` would run with."""
    keywords = keywords_of(parse(["train", str(config), "--data", str(data), *map(str, flags)]))
    for name in ("work_dir", "resume", "launcher"):
        del keywords[name]
    return prepared_for_training(**keywords)


def build_model(cfg):
    """With random weights that behave like trained ones: no layer starts at zero or explodes."""
    torch.manual_seed(0)
    model = MODELS.build(cfg.model)
    model.init_weights()
    for name, module in model.named_modules():
        if name.endswith("bn3"):
            torch.nn.init.constant_(module.weight, 0.1)
        if name.endswith("wh_head"):
            torch.nn.init.constant_(module[2].bias, 2)
    # At zero, the direction of each of LSNet's vectors is a coin toss, and most boxes inside out.
    for task, coder in getattr(getattr(model, "bbox_head", None), "coders", {}).items():
        ring = with_landmarks(torch.tensor([[-2.0, -2, 2, 2]])).landmarks[LANDMARKS[task]][0, :, :2]
        vectors = coder.encode(ring[: coder.landmarks]).flatten()
        model.bbox_head.branches[task].init_out.bias.data[: len(vectors)] = vectors
    return model


def with_landmarks(boxes):
    """Every kind of landmark, on the ellipse within each box, and a 3D box."""

    def ellipse(count):
        angles = torch.arange(count) * (2 * torch.pi / count)
        ring = -torch.stack([angles.sin(), angles.cos()], 1)
        points = box_centers(boxes)[:, None] + box_sizes(boxes)[:, None] / 2 * ring
        return torch.nn.functional.pad(points, (0, 1), value=1)

    landmarks = dict(extremes=ellipse(4), contours=ellipse(36), keypoints=ellipse(17))
    count = len(boxes)
    attributes = dict(
        cuboids=torch.tensor([1.5, 1.6, 4, 0, 1, 20, 0.3]).repeat(count, 1),
        alphas=torch.full((count,), 0.3),
        cameras=CAMERA.repeat(count, 1, 1),
        is_to_scale=torch.ones(count, dtype=torch.bool),
    )
    return LandmarkBoxes(boxes, landmarks, {}, attributes)


def make_batch(*images, classes=1):
    """A loader's batch from ((height, width), boxes) pairs, with noise for pixels."""
    generator = torch.Generator().manual_seed(0)
    inputs, samples = [], []
    for shape, boxes in images:
        boxes = torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 4)
        sample = DetDataSample(
            metainfo=dict(img_shape=shape, ori_shape=shape, scale_factor=(1, 1), instances=[])
        )
        sample.gt_instances = InstanceData(
            bboxes=with_landmarks(boxes), labels=torch.arange(len(boxes)) % classes
        )
        inputs.append(torch.randint(256, (3, *shape), dtype=torch.uint8, generator=generator))
        samples.append(sample)
    return dict(inputs=inputs, data_samples=samples)


def random_boxes(count, side, largest=None):
    """Boxes that start within a square image and may reach over its edge."""
    corners = torch.rand(count, 2) * side
    return torch.cat([corners, corners + 2 + torch.rand(count, 2) * (largest or side / 2)], 1)


def truth_of(*images, shape=(128, 192), classes=1):
    """The `GroundTruth` of lists of boxes."""
    batch = make_batch(*((shape, boxes) for boxes in images), classes=classes)
    for sample in batch["data_samples"]:
        sample.set_metainfo(dict(pad_shape=shape))
    return GroundTruth.of(batch["data_samples"], torch.device("cpu"), with_ignored=True)


def in_order(found):
    """The first image's `Detections`, as they are returned."""
    return by_image(best(found, found["scores"].shape[1]))[0]


class Given(torch.nn.Module):
    """Stands in for a `CellBranch`: some channels of the features are its outputs."""

    def __init__(self, channels):
        super().__init__()
        self.channels = channels

    def forward(self, features):
        return features[:, self.channels]

    def at(self, patches):
        return patches.unflatten(2, (9, -1))[:, :, 4, self.channels]


def losses_of(model, batch):
    with torch.random.fork_rng([]):  # the same colours every time
        torch.manual_seed(0)
        inputs = model.data_preprocessor(batch, True)
    return model.parse_losses(model(**inputs, mode="loss"))[1]


def parameter_count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def assert_same_detections(actual, expected, tolerance=1e-4):
    """Scores that are nearly tied may swap places."""
    assert len(actual) == len(expected) > 20
    assert_close(actual.scores, expected.scores, tolerance)
    described = [torch.cat([d.bboxes, 1000 * d.labels[:, None]], 1) for d in (actual, expected)]
    gaps = (described[0][:, None] - described[1]).abs().amax(2).amin(0)
    assert gaps.max() <= tolerance * expected.bboxes.max()


def relu_with_a_continuous_slope(x, inplace=False):
    """ReLU's values. With its own slope, one activation that rounds to the other side of zero
    moves a layer's gradient by 1%, also between two runs of stock on different kernels."""
    smooth = torch.nn.functional.softplus(x, beta=20)
    return x.detach().clamp(min=0) + (smooth - smooth.detach())


def assert_close(actual, expected, tolerance, name=""):
    """No entry is off by more than `tolerance` times the largest expected entry."""
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    assert actual.shape == expected.shape, name
    if expected.numel():
        error, scale = (actual - expected).abs().max(), expected.abs().max()
        assert error <= tolerance * scale, f"{name}: off by {error:.3g} in {scale:.3g}"


def run_command(*arguments):
    main([str(argument) for argument in arguments])


def python(*arguments):
    """The command and environment for a subprocess that imports this checkout."""
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, *map(str, arguments)]
    return dict(args=command, env=dict(os.environ, PYTHONPATH=path))


def run_python(*arguments, **options):
    options = dict(python(*arguments), capture_output=True, text=True, timeout=600) | options
    result = subprocess.run(**options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
    return result.stdout


def copy_with_edits(source, target, edit, splits=("train", "val")):
    """A data set with the same images, and `edit` applied to the annotations of some splits."""
    (target / "annotations").mkdir(parents=True)
    (target / "images").symlink_to(source / "images")
    for split in ("train", "val"):
        name = f"annotations/instances_{split}.json"
        content = json.loads((source / name).read_text())
        if split in splits:
            edit(content)
        (target / name).write_text(json.dumps(content))
    return target


def assert_boxes_come_back(round_trip, least_share):
    """Thin, tiny and huge boxes all do. Of real ones, those whose cell another takes do not."""
    for box in (
        [3, 200, 630, 203],
        [300, 1, 302.5, 478],
        [17.3, 21.6, 19.1, 23.9],
        [0, 0, 638, 478],
    ):
        found = round_trip([box], (480, 640))
        assert len(found) and (found - torch.tensor(box)).abs().max() < 1e-3, box
    annotations = read_annotations(real_data("coco-mini") / "annotations/instances_val.json")
    corners, returned = torch.from_numpy(annotations.boxes()).float(), []
    for image, objects in list(
        zip(annotations.images, annotations.objects_by_image(), strict=True)
    )[:40]:
        if objects:
            found = round_trip(corners[objects], image.size[::-1])
            returned.append(((corners[objects, None] - found).abs().amax(2) < 1e-3).any(1))
    assert torch.cat(returned).float().mean() >= least_share


@contextlib.contextmanager
def logged():
    """The messages of all loggers, whichever of them mmengine has made current."""
    lines, handle = [], logging.Logger.handle

    def keep(logger, record):
        if record.levelno >= logging.INFO and not record.name.startswith("torch"):
            lines.append(record.getMessage())
        handle(logger, record)

    with mock.patch.object(logging.Logger, "handle", keep):
        yield lines


def assert_threads_get_their_own(inferencer, threads=8, calls=1000):
    images = [draw_scene(seed) for seed in range(threads)]
    alone = [inferencer(image)[0].detections for image in images]
    assert len({tuple(found.scores.tolist()) for found in alone}) == threads

    def serve(index):
        for _ in range(calls // threads):
            found = inferencer(images[index])[0].detections
            assert found.scores.equal(alone[index].scores)
            assert found.bboxes.equal(alone[index].bboxes)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(serve, range(threads)))


def edited(trained, tmp_path, edit):
    content = torch.load(trained / "best.pth", weights_only=False)
    edit(content)
    torch.save(content, tmp_path / "edited.pth")
    return tmp_path / "edited.pth"
