"""Pictures of learning curves and of small networks. matplotlib is imported on use."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bpcore._network import Network
    from bpcore._reports import Result

MAX_DRAWN_WEIGHTS = 2500
_MAX_LABELLED_WEIGHTS = 16
_POSITIVE, _NEGATIVE = "#2166ac", "#b2182b"

Point = tuple[float, float]


def _new_axes(width: float, height: float) -> "Axes":
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plotting needs matplotlib: python -m pip install matplotlib") from error
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def draw_history(result: "Result", axes: "Axes | None") -> "Axes":
    axes = axes or _new_axes(6.4, 4)
    history = result.history
    marker = "o" if len(history.iteration) < 20 else ""
    axes.plot(history.iteration, history.error, marker=marker, label="training")
    if history.validation_error is not None and result.best_iteration is not None:
        axes.plot(history.iteration, history.validation_error, marker=marker, label="validation")
        label = f"best, iteration {result.best_iteration:,}"
        axes.axvline(result.best_iteration, color="gray", linestyle=":", label=label)
        axes.legend()
    if history.error.max() > 10 * history.error.min() > 0:
        axes.set_yscale("log")
    axes.set_xlabel("iteration")
    axes.set_ylabel("RMS error")
    axes.set_title(
        f"Error {result.error:.3g} after {result.iterations:,} iterations ({result.stop_reason})"
    )
    axes.grid(alpha=0.3)
    return axes


def draw_network(network: "Network", axes: "Axes | None") -> "Axes":
    sizes, weights = network.layers, network.weights
    count = sum(matrix.size for matrix in weights.values())
    if count > MAX_DRAWN_WEIGHTS:
        raise ValueError(
            f"this network has {count:,} weights, but plot draws at most {MAX_DRAWN_WEIGHTS:,}"
        )
    axes = axes or _new_axes(2.2 * len(sizes) + 0.6, min(9, 3 + 0.3 * max(sizes)))
    places = [
        [(float(layer), ((size - 1) / 2 - unit) / max(2, *sizes)) for unit in range(size)]
        for layer, size in enumerate(sizes)
    ]
    labelled = count <= _MAX_LABELLED_WEIGHTS
    largest = max(float(abs(matrix).max()) for matrix in weights.values()) or 1
    for (source, target), matrix in weights.items():
        for (i, j), weight in np.ndenumerate(matrix):
            ends = places[source][i], places[target][j]
            _draw_weight(axes, *ends, float(weight), abs(weight) / largest, labelled)
    size = 1100 if labelled else min(400, (260 / max(sizes)) ** 2)
    for layer, units in enumerate(places):
        x, y = np.transpose(units)
        axes.scatter(x, y, size, "white", edgecolors="black", zorder=3, clip_on=False)
        if labelled and layer:
            for place, bias in zip(units, network.biases[layer], strict=True):
                axes.text(*place, f"{bias:.3g}", ha="center", va="center", size=8, zorder=4)
    for name, place in zip(network.input_names or (), places[0], strict=False):
        axes.text(-0.18, place[1], name, ha="right", va="center", size=8, parse_math=False)
    roles = ["input", *network.hidden, network.output]
    axes.set_xticks(
        range(len(sizes)), [f"{n} {role}" for n, role in zip(sizes, roles, strict=True)]
    )
    axes.set_yticks([])
    axes.tick_params(length=0)
    axes.set_frame_on(False)
    axes.margins(0.08, 0.12)
    notes = ["blue: positive", "red: negative"]
    notes += ["dashed: shortcut"] * (len(weights) >= len(sizes)) + [
        "in a unit: its bias"
    ] * labelled
    axes.set_title(",  ".join(notes), size=9)
    return axes


def _draw_weight(
    axes: "Axes", start: Point, end: Point, weight: float, strength: float, labelled: bool
) -> None:
    is_shortcut = end[0] - start[0] > 1
    along = np.linspace(0, 1, 25)
    x, y = (np.interp(along, [0, 1], pair) for pair in zip(start, end, strict=True))
    if is_shortcut:
        # Bowed away from the middle, to pass clear of the layers that it skips.
        y += (0.9 if start[1] + end[1] >= 0 else -0.9) * along * (1 - along)
    colour = _POSITIVE if weight >= 0 else _NEGATIVE
    style = "--" if is_shortcut else "-"
    axes.plot(x, y, style, color=colour, linewidth=0.4 + 2.6 * strength, alpha=0.3 + 0.6 * strength)
    if labelled:
        at = 12 if is_shortcut else 8
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        axes.text(
            x[at], y[at], f"{weight:.3g}", color=colour, ha="center", va="center", bbox=box, size=8
        )
