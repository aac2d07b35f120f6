"""From a config, data and options to a complete config, and from that to a Runner."""

from .draft import Draft
from .options import Options
from .preparing import prepared_for_training

__all__ = ["Draft", "Options", "prepared_for_training"]
