"""From a prepared config to a Runner."""

import copy
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from ..datasets.annotations import forget_annotations
from ..errors import UserError
from ..stack.config_text import config_text
from ..stack.devices import runner_on
from ..stack.distributed import join_processes
from ..stack.files import written_whole
from ..stack.weights import restricted_loading
from .draft import Draft

_RUNNERS_OWN_COPY = ".runner.py"


@contextmanager
def running(draft: Draft, launcher: str) -> Iterator[None]:
    draft.cfg.launcher = launcher
    join_processes(draft.cfg, draft.device)
    try:
        with runner_on(draft.device), restricted_loading():
            yield
    finally:
        forget_annotations()


def build_runner(draft: Draft, **changes: Any) -> Runner:
    """Its log goes to its file alone. `changes` are for this start, and no part of the recipe."""
    values = dict(experiment_name=draft.name) | copy.deepcopy(draft.cfg._cfg_dict) | changes
    _require_plain_keys(values)
    # The Runner writes its config under this name before we know that the run can start.
    cfg = Config(values, f"# {draft.name}", _RUNNERS_OWN_COPY, format_python_code=False)
    with redirect_stdout(io.StringIO()) as unread:
        runner = RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
    logger = runner.logger
    logger.handlers[:] = [h for h in logger.handlers if getattr(h, "stream", None) is not unread]
    if is_main_process():
        Path(runner.work_dir, _RUNNERS_OWN_COPY).unlink(missing_ok=True)
    return runner


def save_config(draft: Draft, work_dir: Path, ending: str) -> Path:
    """Without what `launcher` has set, so that it runs in any number of processes."""
    saved = dict(draft.cfg.to_dict(), launcher="none")
    if draft.get("model_wrapper_cfg.type") == "CpuDistributedDataParallel":
        del saved["model_wrapper_cfg"]
    path = work_dir / f"{draft.name.removesuffix('_as_run')}{ending}"
    is_the_input = draft.path is not None and draft.path.resolve() == path.resolve()
    if is_main_process() and not is_the_input:
        with written_whole(path) as partial:
            partial.write_text(config_text(saved), "utf-8")
    return path


def _require_plain_keys(node: Any) -> None:
    """The Runner writes its config as Python, into its log folder and its checkpoints, and does not
    escape keys. Some may have come from a checkpoint."""
    for key in node if isinstance(node, Mapping) else ():
        if isinstance(key, str) and repr(key) != f"'{key}'":
            raise UserError(f"A config cannot have the key {key!r}, which could be read as code.")
    children = node.values() if isinstance(node, Mapping) else node
    for child in children if isinstance(node, Mapping | list | tuple) else ():
        _require_plain_keys(child)
