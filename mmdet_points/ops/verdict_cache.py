"""Keeps the outcome of each kernel's trial on disk, so that only a machine's first run pays for it.

The cache is never needed: what cannot be read or written only means another trial.
"""

import contextlib
import hashlib
import json
import os
import tempfile
from pathlib import Path

import torch

from .trials import Measurement

FOLDER_VARIABLE = "MMDET_POINTS_CACHE"
_UNUSABLE = OSError, RuntimeError, TypeError, ValueError  # RuntimeError: there is no home folder


def load(kernel: str, device: torch.device, dtype: torch.dtype) -> Measurement | None:
    with contextlib.suppress(*_UNUSABLE):
        stored = Measurement(**json.loads(_path(kernel, device, dtype).read_text()))
        return Measurement(*map(float, stored))
    return None


def save(kernel: str, device: torch.device, dtype: torch.dtype, measured: Measurement) -> None:
    with contextlib.suppress(*_UNUSABLE):
        path = _path(kernel, device, dtype)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Several processes may write at once. A rename lets none of them read half a file.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_text(json.dumps(measured._asdict()))
            draft.replace(path)


def _path(kernel: str, device: torch.device, dtype: torch.dtype) -> Path:
    digest = hashlib.sha256(repr(_circumstances(device)).encode()).hexdigest()[:16]
    return _folder() / "kernels" / f"{kernel}-{str(dtype).removeprefix('torch.')}-{digest}.json"


def _folder() -> Path:
    if chosen := os.environ.get(FOLDER_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mmdet_points")


def _circumstances(device: torch.device) -> list[object]:
    """All that a verdict depends on. Our source holds both sides of a trial, and its inputs."""
    import triton

    card: object = device.type
    if device.type == "cuda":
        card = torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
    source = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return [card, str(torch.__version__), triton.__version__, source]
