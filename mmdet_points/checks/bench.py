"""Models with random weights, batches that wait in memory, and the cost of a step on them."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.structures import InstanceData

from ..datasets.landmark_boxes import LandmarkBoxes
from ..engine.buckets import EveryShape
from ..engine.fast_step import Compilation, FastStep
from ..stack.fast_paths import release_memory
from ..stack.weights import drop_pretrained

Step = Callable[[], Any]
Batch = dict[str, Any]


class Cost(NamedTuple):
    milliseconds: float
    gibibytes: float | None  # of the GPU, at the peak


class Bench:
    def __init__(self, device: torch.device) -> None:
        self.device, self.is_gpu = device, device.type == "cuda"

    @property
    def hardware(self) -> str:
        if self.is_gpu:
            return torch.cuda.get_device_name(self.device)
        described = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
        name = next(iter(re.findall(r"model name\s*: (.*)", described)), platform.machine())
        return f"{name}, threads: {torch.get_num_threads()}"

    def milliseconds(self, step: Step, repeats: int) -> float:
        """The median after a warm-up. A GPU runs steps in bursts, as it would in training, and
        the first burst is long enough for a capture."""
        burst, times = 10 if self.is_gpu else 1, []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            for _ in range(burst):
                step()
            if self.device.type != "cpu":
                getattr(torch, self.device.type).synchronize()
            times.append((time.perf_counter() - start) / burst)
        return 1000 * statistics.median(times[1:])

    def cost(self, step: Step, repeats: int = 1) -> Cost:
        if not self.is_gpu:
            return Cost(self.milliseconds(step, repeats), None)
        release_memory()
        torch.cuda.reset_peak_memory_stats()
        # Reserved, not allocated: a CUDA graph's memory does not count as allocated in a replay.
        return Cost(self.milliseconds(step, repeats), torch.cuda.max_memory_reserved() / 2**30)

    def fastest(self, steps: Iterable[Step], repeats: int = 1) -> Cost | None:
        return min((self.cost(step, repeats) for step in steps), default=None)

    def built(self, cfg: Config, **changes: Any) -> Any:
        """With random weights, the same every time."""
        drop_pretrained(cfg.model)
        torch.manual_seed(0)
        model = MODELS.build(dict(cfg.model, **changes))
        model.init_weights()
        return model.to(self.device)

    def training_step(
        self, model: Any, cfg: Config, batch: Batch, fast: bool = False, compiled: bool = False
    ) -> Step:
        """`fast` is a GPU's step in a short run, and with `compiled` that in a long one."""
        cfg.optim_wrapper.optimizer.lr = 1e-6  # random weights must not diverge
        wrapper = build_optim_wrapper(model.train(), cfg.optim_wrapper)
        if fast and self.is_gpu:
            compilation = Compilation(model, EveryShape()) if compiled else None
            model.fast_step = FastStep(model, compilation, wrapper.loss_scaler)
        return partial(model.train_step, batch, wrapper)

    def random_batch(self, count: int, height: int, width: int, objects: int = 7) -> Batch:
        """Seven objects are the mean of COCO's images."""
        torch.manual_seed(0)
        size, samples = torch.tensor([width, height]), []
        meta = dict(img_shape=(height, width), ori_shape=(height, width), scale_factor=(1, 1))
        for _ in range(count):
            corners = torch.rand(objects, 2) * size * 0.6
            boxes = torch.cat([corners, corners + 8 + torch.rand(objects, 2) * size * 0.35], 1)
            found = InstanceData(bboxes=boxes, labels=torch.zeros(objects, dtype=torch.long))
            samples.append(DetDataSample(gt_instances=found, metainfo=dict(meta, border=[0] * 4)))
        images = [torch.randint(256, (3, height, width), dtype=torch.uint8) for _ in range(count)]
        images = [image.pin_memory() if self.is_gpu else image for image in images]
        return dict(inputs=images, data_samples=samples)


def labelled_for(config: str, batch: Batch) -> Batch:
    """With random points within each box, or with 3D boxes, if the config's task needs them."""
    points = dict(segm=dict(contours=36), pose=dict(keypoints=17)).get(config.split("_")[1], {})
    samples = [sample.clone() for sample in batch["data_samples"]]
    for sample in samples:
        boxes, labels = sample.gt_instances.bboxes, sample.gt_instances.labels
        landmarks = {name: torch.rand(len(boxes), count, 3) for name, count in points.items()}
        for values in landmarks.values():
            values[..., :2] = boxes[:, None, :2].lerp(boxes[:, None, 2:], values[..., :2])
        in_3d = dict(
            cuboids=1 + torch.rand(len(boxes), 7),
            alphas=torch.rand(len(boxes)),
            is_to_scale=torch.ones(len(boxes), dtype=torch.bool),
        )
        boxes = LandmarkBoxes(boxes, landmarks, {}, in_3d if "_3d" in config else None)
        sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
    return dict(batch, data_samples=samples)
