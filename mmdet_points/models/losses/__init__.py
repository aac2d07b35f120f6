from .focal import LogitFocalLoss

__all__ = ["LogitFocalLoss"]
