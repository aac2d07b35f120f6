from .lsnet import LSNetNetwork, LSNetOutputs
from .reppoints import RepPointsNetwork, RepPointsOutputs

__all__ = ["LSNetNetwork", "LSNetOutputs", "RepPointsNetwork", "RepPointsOutputs"]
