"""Print Tveter's two tables of iterations to learn XOR, beside the counts that he published."""

import bpcore as bp

X = [[1, 0], [0, 0], [0, 1], [1, 1]]
Y = [1, 0, 1, 0]

# From chapter 2 of Donald Tveter's backprop manual. None means that the run fails.
PUBLISHED = {
    "online-immediate": {0.1: 20_862, 0.5: 2_455, 1.0: 1_060, 2.0: 480, 3.0: None},
    "online": {0.1: 25_496, 0.5: 3_172, 1.0: 1_381, 2.0: 617, 3.0: 391, 4.0: None},
}


def count_iterations(update: str, rate: float, dtype: str) -> int | None:
    network = bp.Network("2-1-1-x", init="zeros", dtype=dtype)
    trainer = bp.Backpropagation(network, X, Y, learning_rate=rate, update=update, shuffle=False)
    result = trainer.train(30_000, tolerance=0.1)
    return result.iterations if result.converged else None


for update, table in PUBLISHED.items():
    print(f"\nupdate={update!r}\n{'rate':>6}{'published':>12}{'float32':>12}{'float64':>12}")
    for rate, published in table.items():
        counts = [count_iterations(update, rate, dtype) for dtype in ("float32", "float64")]
        cells = ["fails" if count is None else f"{count:,}" for count in (published, *counts)]
        print(f"{rate:>6}" + "".join(f"{cell:>12}" for cell in cells))
