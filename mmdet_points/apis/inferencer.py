import logging
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.logging import print_log
from mmengine.structures import InstanceData

from ..datasets.kitti import read_camera
from ..errors import UserError
from ..models.detections import confident
from ..stack.devices import choose_device
from ..tasks import records_of
from ..visualization.draw import MIN_SCORE, draw_prediction
from .importing import Imports
from .inputs import Frame, Input, expand, frames
from .loading import load_detector, pipeline_of

Calibration = str | Path | np.ndarray


@dataclass
class Prediction:
    """Of one image. If that could not be read, `frame.problem` says why, and there is no more."""

    frame: Frame
    sample: DetDataSample
    meta: dict[str, Any]  # the model's `classes` and `skeleton`

    @property
    def detections(self) -> InstanceData:
        """`bboxes`, `scores`, `labels` and the model's points, in pixels, best first."""
        return self.sample.pred_instances

    def draw(self) -> np.ndarray:
        """A BGR picture."""
        return draw_prediction(self.frame.load(), self.sample, self.meta, min_score=0)

    def records(self) -> list[dict[str, Any]]:
        """The detections as plain data."""
        return records_of(self.detections, self.meta["classes"], self.meta["skeleton"])


class Inferencer:
    """Predicts with nothing but a checkpoint, on images, folders, patterns, videos and BGR arrays.

    Args:
        device: By default the GPU, if there is one.
        batch_size: By default 8 on a GPU and 1 on a CPU. It does not change the results.
        min_score: Weaker detections are left out.
        heatmaps: Keeps the heatmaps of the models that have them, for `Prediction.draw`.
        size, imports: As for `load_detector`.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: str | torch.device | None = None,
        batch_size: int | None = None,
        min_score: float = MIN_SCORE,
        precision: str = "auto",
        heatmaps: bool = False,
        size: int | None = None,
        imports: Imports = None,
    ) -> None:
        device = choose_device(device)
        self.model: Any = load_detector(checkpoint, device, imports, size)
        self.model.precision, self.model.keeps_heatmaps = precision, heatmaps
        self.batch_size = batch_size or (1 if device.type == "cpu" else 8)
        self.min_score = min_score
        self.pipeline, self.meta = pipeline_of(self.model.cfg, checkpoint), self.model.dataset_meta
        self.bit_depth = self.model.cfg.get("bit_depth")
        self.threads = 1 if device.type == "cpu" else 8

    def __call__(
        self, inputs: Input | Iterable[Input], calib: Calibration | None = None
    ) -> list[Prediction]:
        """One for each image and frame. For long videos, `stream` them."""
        return list(self.stream(inputs, calib))

    def stream(
        self, inputs: Input | Iterable[Input], calib: Calibration | None = None
    ) -> Iterator[Prediction]:
        """In order, holding only a few images at a time.

        Args:
            calib: For a 3D model: a (3, 4) camera, a KITTI calibration file, or a folder that has
                one of the same name for each input.
        """
        if calib is None and self.is_3d:
            raise UserError("A 3D model needs the camera's calibration: pass `calib`.")
        prepared = self._prepared(
            frames(expand(inputs), self.bit_depth), calib if self.is_3d else None
        )
        while batch := list(islice(prepared, self.batch_size)):
            items = [item for _, item in batch if item is not None]
            with torch.no_grad():
                samples = iter(self.model.test_step(pseudo_collate(items)) if items else ())
            for frame, item in batch:
                sample = next(samples) if item else _nothing()
                sample.pred_instances = confident(sample.pred_instances, self.min_score)
                yield Prediction(frame, sample, self.meta)

    @property
    def is_3d(self) -> bool:
        return self.model.bbox_head.needs_camera

    def _prepared(
        self, stream: Iterator[Frame], calib: Calibration | None
    ) -> Iterator[tuple[Frame, dict[str, Any] | None]]:
        """Decodes and resizes ahead of the network, in threads: OpenCV lets go of the GIL."""
        camera_in = cache(read_camera)

        def prepare(frame: Frame) -> tuple[Frame, dict[str, Any] | None]:
            try:
                image, camera = frame.load(self.bit_depth), calib
                if isinstance(calib, str | Path):
                    name = f"{Path(str(frame.source)).stem}.txt"
                    camera = (
                        read_camera(Path(calib, name))
                        if Path(calib).is_dir()
                        else camera_in(Path(calib))
                    )
            except UserError as error:
                print_log(str(error), "current", logging.WARNING)
                return frame._replace(problem=str(error)), None
            shape = image.shape[:2]
            record = dict(img=image, img_shape=shape, ori_shape=shape, camera=camera)
            return frame._replace(pixels=image), self.pipeline(record)

        if isinstance(calib, np.ndarray) and calib.shape != (3, 4):
            raise UserError(f"A camera is a (3, 4) array, not {calib.shape}.")
        if isinstance(calib, str | Path) and not Path(calib).is_dir():
            camera_in(Path(calib))  # a fault here is not that of any one image
        waiting: deque[Future[Any]] = deque()
        with ThreadPoolExecutor(self.threads) as pool:
            for frame in stream:
                waiting.append(pool.submit(prepare, frame))
                if len(waiting) > 2 * self.batch_size:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)


def _nothing() -> DetDataSample:
    empty = InstanceData(
        bboxes=torch.zeros(0, 4), scores=torch.zeros(0), labels=torch.zeros(0).long()
    )
    return DetDataSample(pred_instances=empty)
