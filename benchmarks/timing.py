"""What the benchmarks share. Every peer gets our commands' allocator setting, and its fastest
precision."""

import torch
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope

from mmdet_points.checks.bench import Bench
from mmdet_points.checks.peers import config_of_peer
from mmdet_points.stack import mmcv_ext
from mmdet_points.stack.devices import choose_device
from mmdet_points.stack.memory import keep_freed_memory

from .pages import NONE

BENCH = Bench(choose_device())
GPU, DEVICE = BENCH.is_gpu, BENCH.device.type
DTYPES = (torch.float32, torch.float16) if GPU else (torch.float32,)
milliseconds = BENCH.milliseconds


class Unavailable(Exception):
    """This installation cannot take a measurement."""


def figure(value: float | None) -> str:
    """To three digits, or all those before the point."""
    return NONE if value is None else f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def ratio(first: float | None, second: float | None) -> str:
    return f"{first / second:.1f}x" if first and second else NONE


def require_compiled_mmcv() -> None:
    if not mmcv_ext.is_compiled():
        raise Unavailable("Timing stock needs compiled mmcv: see `make install-classic`.")


def stock_config(name: str) -> Config:
    require_compiled_mmcv()
    return config_of_peer(BENCH, name)


def set_up() -> None:
    init_default_scope("mmdet")
    MMLogger.get_current_instance().setLevel("ERROR")
    torch.backends.cudnn.benchmark = True
    keep_freed_memory()
