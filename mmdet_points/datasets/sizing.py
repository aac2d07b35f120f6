"""Sets the size at which a pipeline shows images to the network."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_low
from typing import Any

from ..errors import UserError
from .transforms import zoom_within

Step = dict[str, Any]
Size = Sequence[int]

_COCO_IMAGE = (640, 480)  # The published scales were chosen for images like this.
_STRIDE = 32  # It is the coarsest stride of most backbones.
_RESIZES = ("Resize", "FixScaleResize", "RandomResize")
_CHOICES = ("RandomChoiceResize", "FlipAndScaleViews")
_ZOOMS = ("Zoom", "ZoomViews", "RandomCropWarp")
_MOSAICS = ("Mosaic", "CachedMosaic")
_WRAPPERS = ("Compose", "RandomApply", "RandomChoice", "TestTimeAug")
_LENGTHS = {"crop_size", "height", "img_scale", "max_size", "scale", "scales", "size", "width"}


def at_size(
    pipeline: Sequence[Mapping[str, Any]],
    size: int,
    image_size: Size | None,
    test_pipeline: Sequence[Mapping[str, Any]] | None = None,
) -> list[Step]:
    """A copy of a training, test or TTA pipeline in which every image's long side becomes `size`.

    Random scales, crops, padding and TTA views keep their proportion to that side.

    Args:
        image_size: The usual (width, height) of the data. It decides what a limit such as
            1333 x 800 amounts to. By default it is COCO's.
        test_pipeline: The test pipeline, before its own size is set. What it makes of the usual
            image is the side that becomes `size`. By default that is the pipeline's middle scale.
    """
    if isinstance(size, bool) or not isinstance(size, int) or size < 1:
        raise UserError(f"`size` is a whole number of pixels from 1, not {size!r}.")
    image = image_size or _COCO_IMAGE
    steps = copy.deepcopy([dict(step) for step in pipeline])
    own = long_side(steps, image)
    factor = size / (long_side(test_pipeline, image) if test_pipeline else own)
    is_resized = False  # Until then, lengths are in the pixels of the file, which do not change.
    for step in _leaves(steps):
        if sides := _long_sides(step, image):
            _scale_resizing(step, [side * factor for side in sides], factor)
            is_resized = True
        elif is_resized:
            _scale_window(step, factor)
    return steps


def long_side(pipeline: Sequence[Mapping[str, Any]], image_size: Size | None) -> float:
    """The long side that a pipeline gives an image of (width, height), at its middle scale."""
    image = image_size or _COCO_IMAGE
    sides: list[float] = []
    for step in pipeline:
        found = [side for leaf in _leaves([step]) for side in _long_sides(leaf, image)]
        if _kind(step) in _MOSAICS:  # Later steps resize the mosaic, and not its images.
            return found[0]
        if _kind(step) == "RandomResize" and found:
            found = [sum(found) / len(found)]
        sides = [side * step.get("factor", 1) for side in found] or sides
    if not sides:
        raise UserError(
            f"`size` cannot be set, since none of the steps {', '.join(map(_kind, pipeline))} is "
            "known to resize an image. Add a Resize to the pipeline, or leave `size` out."
        )
    return median_low(sides)


def _kind(step: Mapping[str, Any]) -> str:
    return getattr(step["type"], "__name__", step["type"]).rpartition(".")[2]


def _leaves(node: Any) -> Iterator[Step]:
    """The steps in order, with those inside wrappers in place of the wrappers."""
    if not isinstance(node, Mapping):
        for child in node:
            yield from _leaves(child)
    elif _kind(node) in _WRAPPERS:
        yield from _leaves(node["transforms"])
    else:
        yield node  # type: ignore[misc]


def _long_sides(step: Step, image: Size) -> list[float]:
    """The image's long side at each scale that a step names. It is empty unless it resizes."""
    kind = _kind(step)
    if kind in _ZOOMS:
        return [max(image) * zoom_within(image, step.get("long_side", (None, None)))]
    if kind in _MOSAICS:
        width, height = step.get("img_scale", (640, 640))
        return [max(image) * min(width / image[0], height / image[1])]
    if kind == "FitWidthWarp":
        return [max(image) * step["size"][0] / image[0]]
    if kind in _RESIZES and isinstance(step.get("scale_factor"), int | float):
        return [max(image) * step["scale_factor"]]
    if not _keeps_ratio(step):
        return [max(scale) for scale in _scales(step)]
    return [min(max(scale), min(scale) * max(image) / min(image)) for scale in _scales(step)]


def _scales(step: Step) -> list[Size]:
    if _kind(step) in _CHOICES:
        given = step["scales"]
    elif _kind(step) in _RESIZES and (scale := step.get("scale")):
        given = [scale] if isinstance(scale, int) or isinstance(scale[0], int) else scale
    else:
        return []
    return [(scale, scale) if isinstance(scale, int) else scale for scale in given]


def _keeps_ratio(step: Step) -> bool:
    return step.get("keep_ratio", _kind(step) == "FlipAndScaleViews")


def _scale_resizing(step: Step, sides: list[float], factor: float) -> None:
    """Makes a step give the long `sides`. A square limit does so for images of any shape."""
    kind = _kind(step)
    squares = [_scaled((side, side), 1) for side in sides]
    if kind in _ZOOMS:
        step["long_side"] = squares[0]
        if "size" in step:
            step["size"] = _window(step["size"], factor)
    elif kind in _MOSAICS:
        step["img_scale"] = _scaled(step.get("img_scale", (640, 640)), factor)
    elif kind == "FitWidthWarp":
        step["size"] = _scaled(step["size"], factor)[0], _window(step["size"], factor)[1]
    elif step.pop("scale_factor", None):
        step.update(scale=squares[0], keep_ratio=True)
    else:
        scales = squares if _keeps_ratio(step) else [_scaled(s, factor) for s in _scales(step)]
        if kind in _CHOICES:
            step["scales"] = scales
        elif len(scales) == 1:
            step["scale"] = scales[0]
        elif _keeps_ratio(step):
            # Between two squares, RandomResize would draw each side and so favour small scales.
            step.update(scale=max(squares), ratio_range=(min(sides) / max(sides), 1.0))
        else:
            step["scale"] = scales


def _scale_window(step: Step, factor: float) -> None:
    """Scales the lengths of a step that crops, pads or mixes images that are already resized."""
    kind = _kind(step)
    if kind in ("RandomCrop", "RandomCenterCropPad"):
        if step.get("crop_size") and step.get("crop_type", "absolute").startswith("absolute"):
            step["crop_size"] = _window(step["crop_size"], factor)
    elif kind == "Pad":
        if step.get("size"):
            step["size"] = _window(step["size"], factor, covering=True)
    elif kind in ("MixUp", "CachedMixUp"):
        step["img_scale"] = _scaled(step.get("img_scale", (640, 640)), factor)
    elif kind == "RandomAffine":
        step["border"] = tuple(round(side * factor) for side in step.get("border", (0, 0)))
    elif _names_lengths(step):
        raise UserError(
            f"`size` cannot be set, since it is not known how the pipeline's {kind} depends on "
            "it. Set the sizes in the config, and leave `size` out."
        )


def _names_lengths(node: Any) -> bool:
    if isinstance(node, Mapping):
        return bool(_LENGTHS & node.keys()) or _names_lengths(list(node.values()))
    return isinstance(node, list | tuple) and any(map(_names_lengths, node))


def _scaled(sides: Sequence[float], factor: float) -> tuple[int, ...]:
    return tuple(max(round(side * factor), 1) for side in sides)


def _window(sides: Size, factor: float, covering: bool = False) -> tuple[int, ...]:
    """Scales by whole strides, since a network may need a remainder, as CornerNet's 511 shows."""
    whole = math.ceil if covering else round
    scaled = (side + _STRIDE * whole((round(side * factor) - side) / _STRIDE) for side in sides)
    least = (min(side, _STRIDE + side % _STRIDE) for side in sides)
    return tuple(map(max, scaled, least))
