from .reppoints import RepPointsNetwork, RepPointsOutputs

__all__ = ["RepPointsNetwork", "RepPointsOutputs"]
