import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import BaseLoop, EpochBasedTrainLoop, Runner

from ..errors import UserError
from ..stack.files import written_whole
from ..stack.weights import without_log_history
from .checkpoint_format import KEY, describe, plain, read_checkpoint
from .fine_tuning import keep_what_fits
from .sharing import make_shareable

BEST = "best.pth"


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """Stock's, but a checkpoint appears whole or not at all, and only then do older ones go."""

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict[str, Any]) -> None:
        outdated = set()
        if self.max_keep_ckpts > 0 and step not in self.keep_ckpt_ids:
            before = set(self.keep_ckpt_ids)
            self.keep_ckpt_ids.append(step)  # which pushes the oldest out
            outdated = before - set(self.keep_ckpt_ids)
            runner.message_hub.update_info("keep_ckpt_ids", list(self.keep_ckpt_ids))
        self.last_ckpt = str(Path(self.out_dir, self.filename_tmpl.format(step)))
        runner.message_hub.update_info("last_ckpt", self.last_ckpt)
        if not is_main_process():
            return
        with written_whole(Path(self.last_ckpt)) as partial:
            parts = dict(
                save_optimizer=self.save_optimizer, save_param_scheduler=self.save_param_scheduler
            )
            runner.save_checkpoint(
                self.out_dir, partial.name, meta=meta, by_epoch=self.by_epoch, **parts
            )
        with written_whole(Path(runner.work_dir, "last_checkpoint")) as partial:
            partial.write_text(self.last_ckpt)
        for old in outdated:
            Path(self.out_dir, self.filename_tmpl.format(old)).unlink(missing_ok=True)


@HOOKS.register_module()
class PointCheckpointHook(Hook):
    """Works beside the `CheckpointHook`: keeps `best.pth`, and gives checkpoints our format.

    The best weights are those with the highest mean of the tasks' mAP, or else of the first metric
    that the evaluator reports; without validation, the last ones.
    """

    priority = "LOWEST"

    def before_train(self, runner: Runner) -> None:
        # Checkpoints are written before their epoch is validated, so only best.pth knows the score.
        best = Path(runner.work_dir, BEST)
        meta = read_checkpoint(best)["meta"] if runner.iter and best.exists() else {}
        self.best_score, self.scored_on = meta.get("score", -math.inf), _validation_digest(runner)
        self.validated_at: int | None = None
        if meta.get("scored_on", self.scored_on) != self.scored_on:
            self.best_score = -math.inf
            runner.logger.warning(
                f"{BEST} was scored on other images, labels or sizes than this run validates on, "
                "so the best score starts afresh."
            )

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        if not metrics or not hasattr(self, "best_score"):  # the latter outside training
            return
        self.validated_at, scores = runner.iter, headline_scores(metrics)
        score = float(sum(scores.values()) / len(scores))
        if score >= self.best_score:
            self.best_score, tables = score, tables_of(runner.val_evaluator)
            self._write_best(
                runner, score=score, scored_on=self.scored_on, metrics=metrics, tables=tables
            )
            runner.logger.info(
                f"{BEST} now holds the weights with {score:.4f}, of {', '.join(scores)}."
            )

    def after_train(self, runner: Runner) -> None:
        if runner.val_loop is not None and self.validated_at != runner.iter:
            runner.val_loop.run()  # the run was interrupted between its last step and this
        if self.validated_at is None:
            self._write_best(runner)

    def _write_best(self, runner: Runner, **meta: Any) -> None:
        if is_main_process():
            meta = dict(meta, epoch=runner.epoch, iter=runner.iter, is_best=True)
            with written_whole(Path(runner.work_dir, BEST)) as partial:
                runner.save_checkpoint(
                    runner.work_dir,
                    partial.name,
                    save_optimizer=False,
                    save_param_scheduler=False,
                    meta=meta,
                )

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if spoilt := [
            n for n, values in checkpoint["state_dict"].items() if not values.isfinite().all()
        ]:
            raise UserError(
                f"{spoilt[0]} is no longer finite, so no checkpoint is written. Lower the rate."
            )
        size = _image_size(runner.train_dataloader.dataset)
        known = dict(checkpoint["meta"].get("dataset_meta", {}), image_size=size)
        checkpoint[KEY] = describe(runner.cfg.to_dict(), known)
        checkpoint["meta"] = plain(checkpoint["meta"])
        checkpoint["message_hub"] = plain(without_log_history(checkpoint["message_hub"]))
        if checkpoint["meta"].pop("is_best", False):
            make_shareable(checkpoint)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """A run resumed at another batch size has done the same epochs, in other steps."""
        if not isinstance(runner._train_loop, BaseLoop):  # it is only testing
            return
        if not runner.cfg.get("resume"):
            keep_what_fits(runner, checkpoint)
            return
        # Stock's hook deletes the files that these name.
        info, work_dir = checkpoint["message_hub"]["runtime_info"], Path(runner.work_dir).resolve()
        info["keep_ckpt_ids"] = [
            step for step in info.get("keep_ckpt_ids", ()) if type(step) is int
        ]
        for key in [key for key in info if key.startswith("best_ckpt")]:
            if Path(str(info[key])).resolve().parent != work_dir:
                del info[key]
        if isinstance(runner.train_loop, EpochBasedTrainLoop):
            steps = checkpoint["meta"]["epoch"] * len(runner.train_dataloader)
            checkpoint["meta"]["iter"] = steps
            for state in checkpoint.get("param_schedulers", ()):
                if not state.get("by_epoch"):
                    state["_global_step"] = steps


def headline_scores(metrics: Mapping[str, float]) -> dict[str, float]:
    """The tasks' mAP, or else the first metric."""
    names = [name for name in metrics if name.endswith("_mAP")] or list(metrics)[:1]
    return {name: metrics[name] for name in names}


def tables_of(evaluator: Any) -> list[str]:
    """Those of the classes, from its last scoring."""
    metrics = getattr(evaluator, "metrics", ())
    return [table for metric in metrics for table in getattr(metric, "tables", ())]


def _validation_digest(runner: Runner) -> str | None:
    """Of what decides a score besides the weights. It stays the same when the data moves."""
    dataset = runner.val_loop and runner.val_dataloader.dataset
    if not hasattr(dataset, "get_data_info"):
        return None
    pipeline = plain(runner.cfg.val_dataloader.dataset.get("pipeline"))
    digest, ids = hashlib.sha256(json.dumps(pipeline, sort_keys=True).encode()), set()
    for record in map(dataset.get_data_info, range(len(dataset))):
        objects = [(o.get("bbox"), o.get("bbox_label")) for o in record.get("instances", ())]
        digest.update(repr((Path(record.get("img_path", "")).name, objects)).encode())
        ids.add(record.get("img_id"))
    # Only the metrics read masks and poses. A mask's area stands for the mask.
    for metric in getattr(runner.val_evaluator, "metrics", ()):
        for labels in getattr(metric, "files", {}).values():
            for index, image in enumerate(labels.image_indices.tolist()):
                if labels.images[image].id in ids:
                    digest.update(labels.areas[index].tobytes())
                    digest.update(bytes(labels.keypoints.get(index, b"")))
    return digest.hexdigest()[:16]


def _image_size(dataset: Any) -> tuple[int, int] | None:
    """Within mmengine's wrappers, that of the first data set."""
    inner = getattr(dataset, "datasets", None) or [getattr(dataset, "dataset", None)]
    return getattr(dataset, "image_size", None) if inner[0] is None else _image_size(inner[0])
