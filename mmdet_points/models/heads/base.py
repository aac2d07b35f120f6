"""What `PointDetector` asks of a head."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mmengine.config import ConfigDict
from torch import Tensor

from ...errors import UserError
from ...geometry.boxes import clamp_to, has_area
from ...geometry.landmarks import LANDMARKS
from ...geometry.views import View
from ...tasks import task_of_landmarks
from ..detections import Detections, located, only
from ..features import Stride
from ..ground_truth import GroundTruth
from ..suppression import suppress

_CLIPPED = ("bboxes", *LANDMARKS.values())  # other points may well lie outside the image


class HeadTasks(NamedTuple):
    """What a head needs of the data, and what it gives. The defaults are a box detector's."""

    learned: tuple[str, ...] = ()  # the training set's `tasks`; plain boxes need none
    predicted: tuple[str, ...] = ("bbox",)  # those that `PointCocoMetric` may score
    lead: str = "bbox"  # its labels decide which objects and classes are detected
    skeleton_key: str | None = None  # where in the head's config its skeleton goes


class Coverage(NamedTuple):
    """Where the G objects of an image are trained, and which are not."""

    points: Tensor  # (N, 2): the cells that are taught to find objects, in pixels
    has_no_cell: Tensor  # (G,)
    shares_its_cell: Tensor  # (G,): another object has the same, so only one can come out right


def is_repeat(cells: Tensor, counted: Tensor) -> Tensor:
    """Which of the counted (N, 2) cells equal an earlier one."""
    return ((cells[:, None] == cells).all(-1) & counted).tril(-1).any(1) & counted


class PointHead(ABC):
    """Mixed into a network, whose `forward` gives the `outputs` below.

    A head is not wrapped around its network, so that its weights keep their published names.
    `losses` and `decode` exchange no values with the host: they are part of the network's graph.
    """

    test_cfg: ConfigDict
    needs_camera = False
    reads_ignored = False  # whether `losses` wants the crowds too
    mirror_orders: Mapping[str, list[int] | None] = {}
    """For each field of landmarks that the head predicts, as `geometry.landmarks.mirror_order`."""
    input_strides: Sequence[Stride] | None = None
    """Of each map that `forward` takes. The detector refuses others; None accepts any."""
    stride_options = "settings"  # those that decide `input_strides`, for the refusal to name

    @classmethod
    def declared_tasks(cls, cfg: Mapping[str, Any]) -> HeadTasks:
        """Those of the head that `cfg` would build. They are needed first, to fit it to data."""
        return HeadTasks()

    @abstractmethod
    def losses(self, outputs: Any, truth: GroundTruth) -> dict[str, Tensor]: ...

    @abstractmethod
    def decode(self, outputs: Any) -> Detections:
        """The proposals, in pixels of the canvas."""

    def network_input(self, images: Tensor) -> Tensor:
        """What `decode` wants the network to have seen of a test batch."""
        return images

    def heatmaps(self, outputs: Any) -> dict[str, Tensor]:
        """For pictures: (B, H, W) scores that cover the canvas, by kind of keypoint."""
        return {}

    def coverage(self, truth: GroundTruth) -> Coverage:
        """For `check_data`, on a batch of one image."""
        raise UserError(f"{type(self).__name__} does not say which objects it trains on.")

    def place(self, found: Detections, meta: Mapping[str, Any], rescale: bool) -> Detections:
        """Takes proposals off the canvas, to the image of `meta`, and drops those that miss it."""
        view, clips, found = View.of(meta, rescale), self.test_cfg.get("clip", True), dict(found)
        for name in located(found):
            values = (view.boxes_to_image if name == "bboxes" else view.to_image)(found[name])
            found[name] = clamp_to(values, *view.size) if clips and name in _CLIPPED else values
        for name, order in self.mirror_orders.items():
            found[name] = task_of_landmarks(name).reordered(found[name], view.linear_inverse, order)
        return only(found, has_area(found["bboxes"])) if clips else found

    def suppress(self, found: Detections) -> Detections:
        """From the placed proposals of one view or of several, the detections, best first."""
        cfg = self.test_cfg
        return suppress(found, cfg.get("nms"), cfg.max_per_img, cfg.get("score_thr", 0))
