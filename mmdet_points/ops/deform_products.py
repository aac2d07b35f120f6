"""The matrix products of `deform_linear`, for the backends that write their samples to memory.

They hold them as columns: (groups, M, K * C / groups), so that each product is one batched call.
"""

from torch import Tensor


def has_narrow_groups(table: Tensor, weight: Tensor) -> bool:
    """As in ResNeXt, where a group is too few channels to fill a tile of a fused kernel."""
    return weight.shape[2] < min(table.shape[1], 32)


def result_of(columns: Tensor, weight: Tensor) -> Tensor:
    """(M, O)."""
    result = columns @ _weight_by_group(weight, len(columns)).mT
    return result.transpose(0, 1).flatten(1).contiguous()


def columns_gradient(grad: Tensor, weight: Tensor, groups: int) -> Tensor:
    return _grad_by_group(grad, groups) @ _weight_by_group(weight, groups)


def weight_gradient(grad: Tensor, columns: Tensor, weight: Tensor) -> Tensor:
    return (_grad_by_group(grad, len(columns)).mT @ columns).view(weight.shape)


def _weight_by_group(weight: Tensor, groups: int) -> Tensor:
    return weight.flatten(1).unflatten(0, (groups, -1))


def _grad_by_group(grad: Tensor, groups: int) -> Tensor:
    return grad.unflatten(1, (groups, -1)).transpose(0, 1)
