import math
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.runner import Runner
from torch import Tensor

from ..errors import UserError

MAX_SKIPPED_STEPS = 25  # in a row. In fp16, finding the loss scale takes a few


@HOOKS.register_module()
class DeferredRuntimeInfoHook(RuntimeInfoHook):
    """Leaves the losses on the device until they are printed; stock's fetches them every step.

    It then names the images of each step that was not finite, and stops a run that has many.
    """

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        intervals = [hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)]
        self.interval = min(intervals, default=50)
        self.waiting: list[tuple[Tensor, list[str]]] = []
        self.skipped_in_a_row = 0

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        # Stacking also copies them out of a CUDA graph's memory, which the next step reuses.
        losses = [loss.detach() for loss in outputs.values()]
        has_skipped = getattr(runner.optim_wrapper, "has_skipped", losses[0].new_zeros(()))
        images = [str(sample.get("img_path")) for sample in data_batch["data_samples"]]
        self.waiting.append((torch.stack([has_skipped, *losses]), images))
        is_last = self.end_of_epoch(runner.train_dataloader, batch_idx)
        if not (is_last or self.every_n_inner_iters(batch_idx, self.interval)):
            return
        waiting, self.waiting = self.waiting, []
        steps = torch.stack([values for values, _ in waiting]).tolist()
        for (skipped, *values), (_, images) in zip(steps, waiting, strict=True):
            is_finite = all(map(math.isfinite, values))
            self.skipped_in_a_row = self.skipped_in_a_row + 1 if skipped else 0
            self._check(runner, is_finite, bool(skipped), ", ".join(images))
            if is_finite:
                named = dict(zip(outputs, values, strict=True))
                super().after_train_iter(runner, batch_idx, data_batch, named)

    def _check(self, runner: Runner, is_finite: bool, was_skipped: bool, images: str) -> None:
        is_unguarded = not (is_finite or hasattr(runner.optim_wrapper, "has_skipped"))
        if is_unguarded or self.skipped_in_a_row >= min(MAX_SKIPPED_STEPS, runner.max_iters):
            raise UserError(
                f"The loss or its gradient is no longer finite by step {runner.iter + 1}, last on "
                f"{images}. Check their labels, or lower the learning rate with `cfg_options` "
                "optim_wrapper.optimizer.lr=RATE."
            )
        if not is_finite:
            outcome = "The step was skipped" if was_skipped else "Its gradient was"
            runner.logger.warning(f"The loss on {images} is not finite. {outcome}.")
