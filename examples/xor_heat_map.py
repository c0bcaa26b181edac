"""Map the iterations that Tveter's XOR network needs, over 100 learning rates and 100 momenta.

    python examples/xor_heat_map.py [picture.png]

All 10,000 runs are one call of `train_many`. It needs matplotlib.
"""

import sys
import time

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import bpcore as bp

X = np.array([[1.0, 0], [0, 0], [0, 1], [1, 1]])
Y = np.array([1.0, 0, 1, 0])
MAX_ITERATIONS = 10_000
TOLERANCE = 0.1


def iteration_counts(rates, momenta):
    """A row for each momentum and a column for each rate. NaN marks a run that failed."""
    trainers = [
        bp.Backpropagation(
            bp.Network("2-1-1-x", init="zeros"),
            X,
            Y,
            learning_rate=rate,
            momentum=momentum,
            shuffle=False,
        )
        for momentum in momenta
        for rate in rates
    ]
    results = bp.train_many(trainers, MAX_ITERATIONS, tolerance=TOLERANCE)
    counts = [result.iterations if result.converged else np.nan for result in results]
    return np.reshape(counts, (len(momenta), len(rates)))


def draw(rates, momenta, counts):
    figure = Figure(figsize=(7, 5), layout="constrained")
    axes = figure.subplots()
    colours = colormaps["viridis_r"].with_extremes(bad="lightgray")
    mesh = axes.pcolormesh(rates, momenta, counts, norm=LogNorm(), cmap=colours)
    figure.colorbar(mesh, label=f"iterations to tolerance {TOLERANCE}")
    axes.set_xlabel("learning rate")
    axes.set_ylabel("momentum")
    axes.set_title(f"XOR on 2-1-1-x from zero weights (gray: unsolved after {MAX_ITERATIONS:,})")
    return figure


def main():
    path = sys.argv[1] if len(sys.argv) > 1 else "xor_heat_map.png"
    rates, momenta = np.linspace(0.05, 5, 100), np.linspace(0, 0.99, 100)
    started = time.perf_counter()
    counts = iteration_counts(rates, momenta)
    seconds = time.perf_counter() - started
    row, column = np.unravel_index(np.nanargmin(counts), counts.shape)
    solved = np.isfinite(counts).sum()
    print(f"{counts.size:,} runs in {seconds:.1f} s, of which {solved:,} solved XOR")
    print(
        f"fewest iterations: {counts[row, column]:.0f}, "
        f"at rate {rates[column]:.2f} and momentum {momenta[row]:.2f}"
    )
    draw(rates, momenta, counts).savefig(path, dpi=150)
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
