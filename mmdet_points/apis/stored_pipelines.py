"""Finds the steps by which a checkpoint's model is meant to see an image."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import UserError
from .trusted import trusted

Steps = list[dict[str, Any]]

# How the shipped configs resized test images until checkpoints recorded their "request". Back then,
# such a step stayed as it was when a user validated at another size.
_FORMER_DEFAULTS = [
    *(
        dict(type="Resize", scale=scale, keep_ratio=True)
        for scale in ((1333, 800), (640, 480), (448, 448), (320, 256), (256, 192))
    ),
    *(dict(type="Zoom", long_side=s) for s in ((400, 640), (320, 320), (900, 900), (None, 1333))),
    *(dict(type="FitWidthWarp", size=size) for size in ((1280, 384), (640, 192))),
]


def stored_steps(described: Mapping[str, Any], source: str | Path) -> Steps:
    """The trusted steps from a decoded image to the model's input, at the size of validation,
    unless the user chose another for testing. `described` is our entry in the checkpoint."""
    config = described["config"]
    test, val = (steps_after_loading(config.get(f"{loop}_dataloader")) for loop in ("test", "val"))
    options = (config.get("command") or {}).get("cfg_options", ())
    is_chosen = "request" in described or any(
        str(option).startswith("test_dataloader.dataset.pipeline") for option in options
    )
    is_left_behind = any(step in _FORMER_DEFAULTS and step not in val for step in test)
    steps = val if val and is_left_behind and not is_chosen else test or val
    if not steps:
        raise UserError(
            f"{source} has neither a test nor a validation pipeline, so it does not tell how to "
            "prepare an image. Train with a config that has a test_dataloader."
        )
    return trusted(steps, source)


def steps_after_loading(dataloader: Mapping[str, Any] | None) -> Steps:
    """Within data set wrappers, those of the first data set."""
    dataset = (dataloader or {}).get("dataset") or {}
    while dataset and "pipeline" not in dataset:
        dataset = dataset.get("dataset") or next(iter(dataset.get("datasets", ())), {})
    steps = [dict(step) for step in dataset.get("pipeline", ()) if isinstance(step, Mapping)]
    return [s for s in steps if not str(s["type"]).removeprefix("mmdet.").startswith("Load")]
