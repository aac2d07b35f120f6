import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process

from ..engine.checkpoint_format import read_checkpoint
from ..engine.checkpoints import tables_of
from ..errors import UserError
from ..runs import Draft, Options, launch, loaders, metrics, work_dirs
from ..runs.console import Report
from ..runs.preparing import prepare_testing
from ..stack.distributed import unwrapped
from ..stack.files import written_whole
from ..stack.process import process_state_kept
from .loading import import_modules, load_weights, require_resizable
from .stored_configs import follow_validation, stored_config
from .training import PathLike

SCORES = "metrics.json"


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    work_dir: Path


def evaluate(
    checkpoint: PathLike,
    config: PathLike | None = None,
    *,
    data: PathLike | None = None,
    images: PathLike | None = None,
    split: str | None = None,
    eval: str | Sequence[str] | None = None,
    tta: bool = False,
    out: PathLike | None = None,
    show_dir: PathLike | None = None,
    batch_size: int | None = None,
    size: int | None = None,
    precision: str | None = None,
    amp: bool = False,
    no_compile: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    imports: Sequence[str] = (),
    work_dir: PathLike | None = None,
    device: str | torch.device | None = None,
    launcher: str = "none",
    verbose: bool | Report = True,
) -> Evaluation:
    """Scores a checkpoint, as the command `test` does. `train` describes the keywords of both.

    Args:
        config: By default the checkpoint's own.
        data: By default the config's, or without a config that on which the run validated.
        split: The split of `data` to read, or "all"; by default "val".
        eval: Any of bbox, segm, keypoints, kitti and fd; by default all but fd.
        tta: Flip and multi-scale testing.
        out: For COCO's results (.json), MMDetection's (.pkl) or KITTI's (a folder).
        show_dir: For pictures of the predictions.
        imports: Modules that register parts of the model.
    """
    options = Options(
        data=data,
        images=images,
        batch_size=batch_size,
        size=size,
        precision=precision,
        amp=amp,
        no_compile=no_compile,
        cfg_options=cfg_options or {},
    )
    report = verbose if isinstance(verbose, Report) else Report(verbose)
    with process_state_kept():
        import_modules(imports)
        content = read_checkpoint(checkpoint)
        stored = None if config else stored_config(content, checkpoint, with_data=data is None)
        draft = Draft(stored or config or "", options.cfg_options, device)
        with launch.running(draft, launcher):
            if config:
                follow_validation(draft, content, checkpoint)
            spec = prepare_testing(draft, options, content, split)
            metrics.choose(
                draft, [eval] if isinstance(eval, str) else eval, str(out) if out else None
            )
            if not (tta or batch_size or metrics.is_pickle(out)):  # a pickle keeps the set's order
                loaders.batch_for_scoring(draft, "test")
            loaders.fit_loaders(draft, spec, ["test"])
            if show_dir:
                draft.hook("DrawPredictionsHook").out_dir = str(show_dir)
            if tta:
                _use_views(draft)
            named = work_dir or draft.cfg.get("work_dir")
            folder = Path(named or work_dirs.new_work_dir(f"{draft.name}_test")).expanduser()
            return Evaluation(_test(draft, content, checkpoint, size, folder, report), folder)


def _use_views(draft: Draft) -> None:
    cfg = draft.cfg
    if not (cfg.get("tta_model") and cfg.get("tta_pipeline")):
        raise UserError("`tta` needs a config with tta_model and tta_pipeline.")
    draft.get(draft.dataset_keys("test")[0]).pipeline = cfg.tta_pipeline
    cfg.model = dict(cfg.tta_model, module=cfg.model)


def _test(
    draft: Draft,
    content: Mapping[str, Any],
    source: PathLike,
    size: int | None,
    work_dir: Path,
    report: Report,
) -> dict[str, float]:
    work_dirs.require_room(work_dir, [SCORES])
    draft.cfg.update(work_dir=str(work_dir), load_from=str(source), resume=False)
    runner = launch.build_runner(draft, load_from=None)  # it would only warn of missing weights
    require_resizable(unwrapped(runner.model), size)
    load_weights(unwrapped(runner.model), content, source)
    launch.save_config(draft, work_dir, "_as_tested.py")
    report.introduce(draft, runner)
    with report.following(runner):
        found = runner.test()
    scores = json.loads(json.dumps(found, default=float))
    if is_main_process():
        with written_whole(work_dir / SCORES) as partial:
            partial.write_text(json.dumps(scores, indent=2) + "\n")
    listed = (f"{name}: {value:.4g}" for name, value in scores.items() if isinstance(value, float))
    for table in tables_of(runner.test_evaluator) or listed:
        report.say(table)
    report.say(f"The scores are in {work_dir / SCORES}")
    return scores
