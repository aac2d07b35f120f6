"""What CenterNet's head reads at an object's centre: its box, its pose or its 3D box."""

from .base import Branch
from .boxes import BoxBranch, GaussianBoxBranch
from .cuboids import CuboidBranch
from .poses import PoseBranch

__all__ = ["BoxBranch", "Branch", "CuboidBranch", "GaussianBoxBranch", "PoseBranch"]
