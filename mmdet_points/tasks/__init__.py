"""What a model can be taught of an object: its box, its mask, its pose and its 3D box."""

from collections.abc import Mapping
from typing import NamedTuple


class Task(NamedTuple):
    name: str
    landmarks: str | None
    has_skeleton: bool = False


TASKS: Mapping[str, Task] = {
    task.name: task
    for task in (
        Task("bbox", "extremes"),
        Task("segm", "contours"),
        Task("keypoints", "keypoints", has_skeleton=True),
        Task("cuboids", None),
    )
}
