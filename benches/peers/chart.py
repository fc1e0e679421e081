"""Draws a run's results: a row for each workload, and a mark for each engine."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from .report import LABELS, Results, shares

# The colours stay apart for colour-blind readers, and the shapes do so in grey.
MARKS = {
    "hotfuse": ("#d55e00", "o"),
    "compile": ("#0072b2", "s"),
    "xla": ("#009e73", "^"),
    "eager": ("#777777", "x"),
}


def draw(results: Results, path: Path) -> None:
    share = shares(results)
    names = list(results["workloads"])
    figure = Figure(figsize=(8, 1.6 + 0.2 * len(names)), layout="constrained", facecolor="white")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=0.8)
    for engine, (colour, marker) in MARKS.items():
        if values := share.get(engine):
            axes.scatter(
                list(values.values()),
                [names.index(name) for name in values],
                s=40 if engine == "hotfuse" else 22,
                color=colour,
                marker=marker,
                zorder=3 if engine == "hotfuse" else 2,
                label=f"{LABELS[engine]} {geometric_mean(values.values()):.2f}",
            )
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set_ylim(len(names) - 0.3, -0.7)
    axes.set_xlim(left=0)
    axes.set_xlabel(f"Speed, as a share of a plain copy of the same bytes\n{results['machine']}")
    axes.grid(color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(MARKS), frameon=False, title="Geometric means")
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "hotfuse"}):
        figure.savefig(path, metadata={"Date": None})
