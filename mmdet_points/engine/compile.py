from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..models.detectors import PointDetector
from ..stack.distributed import unwrapped
from .buckets import ShapeBuckets
from .fast_step import COMPILER_OBSTACLE, Compilation, FastStep

_MAY_WEIGH_THE_LOSSES = ("train_step", "_run_forward", "forward", "loss", "parse_losses")


@HOOKS.register_module()
class CompileHook(Hook):
    """Gives a `PointDetector` on a GPU its `FastStep`.

    Args:
        payback_steps: A shape is compiled if the run is expected to bring it this often again.
            Other shapes are still replayed.
        plain: Compiles, replays and folds nothing in this run.
        may_split: Whether a batch that does not fit in memory is run in parts.
    """

    def __init__(
        self, payback_steps: int = 3000, plain: bool = False, may_split: bool = True
    ) -> None:
        self.payback_steps, self.plain, self.may_split = payback_steps, plain, may_split

    def before_train(self, runner: Runner) -> None:
        detector = unwrapped(runner.model)
        if self.plain:
            detector.cuda_graphs = False
        if obstacle := self.obstacle(detector):
            runner.logger.info(f"Not compiling or replaying the step: {obstacle}.")
            return
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        detector.fast_step = FastStep(
            detector, self.compilation(runner, detector), scaler, self.may_split
        )

    def after_train(self, runner: Runner) -> None:
        detector = unwrapped(runner.model)
        if isinstance(step := getattr(detector, "fast_step", None), FastStep):
            step.graphs.clear()
            detector.fast_step = None

    def obstacle(self, detector: PointDetector) -> str | None:
        if detector.data_preprocessor.device.type != "cuda":
            return "it does not run on a CUDA device"
        if detector._forward_hooks:
            return "a hook may change its losses"
        for name in _MAY_WEIGH_THE_LOSSES:
            if getattr(type(detector), name, None) is not getattr(PointDetector, name):
                return f"{type(detector).__name__} has its own {name} method"
        return None

    def compilation(self, runner: Runner, detector: PointDetector) -> Compilation | None:
        steps = runner.max_iters - runner.iter
        if self.plain or steps <= self.payback_steps:
            return None
        if COMPILER_OBSTACLE:
            runner.logger.info(f"Not compiling the step: {COMPILER_OBSTACLE}.")
            return None
        return Compilation(detector, ShapeBuckets(steps, self.payback_steps))
