from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..models.detectors import PointDetector
from ..ops import backend
from ..stack.distributed import unwrapped
from .buckets import ShapeBuckets
from .fast_step import Compilation, FastStep


@HOOKS.register_module()
class CompileHook(Hook):
    """Gives a `PointDetector` on a GPU its `FastStep`.

    Args:
        payback_steps: A shape is compiled if the run is expected to bring it this often again.
            None compiles nothing. Shapes that are not compiled are still replayed.
        may_split: Whether a batch that does not fit in memory is run in parts.
    """

    def __init__(self, payback_steps: int | None = 3000, may_split: bool = True) -> None:
        self.payback_steps, self.may_split = payback_steps, may_split

    def before_train(self, runner: Runner) -> None:
        detector = unwrapped(runner.model)
        if obstacle := self.obstacle(detector):
            runner.logger.info(f"Not compiling or replaying the step: {obstacle}.")
            return
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        detector.fast_step = FastStep(
            detector, self.compilation(runner, detector), scaler, self.may_split
        )

    def after_train(self, runner: Runner) -> None:
        unwrapped(runner.model).fast_step = None  # and with it, the graphs' memory

    def obstacle(self, detector: PointDetector) -> str | None:
        if detector.data_preprocessor.device.type != "cuda":
            return "it does not run on a CUDA device"
        for name in ("loss", "parse_losses"):  # the step has differentiated the plain sum by then
            if getattr(type(detector), name, None) is not getattr(PointDetector, name):
                return f"{type(detector).__name__} has its own {name} method"
        return None

    def compilation(self, runner: Runner, detector: PointDetector) -> Compilation | None:
        steps = runner.max_iters - runner.iter
        if self.payback_steps is None or steps <= self.payback_steps:
            return None
        if backend.TRITON_OBSTACLE:
            runner.logger.info(f"Not compiling the step: {backend.TRITON_OBSTACLE}.")
            return None
        return Compilation(detector, ShapeBuckets(steps, self.payback_steps))
