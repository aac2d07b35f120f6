"""Pictures of predictions, labels and training runs."""

from .draw import draw_objects, draw_prediction, draw_scored, draw_truth
from .shapes import draw_dots, sheet_of

__all__ = ["draw_dots", "draw_objects", "draw_prediction", "draw_scored", "draw_truth", "sheet_of"]
