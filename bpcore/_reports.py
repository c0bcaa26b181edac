"""What evaluations and training runs give back."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bpcore._arrays import Array
from bpcore._topology import Link

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bpcore._network import Network


class ErrorReport(NamedTuple):
    """A network's errors on some patterns.

    Attributes:
        loss: Summed over the patterns, in scaled units. For squared error it is half their sum.
        rms: The root mean square error, in the user's units.
        max_error: The largest error of any output, in the user's units.
        accuracy: The share of patterns that got their class, or None if the targets are no classes.
    """

    loss: float
    rms: float
    max_error: float
    accuracy: float | None

    def __repr__(self) -> str:
        shown = [
            f"{name}={value:.6g}" for name, value in self._asdict().items() if value is not None
        ]
        return f"ErrorReport({', '.join(shown)})"


class History(Mapping[str, Array]):
    """A run's learning curves: arrays of equal length, by attribute or by name.

    A long run is thinned evenly to at most 10,001 points, which include its first and its last.
    """

    def __init__(
        self, recorded: tuple[int, int, Array | None, float], last: Mapping[str, float]
    ) -> None:
        self._recorded, self._last = recorded, last

    @functools.cached_property
    def _curves(self) -> dict[str, Array]:
        # Built on first use: a sweep makes thousands of histories and reads few.
        first, stride, points, error_unit = self._recorded
        rows = np.empty((3, 0)) if points is None else points.astype(np.float64)
        iterations = first + stride * np.arange(rows.shape[1])
        curves = [iterations, *(np.sqrt(rows[:2]) * error_unit), *rows[2:]]
        earlier = iterations < self._last["iteration"]
        return {
            name: np.append(curve[earlier], last)
            for (name, last), curve in zip(self._last.items(), curves, strict=False)
        }

    @property
    def iteration(self) -> Array:
        """Counted over the trainer's whole life."""
        return self["iteration"]

    @property
    def error(self) -> Array:
        """The RMS error that each iteration's passes saw. The last is the network's true error."""
        return self["error"]

    @property
    def validation_error(self) -> Array | None:
        return self.get("validation_error")

    @property
    def validation_loss(self) -> Array | None:
        """Summed over the validation patterns, as `Network.evaluate` gives it."""
        return self.get("validation_loss")

    def __getitem__(self, name: str) -> Array:
        return self._curves[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._last)

    def __len__(self) -> int:
        return len(self._last)

    def __repr__(self) -> str:
        return f"History({len(self.iteration):,} points of {', '.join(self)})"


@dataclasses.dataclass(eq=False, repr=False)
class Result:
    """What one call of `train` did.

    Attributes:
        iterations: How many this call ran.
        error: The RMS error of the trainer's network on the training patterns, as the call left it.
        stop_reason: "tolerance", "target_error", "max_iterations", "max_seconds", "patience",
            "callback", "stalled" or, from `train_many`, "diverged".
        seconds: The time that the call took.
        history: The learning curves.
        best_network: With validation, a copy of the network that had the lowest validation loss.
        best_iteration: The iteration, over the trainer's whole life, that gave `best_network`.
    """

    iterations: int
    error: float
    stop_reason: str
    seconds: float
    history: History
    best_network: "Network | None" = None
    best_iteration: int | None = None

    @property
    def converged(self) -> bool:
        """Whether `tolerance` or `target_error` was met."""
        return self.stop_reason in ("tolerance", "target_error")

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Draw the learning curves. Needs matplotlib."""
        from bpcore._plots import draw_history

        return draw_history(self, axes)

    def __repr__(self) -> str:
        best = "" if self.best_iteration is None else f", best_iteration={self.best_iteration}"
        return (
            f"Result(iterations={self.iterations}, error={self.error:.6g}, "
            f"converged={self.converged}, stop_reason={self.stop_reason!r}, "
            f"seconds={self.seconds:.3g}{best})"
        )


class Trace(NamedTuple):
    """One pattern's way through a network, in scaled units. Layer 0 is the input.

    Attributes:
        nets: Each layer's net inputs.
        values: Each layer's values.
        deltas: Each layer's error signals, -dE/dnet.
        steps: Each link's steps, shaped like its weights.
        bias_steps: Each layer's steps for its biases.
    """

    nets: dict[int, Array]
    values: dict[int, Array]
    deltas: dict[int, Array]
    steps: dict[Link, Array]
    bias_steps: dict[int, Array]

    def __repr__(self) -> str:
        lines = ["layer 0", _labelled("values", self.values[0])]
        for layer in self.nets:
            lines += [
                f"layer {layer}",
                _labelled("net inputs", self.nets[layer]),
                _labelled("values", self.values[layer]),
                _labelled("deltas", self.deltas[layer]),
                *(
                    _labelled(f"steps from {source}", steps)
                    for (source, target), steps in self.steps.items()
                    if target == layer
                ),
                _labelled("bias steps", self.bias_steps[layer]),
            ]
        return "\n".join(lines)


def _labelled(label: str, array: Array) -> str:
    prefix = f"  {label:<14}"
    formatter: Any = {"all": lambda value: f"{value + 0:.6g}"}  # adding 0 turns -0 into 0
    return prefix + np.array2string(array, max_line_width=100, prefix=prefix, formatter=formatter)
