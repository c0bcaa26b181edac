"""A network's shape: its layers, their activations and the links between them."""

import functools
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bpcore import _checks
from bpcore._arrays import Array

if TYPE_CHECKING:
    from bpcore._kernels.interface import Kernels, Layout

HIDDEN_ACTIVATIONS = ("sigmoid", "tanh", "relu", "leaky_relu", "softsign", "linear")
RECTIFIERS = ("relu", "leaky_relu")
OUTPUT_ACTIVATIONS = (*HIDDEN_ACTIVATIONS, "softmax")
SHORTCUTS = (None, "input-output", "all")

MAX_UNITS = 1_000_000
MAX_LAYERS = 256
MAX_PARAMETERS = 50_000_000

Link = tuple[int, int]


class Topology:
    """Immutable, and shared by every network of one shape. Build one with `describe`.

    `activations` has an entry for each layer after the inputs. The two mappings give each link's
    and each layer's place in the flat parameters, in the order in which they lie there.
    """

    def __init__(
        self, sizes: tuple[int, ...], activations: tuple[str, ...], shortcuts: str | None
    ) -> None:
        self.sizes, self.activations, self.shortcuts = sizes, activations, shortcuts
        self.weight_spans: dict[Link, slice] = {}
        self.bias_spans: dict[int, slice] = {}
        offset = 0
        for target in range(1, len(sizes)):
            for source in self.sources(target):
                start, offset = offset, offset + sizes[source] * sizes[target]
                self.weight_spans[source, target] = slice(start, offset)
            start, offset = offset, offset + sizes[target]
            self.bias_spans[target] = slice(start, offset)
        self.parameter_count = offset
        if offset > MAX_PARAMETERS:
            raise ValueError(
                f"layers {list(sizes)} need {offset:,} parameters; the limit is {MAX_PARAMETERS:,}"
            )
        self._layouts: dict[Kernels, Layout] = {}

    def sources(self, target: int) -> Sequence[int]:
        """The layers that feed a layer."""
        if self.shortcuts == "all":
            return range(target)
        if self.shortcuts == "input-output" and target == len(self.sizes) - 1 > 1:
            return (0, target - 1)
        return (target - 1,)

    def fan_in(self, target: int) -> int:
        return sum(self.sizes[source] for source in self.sources(target))

    def split(self, flat: Array) -> tuple[dict[Link, Array], dict[int, Array]]:
        """Views of an array laid out like the parameters: the links' matrices, and the biases."""
        matrices = {
            link: flat[span].reshape(self.sizes[link[0]], -1)
            for link, span in self.weight_spans.items()
        }
        return matrices, {layer: flat[span] for layer, span in self.bias_spans.items()}

    @functools.cached_property
    def automatic_spans(self) -> list[tuple[int, int, float]]:
        """(start, end, radius) of the initial weights: He's for rectifiers, else Glorot's."""
        spans = []
        for (_, target), span in self.weight_spans.items():
            rectifies = self.activations[target - 1] in RECTIFIERS
            fan = self.fan_in(target) + (0 if rectifies else self.sizes[target])
            spans.append((span.start, span.stop, math.sqrt(6 / fan)))
        return spans

    def layout(self, kernels: "Kernels") -> "Layout":
        if kernels not in self._layouts:
            layout = kernels.Layout(self.sizes, self.activations, list(self.weight_spans))
            self._layouts[kernels] = layout
        return self._layouts[kernels]

    def __str__(self) -> str:
        return "-".join(map(str, self.sizes)) + ("-x" if self.shortcuts == "input-output" else "")


_shared_topology = functools.lru_cache(maxsize=256)(Topology)


def describe(layers: Any, hidden: Any, output: str, shortcuts: str | None) -> Topology:
    """Check the arguments of a Network that give its shape."""
    _checks.choice("shortcuts", shortcuts, SHORTCUTS)
    if isinstance(layers, str):
        layers, shortcuts = _parse(layers, shortcuts)
    elif not isinstance(layers, list | tuple | range) and getattr(layers, "ndim", 0) != 1:
        raise TypeError(f"layers must be a list of sizes or a string like '2-3-1', got {layers!r}")
    if not 2 <= len(layers) <= MAX_LAYERS:
        raise ValueError(
            f"layers must have from 2 to {MAX_LAYERS} sizes, inputs first; got {len(layers)}"
        )
    sizes = tuple([_checks.whole_number("a size in layers", size, 1, MAX_UNITS) for size in layers])
    if isinstance(hidden, list | tuple):
        if len(hidden) != len(sizes) - 2:
            raise ValueError(
                f"hidden has {len(hidden)} activations, but needs one for each of the "
                f"{len(sizes) - 2} hidden layers"
            )
        activations = [_checks.choice("hidden", name, HIDDEN_ACTIVATIONS) for name in hidden]
    else:
        activations = [_checks.choice("hidden", hidden, HIDDEN_ACTIVATIONS)] * (len(sizes) - 2)
    if _checks.choice("output", output, OUTPUT_ACTIVATIONS) == "softmax" and sizes[-1] < 2:
        raise ValueError("output='softmax' needs two units or more, got 1: use output='sigmoid'")
    return _shared_topology(sizes, (*activations, output), shortcuts)


def _parse(text: str, shortcuts: str | None) -> tuple[list[int], str | None]:
    if not re.fullmatch(r"[0-9]{1,18}(-[0-9]{1,18})*(-x)?", text):
        raise ValueError(f"layers must look like '2-3-1' or '2-1-1-x', got {text!r}")
    if text.endswith("-x"):
        if shortcuts == "all":
            raise ValueError(f"layers={text!r} means shortcuts='input-output', got 'all'")
        shortcuts = "input-output"
    return [int(size) for size in text.removesuffix("-x").split("-")], shortcuts
