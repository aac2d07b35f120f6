from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.runner import Runner
from torch import Tensor

from ..errors import UserError


@HOOKS.register_module()
class DeferredRuntimeInfoHook(RuntimeInfoHook):
    """Leaves the losses on the device until they are printed; stock's fetches them every step."""

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        intervals = [hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)]
        self.interval = min(intervals, default=50)
        self.waiting: list[Tensor] = []

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        # Stacking also copies them out of a CUDA graph's memory, which the next step reuses.
        self.waiting.append(torch.stack([loss.detach() for loss in outputs.values()]))
        is_last = self.end_of_epoch(runner.train_dataloader, batch_idx)
        if not (is_last or self.every_n_inner_iters(batch_idx, self.interval)):
            return
        steps, self.waiting = torch.stack(self.waiting).cpu(), []
        if not steps.isfinite().all():
            raise UserError(
                f"The loss is no longer finite by step {runner.iter + 1}. Lower the learning rate "
                "with --cfg-options optim_wrapper.optimizer.lr=RATE."
            )
        for losses in steps.tolist():
            named = dict(zip(outputs, losses, strict=True))
            super().after_train_iter(runner, batch_idx, data_batch, named)
