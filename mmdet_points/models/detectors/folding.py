"""Weights made ready for prediction once: cast to the precision of their products, and with each
BatchNorm folded into the convolution before it.

It works on the calls that a network makes, not on its layers. So it suits any backbone, and the
model stays as it is.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten
from torch.utils.weak import WeakIdKeyDictionary

from ...ops import group_norm
from ...stack.fast_paths import Unusable

_PRODUCTS = (torch.conv2d, torch.conv_transpose2d, F.linear)


class _Norm(NamedTuple):
    mean: Tensor
    variance: Tensor
    eps: float
    weight: Tensor | None
    bias: Tensor | None


@dataclass
class _Product:
    """One call of a convolution or a linear layer."""

    function: Any
    weight: Tensor
    bias: Tensor | None
    dtype: torch.dtype
    readers: list[_Norm | None] = field(default_factory=list)  # of its result; None is no norm

    @property
    def is_transposed(self) -> bool:
        return self.function is torch.conv_transpose2d

    @property
    def norm(self) -> _Norm | None:
        """The BatchNorm that alone reads the result, if a factor on the weight can replace it."""
        norm = self.readers[0] if len(self.readers) == 1 and self.weight.ndim == 4 else None
        return norm if norm and len(norm.mean) == self.weight.shape[self.is_transposed] else None

    def sources(self) -> list[Tensor]:
        return [t for t in (self.weight, self.bias, *(self.norm or ())) if isinstance(t, Tensor)]

    def prepared(self) -> list[Tensor]:
        """The weight, and the bias if there is one."""
        pair: Any = self.weight, self.bias
        if self.norm:
            pair = fuse_conv_bn_weights(self.weight, self.bias, *self.norm, self.is_transposed)
        return [values.detach().to(self.dtype, copy=True) for values in pair if values is not None]


class _Tracing(TorchFunctionMode):
    """Follows the result of each product to all that read it."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[int, list[_Product]] = defaultdict(list)  # by the id of the weight
        self.makers = WeakIdKeyDictionary()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if result is None or _tensors_in(result):  # asking for a shape reads nothing
            for tensor in filter(self.makers.__contains__, _tensors_in((args, kwargs))):
                norm = _fixed_norm(*args, **kwargs or {}) if function is F.batch_norm else None
                self.makers[tensor].readers.append(norm)
        if _has_stored_weights(function, args):
            self.makers[result] = _Product(function, args[1], args[2], result.dtype)
            self.calls[id(args[1])].append(self.makers[result])
        return result


class FoldedWeights(TorchFunctionMode):
    """Within this context, products read the prepared weights, and GroupNorm keeps half precision
    and channels-last, where PyTorch's own would copy the map to float32 and to another layout."""

    def __init__(self, products: list[_Product]) -> None:
        super().__init__()
        self.products = {id(product.weight): product for product in products}
        self.prepared = {key: product.prepared() for key, product in self.products.items()}
        # Tensors made in inference mode count no versions.
        self._sources = [t for p in products for t in p.sources() if not t.is_inference()]
        self._version = self._current_version()
        self._normed: dict[int, Tensor] = {}  # results on their way to a folded BatchNorm

    @classmethod
    def for_network(cls, run: Callable[[], object]) -> "FoldedWeights":
        """For the one that `run` calls."""
        with _Tracing() as tracing:
            run()
        products = []
        for first, *others in tracing.calls.values():
            is_alike = all(_identity(other) == _identity(first) for other in others)
            if is_alike and (first.norm or first.dtype != first.weight.dtype):
                products.append(first)
        return cls(products)

    def refresh(self, always: bool) -> None:
        """Follows the model's weights in place, so that graphs stay valid. Not every change counts
        as a version: a fused optimiser's and one through `.data` need `always`."""
        if always or self._version != self._current_version():
            self._version = self._current_version()
            for key, product in self.products.items():
                for held, fresh in zip(self.prepared[key], product.prepared(), strict=True):
                    held.copy_(fresh)

    def _current_version(self) -> int:
        return sum(tensor._version for tensor in self._sources)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _has_stored_weights(function, args) and id(args[1]) in self.products:
            weight, bias, *_ = *self.prepared[id(args[1])], None
            result = function(args[0], weight, bias, *args[3:], **kwargs)
            if self.products[id(args[1])].norm:
                self._normed[id(result)] = result
            return result
        if function is F.batch_norm and id(args[0]) in self._normed:
            return self._normed.pop(id(args[0]))
        if function is F.group_norm and _suits_our_group_norm(args[0], kwargs):
            return group_norm(*args, **kwargs)
        return function(*args, **kwargs)

    def __exit__(self, *raised: Any) -> None:
        super().__exit__(*raised)
        strays, self._normed = self._normed, {}
        if strays and raised[0] is None:
            raise Unusable("the network does not always normalise the same results")


def _has_stored_weights(function: Any, args: tuple[Any, ...]) -> bool:
    """Those that a layer computes at each call cannot be prepared."""
    return (
        function in _PRODUCTS
        and len(args) > 2
        and all(values is None or isinstance(values, nn.Parameter) for values in args[1:3])
    )


def _fixed_norm(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> _Norm | None:
    """From the arguments of `batch_norm`."""
    return None if training else _Norm(running_mean, running_var, eps, weight, bias)


def _suits_our_group_norm(input: Tensor, options: dict[str, Any]) -> bool:
    is_affine = all(options.get(name) is not None for name in ("weight", "bias"))
    return is_affine and input.ndim == 4 and input.element_size() == 2


def _identity(product: _Product) -> tuple[Any, ...]:
    return product.function, product.dtype, *map(id, product.sources())


def _tensors_in(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(nested)[0] if isinstance(leaf, Tensor)]
