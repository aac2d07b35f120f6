from pathlib import Path

from ..datasets.synthetic import write_dataset
from ..datasets.synthetic_3d import write_scenes
from ..errors import UserError


def make_data(
    folder: str | Path, train: int = 600, val: int = 60, seed: int = 0, in_3d: bool = False
) -> None:
    """Draws `train` and `val` labelled images: shapes in COCO's format, or streets in KITTI's."""
    for name, value, least in (("train", train, 1), ("val", val, 1), ("seed", seed, 0)):
        if value < least:
            raise UserError(f"`{name}` is a whole number from {least}, not {value}.")
    (write_scenes if in_3d else write_dataset)(Path(folder).expanduser(), train, val, seed)
