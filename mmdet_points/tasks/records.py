"""Detections as plain data."""

from collections.abc import Sequence
from typing import Any

from mmengine.structures import InstanceData

from ..geometry.landmarks import Skeleton
from .registry import TASKS

_INTERNAL = ("labels", "scores", "origins", "centers")


def records_of(
    detections: InstanceData, classes: Sequence[str], skeleton: Skeleton | None
) -> list[dict[str, Any]]:
    """Each has its `class`, `label`, `score` and shapes. Only a jointed class has joints."""
    fields = {name: v.double().numpy().round(4).tolist() for name, v in detections.items()}
    keys = {field: key for task in TASKS.values() for field, key in task.written_as.items()}
    joints = [task.field for task in TASKS.values() if task.has_skeleton]
    records = []
    for index, label in enumerate(detections.labels.tolist()):
        is_jointed = skeleton and classes[label] in skeleton["classes"]
        left_out = _INTERNAL if is_jointed else (*_INTERNAL, *joints)
        record = {"class": classes[label], "label": label, "score": fields["scores"][index]}
        shapes = {
            keys.get(name, name): v[index] for name, v in fields.items() if name not in left_out
        }
        records.append(record | shapes)
    return records
