import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from mmdet.evaluation import DumpDetResults
from mmengine.dist import is_main_process

from ..apis import load_weights
from ..engine.checkpoint_format import KEY, classes_of, read_checkpoint
from ..errors import UserError
from ..stack.devices import runner_on
from ..stack.distributed import unwrapped
from ..stack.weights import drop_pretrained
from . import adapt_data, adapt_loaders, adapt_metrics, adapt_tasks, running, sources, work_dirs
from .settings import Settings


def run(arguments: Namespace) -> None:
    source = arguments.checkpoint or arguments.checkpoint_option
    if source is None:
        raise UserError("Name the checkpoint to test: --checkpoint FILE.")
    settings = running.start(arguments)
    checkpoint = read_checkpoint(source)
    configure(settings, arguments, checkpoint)
    named = arguments.work_dir or settings.cfg.get("work_dir")
    work_dir = Path(named or work_dirs.new_work_dir(f"{settings.name}_test"))
    settings.cfg.work_dir = str(work_dir)

    with runner_on(settings.device):
        runner = running.build_runner(settings)
        load_weights(unwrapped(runner.model), checkpoint, source)
        if arguments.out and arguments.out.endswith(adapt_metrics.PICKLES):
            runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=arguments.out))
        metrics = runner.test()
    if is_main_process():
        report = work_dir / "metrics.json"
        report.write_text(json.dumps(metrics, indent=2, default=float) + "\n")
        runner.logger.info(f"The scores are in {report}")


def configure(settings: Settings, arguments: Namespace, checkpoint: dict[str, Any]) -> None:
    cfg = settings.cfg
    cfg.update(load_from=None, resume=False)
    drop_pretrained(cfg.model)
    trained = checkpoint.get(KEY, {}).get("config", {})
    adapt_tasks.fit_to_checkpoint(settings, trained)
    if settings.is_ours and trained.get("model", {}).get("type") == "PointDetector":
        for name in ("mean", "std", "bgr_to_rgb", "pad_with_mean"):  # a converted one has its own
            if (value := trained["model"]["data_preprocessor"].get(name)) is not None:
                settings.adapt(f"model.data_preprocessor.{name}", value, "the checkpoint's")
    if settings.is_ours and arguments.no_compile:
        settings.adapt("model.cuda_graphs", False)
    if arguments.data:
        sources.use_for_testing(settings, arguments, trained.get("held_out"))
    elif arguments.split or arguments.images:
        raise UserError("--split and --images need --data.")
    adapt_tasks.share_skeleton(settings, ["test"])
    sources.fit_bit_depth(settings, ["test"], trained.get("bit_depth"))
    adapt_data.fit_limits(settings, ["test"], trained.get("model", {}).get("test_cfg") or {})
    annotations = adapt_data.annotations_of(settings, "test")
    if annotations is not None and (arguments.data or settings.is_ours):
        named = classes_of(checkpoint) or adapt_data.configured_classes(settings, "test")
        classes = list(named or adapt_data.classes_in(settings, annotations))
        adapt_data.use_classes(settings, classes, ["test"])
        adapt_data.score_against_own_file(settings, "test")
    # mmdet's tools expect a pickle in the data set's order.
    if not (arguments.tta or str(arguments.out).endswith(adapt_metrics.PICKLES)):
        adapt_loaders.batch_for_scoring(settings, "test")
    if arguments.batch_size:
        settings.adapt("test_dataloader.batch_size", arguments.batch_size, "--batch-size")
    adapt_metrics.choose(settings, arguments.eval, arguments.out)
    if arguments.show_dir:
        settings.add_hook("DrawPredictionsHook", out_dir=arguments.show_dir)
    running.use_precision(settings, arguments, "test")
    adapt_loaders.fit_loaders(settings, ["test"])
    if arguments.tta:
        key = adapt_data.dataset_key(settings, "test") or "test_dataloader.dataset"
        if "tta_model" not in cfg or "tta_pipeline" not in cfg:
            raise UserError("--tta needs a config with tta_model and tta_pipeline.")
        settings.get(key).pipeline = cfg.tta_pipeline
        cfg.model = dict(cfg.tta_model, module=cfg.model)
