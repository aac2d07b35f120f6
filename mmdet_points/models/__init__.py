"""A method is a network, a coder, assigners and losses, which a head wires together.

Shape letters: B images, P cells of all pyramid levels, G objects, K points, C classes.
"""

from . import assigners, detectors, heads, layers, losses

__all__ = ["assigners", "detectors", "heads", "layers", "losses"]
