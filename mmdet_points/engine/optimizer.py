"""An optimiser step that never makes the host wait for the device."""

from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from torch import Tensor, nn

from ..stack.distributed import unwrapped
from ..stack.torch_features import grad_scaler, has_fused_step


@OPTIM_WRAPPERS.register_module()
class FastOptimWrapper(OptimWrapper):
    """Scales the loss for fp16, clips gradients, and skips a step whose gradients are not finite,
    all without reading a value on the host.

    It does not autocast: the detector does, in training and testing alike.
    """

    def __init__(self, loss_scaling: bool = False, **wrapper: Any) -> None:
        super().__init__(**wrapper)
        self.weights = [p for group in self.optimizer.param_groups for p in group["params"]]
        self.loss_scaler = grad_scaler(self.weights[0].device, enabled=loss_scaling)
        self.has_skipped = self.weights[0].new_zeros(())
        self.statistics: list[Tensor] = []
        # Fused SGD leaves its momentum uninitialised if the first step is skipped.
        if isinstance(self.optimizer, torch.optim.SGD) and self.optimizer.defaults.get("fused"):
            for weight in self.weights:
                self.optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)

    def initialize_count_status(self, model: nn.Module, init_counts: int, max_counts: int) -> None:
        """The Runner calls this once the weights are loaded."""
        super().initialize_count_status(model, init_counts, max_counts)
        learning = [layer for layer in model.train().modules() if layer.training]
        buffers = [named for layer in learning for named in layer.named_buffers(recurse=False)]
        self.statistics = [values for name, values in buffers if name.startswith("running_")]
        self.finite_statistics = torch.cat([self.has_skipped[None], *self.statistics])[1:]

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        super().backward(self.loss_scaler.scale(loss), **kwargs)
        if self.statistics:  # BatchNorm has already taken the batch in
            latest = torch.cat(self.statistics)
            self.finite_statistics = latest.where(latest.isfinite(), self.finite_statistics)
            sizes = [len(values) for values in self.statistics]
            torch._foreach_copy_(self.statistics, self.finite_statistics.split(sizes))

    def step(self, **kwargs: Any) -> None:
        self.loss_scaler.unscale_(self.optimizer)
        norm = (
            self.clip_func(self.weights, **self.clip_grad_kwargs) if self.clip_grad_kwargs else None
        )
        if norm is None:
            gradients = [weight.grad for weight in self.weights if weight.grad is not None]
            norm = torch.stack(torch._foreach_norm(gradients)).sum()
        self.has_skipped = (~norm.isfinite()).float()
        if self.optimizer.defaults.get("fused"):
            self.optimizer.found_inf = self.has_skipped  # its kernel then does nothing
            self.optimizer.step(**kwargs)
        elif not self.has_skipped:
            self.optimizer.step(**kwargs)
        self.loss_scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return dict(super().state_dict(), loss_scaler=self.loss_scaler.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if scaler_state := state.pop("loss_scaler", None):
            self.loss_scaler.load_state_dict(scaler_state)
        # Fusing is a matter of this machine, not of the one that wrote the checkpoint.
        for saved, group in zip(state["param_groups"], self.optimizer.param_groups, strict=True):
            saved["fused"] = group.get("fused")
        super().load_state_dict(state)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class FastOptimWrapperConstructor(DefaultOptimWrapperConstructor):
    """Fits a `FastOptimWrapper` to the detector's device and precision."""

    def __call__(self, model: nn.Module) -> OptimWrapper:
        detector = unwrapped(model)
        optimizer = OPTIMIZERS.get(self.optimizer_cfg["type"])
        if has_fused_step(optimizer, detector.data_preprocessor.device):
            self.optimizer_cfg.setdefault("fused", True)
        if self.optim_wrapper_cfg.get("type") == FastOptimWrapper.__name__:
            self.optim_wrapper_cfg["loss_scaling"] = detector.compute_dtype == torch.float16
        return super().__call__(model)
