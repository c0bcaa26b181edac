"""Pictures of learning curves and of small networks. matplotlib is imported on use."""

from typing import TYPE_CHECKING

import numpy as np

from bpcore._arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bpcore._network import Network
    from bpcore._reports import Result

MAX_DRAWN_WEIGHTS = 2500
_MAX_LABELLED_WEIGHTS = 16
_POSITIVE, _NEGATIVE = "#2166ac", "#b2182b"
_ALONG = np.linspace(0, 1, 25)  # the points of a link


def _new_axes(width: float, height: float) -> "Axes":
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plotting needs matplotlib: python -m pip install matplotlib") from error
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def draw_history(result: "Result", axes: "Axes | None") -> "Axes":
    axes = axes or _new_axes(6.4, 4)
    history = result.history
    marker = "." if len(history.iteration) < 20 else ""
    # The last point stands apart: it is a fresh evaluation, of the best weights after patience.
    (curve,) = axes.plot(
        history.iteration[:-1], history.error[:-1], marker=marker, label="training"
    )
    if history.validation_error is not None and result.best_iteration is not None:
        axes.plot(history.iteration, history.validation_error, marker=marker, label="validation")
        label = f"best, iteration {result.best_iteration:,}"
        axes.axvline(result.best_iteration, color="gray", linestyle=":", label=label)
    axes.plot(history.iteration[-1], result.error, "o", c=curve.get_color(), label="final network")
    axes.legend()
    axes.locator_params("x", integer=True, nbins=6)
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
    sizes = network.layers
    count = sum(matrix.size for matrix in network.weights.values())
    if count > MAX_DRAWN_WEIGHTS:
        raise ValueError(
            f"this network has {count:,} weights, but plot draws at most {MAX_DRAWN_WEIGHTS:,}"
        )
    has_shortcuts, labelled = len(network.weights) >= len(sizes), count <= _MAX_LABELLED_WEIGHTS
    height = min(9, 3 + 0.3 * max(sizes) + has_shortcuts)
    axes = axes or _new_axes(min(16, 2.2 * len(sizes) + 0.6), height)
    # A unit's x is its layer, and its y lies within +-0.5.
    heights = [((size - 1) / 2 - np.arange(size)) / max(2, *sizes) for size in sizes]
    _draw_weights(axes, network, heights, labelled, 3 * min(1, (60 / count) ** 0.4))
    _draw_units(axes, network, heights, labelled)
    roles = ["input" + "s" * (sizes[0] > 1), *network.hidden, network.output]
    labels = [f"{size} {role}" for size, role in zip(sizes, roles, strict=True)]
    axes.set_xticks(range(len(sizes)), labels)
    axes.set_yticks([])
    axes.tick_params(length=0)
    axes.set_frame_on(False)
    axes.margins(0.08, 0.12 if labelled else 0.05)
    notes = ["blue: positive", "red: negative"]
    notes += ["dashed: shortcut"] * has_shortcuts + ["in a unit: its bias"] * labelled
    axes.set_title(",  ".join(notes), size=9)
    return axes


def _draw_units(axes: "Axes", network: "Network", heights: list[Array], labelled: bool) -> None:
    area = 1100 if labelled else min(400, (260 / max(network.layers)) ** 2)
    for layer, y in enumerate(heights):
        x = np.full(len(y), layer)
        axes.scatter(x, y, area, "white", edgecolors="black", zorder=3, clip_on=False)
        if labelled and layer:
            for height, bias in zip(y, network.biases[layer], strict=True):
                axes.text(layer, height, f"{bias:.3g}", ha="center", va="center", size=8, zorder=4)
    for name, height in zip(network.input_names or (), heights[0], strict=False):
        axes.text(-0.18, height, name, ha="right", va="center", size=8, parse_math=False)


def _draw_weights(
    axes: "Axes", network: "Network", heights: list[Array], labelled: bool, thickest: float
) -> None:
    largest = max(float(abs(matrix).max()) for matrix in network.weights.values()) or 1
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for (source, target), matrix in network.weights.items():
        style, middle = ("--", 12) if target - source > 1 else ("-", 8)
        for (i, j), weight in np.ndenumerate(matrix):
            x = source + (target - source) * _ALONG
            start, end = heights[source].item(i), heights[target].item(j)
            y = _path(start, end, heights[source + 1 : target])
            colour, strength = _POSITIVE if weight >= 0 else _NEGATIVE, abs(weight) / largest
            width = thickest * (0.15 + 0.85 * strength)
            axes.plot(x, y, style, color=colour, linewidth=width, alpha=0.3 + 0.6 * strength)
            if labelled:
                place, text = (x[middle], y[middle]), f"{weight:.3g}"
                axes.text(*place, text, color=colour, ha="center", va="center", bbox=box, size=8)


def _path(start: float, end: float, skipped: list[Array]) -> Array:
    """A link's heights. A shortcut bows outward, to pass clear of the layers that it skips."""
    side, bow = (1 if start + end >= 0 else -1), 0.0
    clearance = 0.16 + 0.25 * abs(start + end)  # outer links go further out, so that none coincide
    for step, layer in enumerate(skipped, 1):
        along = step / (len(skipped) + 1)
        rise = layer[0] + clearance - side * (start + (end - start) * along)
        bow = max(bow, rise / (along * (1 - along)))
    return start + (end - start) * _ALONG + side * bow * _ALONG * (1 - _ALONG)
