"""What the heads that pick peaks from heatmaps share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from mmengine.structures import InstanceData
from torch import Tensor

from .base import PointHead


class HeatmapHead(PointHead):
    """It takes a fixed number of peaks, so all of decoding can be one graph.

    With `test_cfg.flip`, the network also sees each image mirrored, in the second half of the
    batch.
    """

    @abstractmethod
    def decode(self, outputs: Any) -> dict[str, Tensor]:
        """The fields of the proposals, each (B, K, ...). An unused entry has a score of zero."""

    def proposals(self, outputs: dict[str, Tensor]) -> list[InstanceData]:
        """From what `decode` gives."""
        found = []
        for image, scores in enumerate(outputs["scores"]):
            kept = (scores > self.test_cfg.get("score_thr", 0)).nonzero()[:, 0]
            found.append(InstanceData(**{name: v[image][kept] for name, v in outputs.items()}))
        return found


def mean_over_stacks(losses: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    *earlier, last = losses
    return {
        name: sum((stack[name] for stack in earlier), last[name]) / len(losses) for name in last
    }
