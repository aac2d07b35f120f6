"""An optimiser step that never makes the host wait for the device."""

from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from torch import Tensor, nn

from ..stack.torch_features import grad_scaler, has_fused_step


@OPTIM_WRAPPERS.register_module()
class FastOptimWrapper(OptimWrapper):
    """Scales the loss for fp16, and clips gradients without reading their norm on the host.

    It does not autocast: the detector does, in training and testing alike.
    """

    def __init__(self, loss_scaling: bool = False, **wrapper: Any) -> None:
        super().__init__(**wrapper)
        self.weights = [p for group in self.optimizer.param_groups for p in group["params"]]
        self.scaler = grad_scaler(self.weights[0].device, enabled=loss_scaling)
        # Fused SGD leaves its momentum uninitialised if the scaler skips the first step.
        if loss_scaling and isinstance(self.optimizer, torch.optim.SGD):
            for weight in self.weights:
                self.optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        super().backward(self.scaler.scale(loss), **kwargs)

    def step(self, **kwargs: Any) -> None:
        if self.clip_grad_kwargs:
            self.scaler.unscale_(self.optimizer)
            self.clip_func(self.weights, **self.clip_grad_kwargs)
        self.scaler.step(self.optimizer, **kwargs)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return dict(super().state_dict(), loss_scaler=self.scaler.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if scaler_state := state.pop("loss_scaler", None):
            self.scaler.load_state_dict(scaler_state)
        # Fusing is a matter of this machine, not of the one that wrote the checkpoint.
        for saved, group in zip(state["param_groups"], self.optimizer.param_groups, strict=True):
            saved["fused"] = group.get("fused")
        super().load_state_dict(state)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class FastOptimWrapperConstructor(DefaultOptimWrapperConstructor):
    """Fits a `FastOptimWrapper` to the detector's device and precision."""

    def __call__(self, model: nn.Module) -> OptimWrapper:
        detector: Any = getattr(model, "module", model)
        optimizer = OPTIMIZERS.get(self.optimizer_cfg["type"])
        if has_fused_step(optimizer, detector.data_preprocessor.device):
            self.optimizer_cfg.setdefault("fused", True)
        if self.optim_wrapper_cfg.get("type") == FastOptimWrapper.__name__:
            self.optim_wrapper_cfg["loss_scaling"] = detector.compute_dtype == torch.float16
        return super().__call__(model)
