import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure


def plot_curves(work_dir: Path, out: Path) -> None:
    """The losses and validation scores that mmengine has logged there, resumed runs included."""
    losses: dict[str, dict[int, float]] = defaultdict(dict)
    scores: dict[str, dict[int, float]] = defaultdict(dict)
    for log in sorted(work_dir.glob("*/vis_data/scalars.json")):
        *whole_lines, _ = log.read_text().split("\n")  # a kill may have torn the last
        for record in map(json.loads, whole_lines):
            for name, value in record.items():
                if "loss" in name:
                    losses[name][record["step"]] = value
                elif name.endswith(("mAP", "mAP_50")):
                    scores[name][record["step"]] = value

    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = (("Training loss", "step", "log", losses), ("Validation", "epoch", "linear", scores))
    for axes, (title, unit, scale, curves) in zip(figure.subplots(1, 2), panels, strict=True):
        for name, curve in curves.items():
            axes.plot(
                *zip(*sorted(curve.items()), strict=True), label=name, marker=".", markersize=3
            )
        axes.set(title=title, xlabel=unit, yscale=scale)
        axes.grid(alpha=0.3)
        if curves:
            axes.legend(fontsize="small")
    figure.savefig(out)
