"""A bar chart of ratios to the fastest peer."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from bench import machine

MET, MISSED, INK = "#2a6fb0", "#d9822b", "#333333"


class Bar(NamedTuple):
    label: str
    peer: str
    ratio: float
    goal: float


def save_chart(bars: Sequence[Bar], path: Path) -> None:
    figure = Figure(figsize=(9, 1.5 + 0.32 * len(bars)), layout="constrained")
    axes = figure.subplots()
    places = range(len(bars))
    colours = [MET if bar.ratio >= bar.goal else MISSED for bar in bars]
    axes.barh(places, [bar.ratio for bar in bars], height=0.65, color=colours)
    axes.plot([bar.goal for bar in bars], places, "|", color=INK, markersize=15, label="goal")
    axes.axvline(1, color=INK, linestyle=":", linewidth=1, label="fastest peer")
    for place, bar in enumerate(bars):
        axes.annotate(
            f"{bar.ratio:.1f}x {bar.peer}",
            (max(bar.ratio, bar.goal), place),
            xytext=(6, 0),
            textcoords="offset points",
            verticalalignment="center",
        )
    axes.set_yticks(places, [bar.label for bar in bars])
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.set_xlim(0, 1.35 * max(max(bar.ratio, bar.goal) for bar in bars))
    axes.set_xlabel(f"Speed of bpcore as a multiple of the fastest peer's\n{machine.describe()}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=150)
