"""A method is a network, a coder, assigners and losses, which a head wires together.

Shape letters: B images, P cells of all pyramid levels, G objects, K points, C classes.
"""

from . import assigners, backbones, branches, detectors, heads, layers, losses, necks

__all__ = ["assigners", "backbones", "branches", "detectors", "heads", "layers", "losses", "necks"]
