"""Writes a model as ONNX, once onnxruntime has agreed with PyTorch."""

import json
import logging
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.structures import InstanceData

from ..datasets.pixels import as_bgr, read_image
from ..datasets.synthetic import draw_scene
from ..errors import UserError
from ..models.detections import by_image, has_twin
from ..stack.outputs import own_output, require_writable
from .importing import Imports
from .inferencer import Inferencer
from .onnx_graph import WholePrediction

OPSET = 18
_CHECKED_BATCH = 3  # not the size that was traced
_AGREEING_SHARE = 0.8  # scores that nearly tie may swap, and take others with them in NMS


def export_onnx(
    checkpoint: str | Path,
    out: str | Path,
    size: int | Sequence[int] | None = None,
    sample: np.ndarray | str | Path | None = None,
    imports: Imports = None,
) -> str:
    """Writes a model for any number of images of one size. Returns what the check found.

    Args:
        size: One number is the long side at which the network sees the images. Two are their width
            and height, which are otherwise the `sample`'s, or those of most training images.
        sample: An image to check the model on, as a file or a BGR array.
        imports: As for `load_detector`.
    """
    out, numbers = Path(out).expanduser(), np.ravel(() if size is None else size).tolist()
    if out.suffix != ".onnx":
        raise UserError(f"`out` takes an .onnx file, not {out}.")
    if len(numbers) > 2 or not all(isinstance(n, int) and n > 0 for n in numbers):
        raise UserError(f"`size` is a long side, or a width and a height, in pixels, not {size}.")
    files = [Path(f).expanduser() for f in (checkpoint, sample) if isinstance(f, str | Path)]
    require_writable([out], files)
    if torch.__version__ < "2.10" or not all(map(find_spec, ("onnxruntime", "onnxscript"))):
        raise UserError(
            'Exporting needs PyTorch 2.10 or later, and: pip install "mmdet_points[onnx]"'
        )
    import onnx

    side = numbers.pop() if len(numbers) == 1 else None
    inferencer = Inferencer(
        checkpoint, "cpu", min_score=0, precision="fp32", size=side, imports=imports
    )
    if isinstance(sample, str | Path):
        sample = read_image(files[-1], bit_depth=inferencer.bit_depth)
    elif sample is not None:
        sample = as_bgr(sample, inferencer.bit_depth)
    image_size = numbers or (inferencer.model.image_size if sample is None else sample.shape[1::-1])
    if image_size is None:
        raise UserError(
            f"{checkpoint} does not tell the size of its images. Pass their width and height as "
            "`size`, or pass a sample image."
        )
    width, height = image_size
    images = [draw_scene(seed) if sample is None else sample for seed in range(_CHECKED_BATCH)]
    inputs = dict(images=np.stack([cv2.resize(image, (width, height)) for image in images]))
    if inferencer.is_3d:
        camera = [[width, 0, width / 2, 40], [0, width, height / 2, 0], [0, 0, 1, 0]]
        inputs["cameras"] = np.array([camera] * _CHECKED_BATCH, np.float32)
    predictions = inferencer(inputs["images"], inputs.get("cameras", [None])[0])
    module = WholePrediction(inferencer.model, predictions[0].sample.metainfo).eval()
    with torch.no_grad():
        detections, proposals = module(*map(torch.from_numpy, inputs.values()))
    if not proposals["scores"].any():
        raise UserError(
            "The model finds nothing here to check it on. Pass a sample image of your own."
        )

    model = _traced(module, inputs, [*detections, *(f"proposed_{name}" for name in proposals)])
    actual = _run(model, inputs)
    found = _require_agreement(actual, [prediction.detections for prediction in predictions], "")
    _require_agreement(actual, by_image(proposals), "proposed_")

    del model.graph.output[len(detections) :]
    described = dict(inferencer.meta, input="uint8, (batch, height, width, 3), BGR")
    onnx.helper.set_model_props(
        model, {k: json.dumps(v, ensure_ascii=False) for k, v in described.items()}
    )
    onnx.checker.check_model(model)
    with own_output(out) as partial:
        partial.write_bytes(model.SerializeToString())
    return f"It takes images of {width} x {height}. In onnxruntime, {found}."


def _traced(module: WholePrediction, inputs: dict[str, np.ndarray], names: list[str]) -> Any:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program: Any = torch.onnx.export(
            module,
            tuple(torch.from_numpy(values[:2].copy()) for values in inputs.values()),
            input_names=list(inputs),
            output_names=names,
            opset_version=OPSET,
            dynamic_shapes=[{0: batch} for _ in inputs],
            verbose=False,
        )
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    return program.model_proto


def _run(model: Any, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    import onnxruntime

    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def _require_agreement(
    actual: dict[str, np.ndarray], expected: list[InstanceData], prefix: str
) -> str:
    """Most expected entries must have one like them in all fields. Resizing rounds a little
    differently in the graph, so they are not equal."""
    agreeing: list[bool] = []
    for image, fields in enumerate(expected):
        if len(fields):
            wanted = {name: values[None] for name, values in fields.items()}
            given = {name: torch.from_numpy(actual[prefix + name][image, None]) for name in wanted}
            agreeing += has_twin(wanted, given)[0].tolist()
    counted = f"{sum(agreeing)} of PyTorch's {len(agreeing)} detections come out the same"
    if sum(agreeing) < _AGREEING_SHARE * len(agreeing):
        raise UserError(f"The ONNX model was not written: in onnxruntime, only {counted}.")
    return counted
