"""Tensors that say they are on `cuda:0`, and so get CUDA's autocast. The CPU computes for them."""

import traceback

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from .kernels import SCRATCH_BYTES, STAND_INS

GPU = torch.device("cuda", 0)
_HALVES = (torch.float16, torch.bfloat16)
_PRODUCTS = ("convolution", "convolution_backward", "mm", "addmm", "bmm", "baddbmm")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_READING = ("_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "nms")


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, backing, block):
        layout = backing.shape, backing.stride(), backing.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=backing.dtype, device=GPU)
        tensor.backing, tensor.block = backing, block
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        card = next(t for t in leaves((args, kwargs)) if isinstance(t, cls)).block.card
        return dispatch(card, operator, args, kwargs or {})

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        is_weight = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copy, self.requires_grad) if is_weight else copy

    def __repr__(self):
        return f"GpuTensor({self.backing!r})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def data_ptr(self):
        return id(self.block) + self.storage_offset()

    def tolist(self):
        return self.cpu().tolist()


class Factories(TorchDispatchMode):
    """Catches the operators that name the device, but take no tensor that is on it."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return dispatch(self.card, operator, args, kwargs or {})


def mapped(function, nested):
    """Over the tensors. PyTorch's own `tree_map` would take longer than most operators do."""
    if isinstance(nested, torch.Tensor):
        return function(nested)
    if isinstance(nested, dict):
        return {key: mapped(function, value) for key, value in nested.items()}
    if isinstance(nested, list | tuple):
        return (list if isinstance(nested, list) else tuple)(mapped(function, v) for v in nested)
    return nested


def leaves(nested):
    found = []
    mapped(found.append, nested)
    return found


def dispatch(card, operator, args, kwargs):
    inputs, target = leaves((args, kwargs)), kwargs.get("device")
    on_gpu = [tensor for tensor in inputs if isinstance(tensor, GpuTensor)]
    ends_on_gpu = bool(on_gpu) if target is None else target.type == "cuda"
    if not (on_gpu or ends_on_gpu):
        return operator(*args, **kwargs)
    # Inference mode hands composite operators over whole.
    if torch.is_inference_mode_enabled():
        with Factories(card):
            if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                return result
    name = operator.overloadpacket.__name__
    if _needs_the_host(card, name, args, kwargs, inputs, ends_on_gpu):
        card.wait(name)
    card.counts[name] += not operator.is_view

    own_args, own_kwargs = mapped(lambda t: getattr(t, "backing", t), (args, kwargs))
    if target is not None and ends_on_gpu:
        own_kwargs["device"] = card.backing
    run = _implementation(card, operator, name, ends_on_gpu)
    if card.capture and (operator._schema.is_mutable or "batch_norm" in name):
        card.capture.keep_values(on_gpu)
    with card.queue, torch._C._DisableAutocast():
        result = run(*own_args, **own_kwargs)
    outputs = _wrapped(card, operator, result, inputs) if ends_on_gpu else result
    if operator.namespace == "mmdet_points" and name in SCRATCH_BYTES:
        card.allocate(SCRATCH_BYTES[name](*own_args, **own_kwargs))
    _refuse_what_apple_lacks(name, leaves(outputs))
    if card.capture and not operator.is_view:
        card.capture.record(run, own_args, own_kwargs, result, on_gpu)
    return outputs


def _needs_the_host(card, name, args, kwargs, inputs, ends_on_gpu):
    on_host = [tensor for tensor in inputs if not isinstance(tensor, GpuTensor)]
    if name in ("_to_copy", "copy_"):
        is_queued = kwargs.get("non_blocking") or args[2:] == (True,)
        return (on_host or not ends_on_gpu) and (card.capture or not is_queued)
    if name in _INDEXING and isinstance(args[0], GpuTensor):
        return any(index.dtype == torch.bool or index.is_cpu for index in leaves(args[1]))
    if len(on_host) < len(inputs) and any(tensor.ndim for tensor in on_host):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
    return name in _READING


def _implementation(card, operator, name, ends_on_gpu):
    if card.backing.type == "meta":
        return _without_values(operator, name, ends_on_gpu)
    if operator.namespace == "mmdet_points":
        return STAND_INS[name]
    return _on_tensor_cores(operator) if name in _PRODUCTS else operator


def _on_tensor_cores(product):
    """Sums in float32, and rounds the result. That is also quick on every kind of CPU."""

    def run(*args, **kwargs):
        dtype = args[0].dtype
        if dtype not in _HALVES:
            return product(*args, **kwargs)
        if any(tensor.dtype != dtype for tensor in leaves(args)):
            raise RuntimeError(f"expected all inputs of {product} to be {dtype}")
        return mapped(lambda t: t.to(dtype), product(*mapped(torch.Tensor.float, args), **kwargs))

    return run


def _without_values(operator, name, ends_on_gpu):
    if name == "_local_scalar_dense" or not ends_on_gpu:
        return lambda t, **options: operator(torch.zeros(t.shape, dtype=t.dtype), **options)
    if name.startswith(("_fused_", "_amp_")):  # they work in place, and have no rule for shapes
        return lambda *args, **_: args[0] if operator._schema.returns else None
    return operator


def _wrapped(card, operator, result, inputs):
    given = {id(getattr(tensor, "backing", tensor)): tensor for tensor in inputs}
    blocks = {_storage(t.backing): t.block for t in inputs if isinstance(t, GpuTensor)}

    def wrap(backing):
        if operator._schema.is_mutable and (tensor := given.get(id(backing))) is not None:
            if (tensor.shape, tensor.stride()) != (backing.shape, backing.stride()):
                with no_dispatch():
                    tensor.as_strided_(backing.shape, backing.stride(), backing.storage_offset())
            return tensor
        block = blocks.get(_storage(backing)) or card.allocate(backing.untyped_storage().nbytes())
        with torch.inference_mode(backing.is_inference()):  # as a view of a plain tensor is not
            return GpuTensor(backing, block)

    return mapped(wrap, result)


def _storage(tensor):
    return tensor.untyped_storage()._cdata


def _refuse_what_apple_lacks(name, outputs):
    """No test runs on Apple's GPU, so this one keeps its limits."""
    dtypes = {tensor.dtype for tensor in outputs if isinstance(tensor, GpuTensor)}
    if torch.float64 in dtypes:  # PyTorch inverts a loss scale so, which only CUDA's fp16 has
        callers = {frame.name for frame in traceback.extract_stack()}
        assert "unscale_" in callers, f"{name} makes float64 on the device"
    assert not ("scatter_reduce" in name and torch.int64 in dtypes), f"{name} on int64"
