import math
from collections.abc import Sequence
from typing import Any

from mmdet.registry import PARAM_SCHEDULERS
from mmengine.optim import _ParamScheduler


@PARAM_SCHEDULERS.register_module()
class WarmupDecayLR(_ParamScheduler):
    """A linear warm-up, and a decay that is stated in fractions of the run, whatever its length.

    The rate is a function of the step alone, so a run may be resumed with another length.

    Args:
        end: The number of steps in the run. The Runner fills it in.
        warmup_start: The first step's rate, as a share of the full one.
        drops: The fractions of the run after which the rate is multiplied by `gamma`.
            None is a cosine decay to zero instead.
    """

    def __init__(
        self,
        optimizer: Any,
        end: int,
        warmup_steps: int = 0,
        warmup_start: float = 0.001,
        drops: Sequence[float] | None = None,
        gamma: float = 0.1,
        by_epoch: bool = False,
    ) -> None:
        if by_epoch:
            raise ValueError("WarmupDecayLR counts steps: set by_epoch=False")
        self.warmup_steps, self.warmup_start = warmup_steps, warmup_start
        self.drops, self.gamma = drops, gamma
        super().__init__(optimizer, "lr", end=end, by_epoch=False)

    def factor(self, step: int) -> float:
        warmed = min(step / self.warmup_steps, 1) if self.warmup_steps else 1
        if self.drops is None:
            decay = (1 + math.cos(math.pi * step / self.end)) / 2
        else:
            decay = self.gamma ** sum(step >= round(drop * self.end) for drop in self.drops)
        return (self.warmup_start + (1 - self.warmup_start) * warmed) * decay

    def _get_value(self) -> list[float]:
        return [rate * self.factor(self._global_step) for rate in self.base_values]

    def state_dict(self) -> dict[str, Any]:
        return {"_global_step": self._global_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._global_step: int = state["_global_step"]
        for group, rate in zip(self.optimizer.param_groups, self._get_value(), strict=True):
            group["lr"] = rate
