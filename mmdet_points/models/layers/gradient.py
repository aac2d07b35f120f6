from torch import Tensor


def scale_gradient(tensor: Tensor, factor: float) -> Tensor:
    """The same values, exactly, but only `factor` of their gradient goes back."""
    fixed = tensor.detach()
    return fixed + (tensor - fixed) * factor
