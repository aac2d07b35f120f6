"""What is labelled and predicted of an object: its box, its mask, its pose and its 3D box.

A task says what its labels are, how an affine map moves them, and how they are scored, written and
drawn. Other layers ask it, and never branch on its name.
"""

from .base import Task
from .records import records_of
from .registry import BOXES, CUBOIDS, KEYPOINTS, MASKS, TASKS, task_named, task_of_landmarks

__all__ = [
    "BOXES",
    "CUBOIDS",
    "KEYPOINTS",
    "MASKS",
    "TASKS",
    "Task",
    "records_of",
    "task_named",
    "task_of_landmarks",
]
