from .reppoints import RepPointsCoder

__all__ = ["RepPointsCoder"]
