from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import barrier, is_main_process
from mmengine.runner import Runner

from ..engine.checkpoint_format import read_checkpoint
from ..engine.checkpoints import BEST
from ..runs import Draft, Options, launch, summary, work_dirs
from ..runs.console import Report
from ..runs.data import HELD_OUT_LIST, write_held_out_list
from ..runs.preparing import prepare_training
from ..runs.resuming import find_resumption
from ..stack.distributed import unwrapped
from ..stack.process import process_state_kept
from ..stack.weights import drop_pretrained
from .loading import load_weights

PathLike = str | Path


@dataclass(frozen=True)
class Run:
    best: Path
    work_dir: Path
    metrics: dict[str, float] = field(repr=False)  # of `best` on the validation set, if any
    config: Path  # complete, as it was run
    is_standalone: bool  # whether `best` works without it, as those of our detectors do


def train(
    config: PathLike,
    *,
    data: PathLike | None = None,
    val_data: PathLike | None = None,
    images: PathLike | None = None,
    val_images: PathLike | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    size: int | None = None,
    backbone: str | None = None,
    precision: str | None = None,
    amp: bool = False,
    auto_scale_lr: bool = False,
    no_compile: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    work_dir: PathLike | None = None,
    resume: bool | PathLike = False,
    device: str | torch.device | None = None,
    launcher: str = "none",
    verbose: bool | Report = True,
) -> Run:
    """Trains a model, as the command of that name does.

    Args:
        config: A file, or the name of one that comes with the package.
        data: A data set's folder, or its annotation file. Classes, splits, the learning rate and
            the schedule follow it.
        val_data: By default found beside `data`, or held out of it.
        images, val_images: Their folders, by default found near the annotations.
        batch_size: Images a step, in each process.
        size: The long side that the network sees, in training, testing and prediction.
        backbone: The name of one of timm's.
        amp, auto_scale_lr: Mixed precision and a scaled rate for a config of MMDetection's.
        no_compile: Compiles and replays nothing.
        cfg_options: Values for dotted keys of the config. Nothing adapts them.
        work_dir: By default a new one under work_dirs/.
        resume: Goes on from this checkpoint, or if True from the work directory's last. Options
            that are not given again are those of the first run.
    """
    given = Options(
        *(data, val_data, images, val_images, epochs, batch_size, size, backbone, precision),
        *(amp, auto_scale_lr, no_compile, cfg_options or {}),
    )
    report = verbose if isinstance(verbose, Report) else Report(verbose)
    with process_state_kept():
        draft = Draft(config, given.cfg_options, device)
        if draft.cfg.pop("resume", False) and not resume:
            resume = draft.cfg.pop("load_from", None) or True
        start = Path(resume).expanduser() if isinstance(resume, str | Path) else bool(resume)
        named = work_dir or draft.cfg.get("work_dir")
        with (
            launch.running(draft, launcher),
            work_dirs.occupied(named, draft.name, start is True) as folder,
        ):
            return _train(draft, given, start, folder, report)


def _train(
    draft: Draft, options: Options, resume: bool | Path, work_dir: Path, report: Report
) -> Run:
    if resumption := find_resumption(draft, resume, work_dir):
        options = resumption.recall(draft, options)
    spec = prepare_training(draft, options)
    work_dirs.require_room(work_dir, [HELD_OUT_LIST, *summary.PICTURES])
    draft.cfg.work_dir = str(work_dir)
    start: dict[str, Any] = dict(request=asdict(options))
    if resumption:
        resumption.require_same_model(draft)
        start.update(resume=True, load_from=str(resumption.source), model=_untrained(draft))

    runner = launch.build_runner(draft, **start)
    if resumption:  # mmengine would only warn of weights that do not fit
        load_weights(unwrapped(runner.model), resumption.checkpoint, resumption.source)
        resumption.bring_best(work_dir)
        resumption.checkpoint.clear()
    saved = launch.save_config(draft, work_dir, "_as_run.py")
    write_held_out_list(spec, work_dir)
    report.introduce(draft, runner)
    with report.following(runner):
        runner.train()
    barrier()
    return Run(work_dir / BEST, work_dir, _finish(runner, work_dir, report), saved, draft.is_ours)


def _untrained(draft: Draft) -> Any:
    model = draft.cfg.to_dict()["model"]
    drop_pretrained(model)
    return model


def _finish(runner: Runner, work_dir: Path, report: Report) -> dict[str, float]:
    if not is_main_process() and not (work_dir / BEST).exists():  # it is on another machine
        return {}
    best = read_checkpoint(work_dir / BEST)
    if is_main_process():
        load_weights(unwrapped(runner.model), best, BEST)
        pictures = summary.write(runner, work_dir)
        tables = list(map(str, best["meta"].get("tables", ())))
        for table in tables:
            runner.logger.info(f"\n{table}")
        report.show_tables(tables)
        report.say(f"Pictures of the run: {', '.join(map(str, pictures))}")
    ending = f"The trained model is {work_dir / BEST}"
    runner.logger.info(ending)
    report.say(ending)
    return best["meta"].get("metrics", {})
