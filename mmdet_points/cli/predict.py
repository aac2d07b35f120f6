from argparse import Namespace
from pathlib import Path

from rich.console import Console
from rich.progress import track

from ..apis import Inferencer
from ..apis.inputs import expand, frame_count
from ..apis.outputs import with_pictures, write_json
from ..errors import UserError
from ..stack.devices import choose_device
from ..stack.files import absolute
from ..stack.memory import keep_freed_memory
from ..visualization.paths import is_signed, picture_paths
from . import work_dirs


def run(arguments: Namespace) -> None:
    device = choose_device(arguments.device)
    if device.type == "cpu":
        keep_freed_memory()
    inferencer = Inferencer(
        arguments.checkpoint,
        device,
        arguments.batch_size,
        arguments.min_score,
        arguments.precision,
        heatmaps=arguments.heatmaps and arguments.pictures,
    )
    out_dir = absolute(arguments.out_dir or work_dirs.new_work_dir("predict"))
    named = dict.fromkeys(Path(str(source)) for source in expand(arguments.inputs))
    # The output folder may lie within an input's, and hold the pictures of an earlier run.
    sources = [s for s in named if not (s.is_relative_to(out_dir) and is_signed(s))] or list(named)
    targets = (
        picture_paths({s for s in sources if s.is_file()}, out_dir) if arguments.pictures else {}
    )
    predictions = with_pictures(inferencer.stream(sources, arguments.calib), targets)
    total = sum(map(frame_count, sources))
    shown = track(predictions, "Predicting", total, console=Console(stderr=True), disable=total < 2)
    done, failed = write_json(shown, inferencer.meta, out_dir / "predictions.json")
    print(f"The predictions for {done} images are in {out_dir}")
    if failed:
        raise UserError(f"{failed} of the inputs could not be read; predictions.json names them.")
