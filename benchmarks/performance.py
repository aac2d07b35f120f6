"""Measures the tables of docs/performance.md, writes them into it, and draws its chart.

    python -m benchmarks.performance DATA [TABLE ...]

DATA is COCO, or part of it. Tables that this installation cannot measure stay as they are.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure

from . import host_work, loading, operators, steps, timing, whole_runs
from .pages import DOCS, NONE, line, read_table, update_row, write_table

PAGE = DOCS / "performance.md"
TABLES = {
    measure.__name__: measure
    for measure in (
        *(whole_runs.commands, whole_runs.untuned, steps.training, steps.latency),
        *(operators.operators, host_work.counts, host_work.compiled_shares),
        *(whole_runs.predicting, whole_runs.video, loading.samples, loading.opening),
        loading.feeding,
    )
}
_COLOURS = {"Stock or peer": "#9aa0a6", "Ours": "#1a73e8", "Floor": "#202124"}


def draw_chart(out: Path) -> None:
    """For the rows that have a peer: each side's speed, as a multiple of the peer's."""
    speeds = {}
    for config, command, *cells in read_table(PAGE, "commands")[1:]:
        if cells[0] != NONE:
            speeds[f"{config}, whole {command.partition(',')[0]}, steady"] = _numbers(cells[3:6])
    for table, kind in dict(training="training step", latency="one image").items():
        for config, shape, *cells in read_table(PAGE, table)[1:]:
            if cells[0] != NONE:
                speeds[f"{config}, {kind}, {shape}"] = [1 / time for time in _numbers(cells[:3])]
    figure = Figure(figsize=(9, 0.42 * len(speeds) + 0.9), layout="constrained")
    axes, names = figure.subplots(), [name.replace("`", "") for name in speeds]
    gains, floors = ([row[side] / row[0] for row in speeds.values()] for side in (1, 2))
    bars = axes.barh(names, gains, 0.6, color=_COLOURS["Ours"], label="Ours")
    axes.bar_label(bars, fmt="%.1fx", label_type="center", color="white")
    axes.scatter(floors, names, 200, _COLOURS["Floor"], "|", label="Floor", zorder=2)
    axes.axvline(1, color=_COLOURS["Stock or peer"], label="Stock or peer", zorder=0)
    axes.set(xlabel="Speed, as a multiple of the peer's", ylim=(len(names) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(out, dpi=110)


def _numbers(cells: list[str]) -> list[float]:
    return [float(cell.replace(",", "")) for cell in cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda name: Path(name).resolve())
    parser.add_argument("tables", nargs="*", metavar="table", help=f"of {', '.join(TABLES)}")
    arguments = parser.parse_args()
    timing.set_up()
    for name in arguments.tables or TABLES:
        rows = []
        try:
            for row in TABLES[name](arguments.data):
                rows.append(row)
                print(line(row), flush=True)
        except timing.Unavailable as error:
            print(f"The table {name} stays as it is. {error}")
            continue
        write_table(PAGE, name, rows)
        update_row(
            PAGE, "machines", (f"`{name}`", timing.BENCH.hardware, torch.__version__), keys=1
        )
    draw_chart(DOCS / "performance.png")


if __name__ == "__main__":
    main()
