"""Reads weight files without running code from them, on every supported PyTorch.

`torch.load(weights_only=True)` refuses mmengine's checkpoints, which hold its log buffers, and
takes no allow-list before PyTorch 2.4. So the list is applied here, through `pickle_module`.
"""

import logging
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch
from urllib.parse import urlparse

import huggingface_hub
import mmengine.runner.checkpoint
import safetensors.torch
import torch
from mmengine.logging import print_log
from mmengine.runner import CheckpointLoader

from ..errors import UserError

_NUMPY_CORE = {"_reconstruct", "scalar"}
_ALLOWED = {
    "__builtin__": {"set"},
    "_codecs": {"encode"},
    "collections": {"Counter", "OrderedDict"},
    "mmengine.config.config": {"ConfigDict"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": _NUMPY_CORE,
    "numpy.core.multiarray": _NUMPY_CORE,
    "torch": {"Size"},
    "torch._utils": {"_rebuild_parameter", "_rebuild_tensor", "_rebuild_tensor_v2"},
}


class _Discarded:
    """Takes the place of mmengine's log buffers, which pickle their methods through `getattr`."""

    def __init__(self, *args: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "mmengine.logging.history_buffer" or name == "getattr":
            return _Discarded
        if name in _ALLOWED.get(module, ()):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it holds {module}.{name}, and only plain data is loaded")


_RESTRICTED_PICKLE = SimpleNamespace(
    __name__=__name__,
    Unpickler=_Unpickler,
    load=lambda file, **options: _Unpickler(file, **options).load(),
)


def read_weights(filename: str | Path) -> dict[str, Any]:
    """Reads a checkpoint or a state dict from a .pth or .safetensors file, or its URL."""
    if str(filename).startswith(("http://", "https://")):
        return _downloaded(str(filename))
    path = Path(filename).expanduser()
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}.")
    try:
        content = _read(path)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f"{path} cannot be read as a checkpoint: {error}") from error
    content.get("meta", {}).pop("config", None)  # Runner.resume would execute it
    if "message_hub" in content:
        content["message_hub"] = without_log_history(content["message_hub"])
    return content


def _read(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise ValueError("it is a TorchScript program")  # which torch.load would run
    content = torch.load(path, "cpu", _RESTRICTED_PICKLE, weights_only=False)
    if not isinstance(content, dict):
        raise ValueError(f"it holds a {type(content).__name__}")
    return content


def without_log_history(message_hub: dict[str, Any]) -> dict[str, Any]:
    """A message hub's state as plain data. The history only smooths the printed losses."""
    info = dict(message_hub["runtime_info"])
    return dict(log_scalars={}, runtime_info=info, resumed_keys=dict.fromkeys(info, True))


def drop_pretrained(node: Any) -> None:
    """Where a checkpoint supplies every weight, ImageNet's need no download."""
    if isinstance(node, dict):
        if isinstance(node.get("init_cfg"), dict) and node["init_cfg"].get("type") == "Pretrained":
            node["init_cfg"] = None
        for child in node.values():
            drop_pretrained(child)


def load_from_plain_data(filename: str, map_location: Any = None) -> dict[str, Any]:
    """mmengine logs this name. The weights come to the host, or a GPU would hold them twice."""
    return read_weights(filename)


@contextmanager
def restricted_loading() -> Iterator[None]:
    """Makes mmengine read every file with `read_weights`, also behind torchvision:// and such."""
    with (
        patch.dict(CheckpointLoader._schemes, {"": load_from_plain_data}),
        patch.object(mmengine.runner.checkpoint, "load_url", _downloaded),
        patch.object(mmengine.runner.checkpoint, "print_log", _logged),
    ):
        yield


def _logged(message: str, logger: Any = None, level: int = logging.INFO) -> None:
    """Given no logger, mmengine would print."""
    print_log(message, logger or "current", level)


def _downloaded(url: str, *_: Any, **__: Any) -> dict[str, Any]:
    """From the cache that PyTorch keeps."""
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path))
        except OSError as error:
            raise UserError(f"Could not download {url}: {error}.") from error
    return read_weights(path)


@CheckpointLoader.register_scheme("hf://")
def load_from_huggingface(filename: str, map_location: Any = None) -> dict[str, Any]:
    """`hf://timm/resnet50.tv_in1k`: a backbone's weights from the hub, less its classifier."""
    repository = filename.removeprefix("hf://")
    try:
        path = huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        raise UserError(
            f"Could not download {repository} from huggingface.co ({type(error).__name__}). To use "
            "a local file, pass `cfg_options` model.backbone.init_cfg.checkpoint=FILE."
        ) from error
    weights = safetensors.torch.load_file(path)
    return {name: tensor for name, tensor in weights.items() if not name.startswith("fc.")}
