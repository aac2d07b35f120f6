import math
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from ..stack.weights import without_log_history
from .checkpoint_format import KEY, describe, plain, read_checkpoint

BEST = "best.pth"


@HOOKS.register_module()
class PointCheckpointHook(Hook):
    """Works beside the stock `CheckpointHook`: keeps `best.pth`, and gives checkpoints our format.

    The best weights are those with the highest mean of the tasks' mAP, or else of the first metric
    that the evaluator reports; without validation, the last ones.
    """

    priority = "LOWEST"

    def before_train(self, runner: Runner) -> None:
        # Checkpoints are written before their epoch is validated, so only best.pth knows the score.
        best = Path(runner.work_dir, BEST)
        meta = read_checkpoint(best)["meta"] if runner.iter and best.exists() else {}
        self.best_score = meta.get("score", -math.inf)
        self.validated_at: int | None = None

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        if not metrics or not hasattr(self, "best_score"):  # the latter outside training
            return
        self.validated_at = runner.iter
        names = [name for name in metrics if name.endswith("_mAP")] or list(metrics)[:1]
        score = sum(metrics[name] for name in names) / len(names)
        if score >= self.best_score:
            self.best_score = score
            self._write_best(runner, score=float(score))
            runner.logger.info(
                f"{BEST} now holds the weights with {score:.4f}, of {', '.join(names)}."
            )

    def after_train(self, runner: Runner) -> None:
        if runner.val_loop is not None and self.validated_at != runner.iter:
            runner.val_loop.run()  # the run was interrupted between its last step and this
        if self.validated_at is None:
            self._write_best(runner)

    def _write_best(self, runner: Runner, **meta: float) -> None:
        if is_main_process():
            partial = Path(runner.work_dir, f"{BEST}.partial")
            runner.save_checkpoint(
                runner.work_dir,
                partial.name,
                save_optimizer=False,
                save_param_scheduler=False,
                meta=dict(meta, epoch=runner.epoch, iter=runner.iter),
            )
            partial.replace(partial.with_name(BEST))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = describe(runner.cfg.to_dict(), checkpoint["meta"].get("dataset_meta", {}))
        checkpoint["meta"] = plain(checkpoint["meta"])
        checkpoint["message_hub"] = plain(without_log_history(checkpoint["message_hub"]))

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """A run resumed at another batch size has done the same epochs, in other steps."""
        if runner.cfg.get("resume") and isinstance(runner.train_loop, EpochBasedTrainLoop):
            steps = checkpoint["meta"]["epoch"] * len(runner.train_dataloader)
            checkpoint["meta"]["iter"] = steps
            for state in checkpoint.get("param_schedulers", ()):
                if not state.get("by_epoch"):
                    state["_global_step"] = steps
