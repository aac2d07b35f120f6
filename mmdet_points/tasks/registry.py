"""The list of tasks. A new one is a module beside this, and an entry here."""

from collections.abc import Mapping

from ..errors import UserError
from .base import Task
from .boxes import Boxes
from .cuboids import Cuboids
from .keypoints import Keypoints
from .masks import Masks

BOXES, MASKS, KEYPOINTS, CUBOIDS = Boxes(), Masks(), Keypoints(), Cuboids()
TASKS: Mapping[str, Task] = {task.name: task for task in (BOXES, MASKS, KEYPOINTS, CUBOIDS)}
"""By name, in the order in which they are drawn."""
_BY_LANDMARKS = {task.landmarks: task for task in TASKS.values()}


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise UserError(f"There is no task {name!r}. Choose from {', '.join(TASKS)}.")
    return TASKS[name]


def task_of_landmarks(field: str) -> Task:
    """Points that belong to no task, such as a project's own, get the defaults."""
    return _BY_LANDMARKS.get(field) or Task()
