"""Holds `Inferencer` and the ONNX file against the test loop, for a trained checkpoint.

    python -m benchmarks.interfaces CONFIG CHECKPOINT DATA [--split val]

AP is on the split's images of the most common size. A portrait size is then exported and checked.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import mode

import onnxruntime
import torch
from mmengine.evaluator import Evaluator

from mmdet_points import Inferencer
from mmdet_points.apis import export_onnx, load_weights
from mmdet_points.datasets.pixels import read_image
from mmdet_points.engine.checkpoint_format import read_checkpoint
from mmdet_points.models.detections import by_image
from mmdet_points.runs import Draft, Options
from mmdet_points.runs.launch import build_runner
from mmdet_points.runs.preparing import prepare_testing

from .pages import line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("config", "checkpoint", "data"):
        parser.add_argument(name)
    parser.add_argument("--split", default="val")
    given = parser.parse_args()
    draft, checkpoint = Draft(given.config), read_checkpoint(given.checkpoint)
    prepare_testing(draft, Options(data=given.data, precision="fp32"), checkpoint, given.split)
    with tempfile.TemporaryDirectory() as scratch:
        runner, path = build_runner(draft, work_dir=scratch), Path(scratch, "model.onnx")
        load_weights(runner.model.eval(), checkpoint, given.checkpoint)
        batches = list(runner.test_dataloader)
        shape = mode(batch["data_samples"][0].ori_shape for batch in batches)
        batches = [batch for batch in batches if batch["data_samples"][0].ori_shape == shape]
        export_onnx(given.checkpoint, path, shape[::-1])
        session = onnxruntime.InferenceSession(path)
        inferencer, gap = Inferencer(given.checkpoint, min_score=0, precision="fp32"), 0.0

        samples: dict[str, list] = dict(PyTorch=[], ONNX=[])
        for batch in batches:
            with torch.no_grad():
                (sample,) = runner.model.test_step(batch)
            image, camera = read_image(sample.img_path), sample.get("camera")
            boxes = inferencer(sample.img_path, camera)[0].detections.bboxes
            gap = max([gap, *(boxes - sample.pred_instances.bboxes.cpu()).abs().flatten().tolist()])
            inputs = dict(images=image[None])
            inputs |= dict(cameras=camera[None].astype("float32")) if inferencer.is_3d else {}
            outputs = zip(session.get_outputs(), session.run(None, inputs), strict=True)
            (exported,) = by_image({out.name: torch.from_numpy(values) for out, values in outputs})
            samples["PyTorch"].append(sample)
            samples["ONNX"].append(sample.new(pred_instances=exported))

        evaluator: Evaluator = runner.test_evaluator
        scores = {
            name: evaluator.offline_evaluate(found, chunk_size=1) for name, found in samples.items()
        }
        for name in (name for name in scores["ONNX"] if name.endswith("mAP")):
            points = 1 if name.startswith("kitti") else 100
            print(line([given.config, name, *(f"{points * s[name]:.2f}" for s in scores.values())]))
        print(f"Inferencer's boxes are within {gap:.1e} px of the test loop's.")
        print(
            export_onnx(given.checkpoint, path, sample=image[:, : len(image) * 2 // 3].copy()),
            flush=True,
        )


if __name__ == "__main__":
    main()
