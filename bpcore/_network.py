"""The network: a topology, its parameters and its scaling."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bpcore import _checks, _files, _topology
from bpcore._arrays import Array, Names, as_floats, check_names, column_names, saved_names
from bpcore._kernels import kernels
from bpcore._patterns import Patterns, as_table, choose_loss, refuse_values
from bpcore._reports import ErrorReport
from bpcore._scaling import FEW_PATTERNS, Scaling, float32_resolves, saved_scaling, scaling_key
from bpcore._topology import Link
from bpcore._views import Views, assign

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bpcore._kernels import interface

_INITIAL_WEIGHTS = -1  # the random stream's purpose


def precision_of(dtype: DTypeLike) -> str:
    try:
        code = None if dtype is None else np.dtype(dtype).char
    except (TypeError, ValueError, SyntaxError):
        code = None
    if code not in ("f", "d"):
        raise ValueError(f"dtype must be 'float32' or 'float64', got {dtype!r}")
    return "float32" if code == "f" else "float64"


class Network:
    """A feed-forward network.

    Args:
        layers: Sizes, inputs first, or a string such as "2-1-1-x", where "-x" adds links from the
            inputs to the outputs.
        hidden: "sigmoid", "tanh", "relu", "leaky_relu", "softsign" or "linear"; or a list with one
            for each hidden layer.
        output: One of the same, or "softmax".
        shortcuts: None, "input-output", or "all" for each layer to read every earlier one.
        init: "auto" (Glorot, or He for rectifiers), "zeros", or r for uniform values within +-r.
        auto_scale: Let the first trainer standardise data that comes in raw units.
        dtype: "float32" or "float64".
        seed: Repeats the initial weights and, by default, the training too.
    """

    def __init__(
        self,
        layers: Sequence[int] | str,
        *,
        hidden: str | Sequence[str] = "sigmoid",
        output: str = "sigmoid",
        shortcuts: str | None = None,
        init: str | float = "auto",
        auto_scale: bool = True,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
    ) -> None:
        self._topology = _topology.describe(layers, hidden, output, shortcuts)
        self._init: str | float
        if isinstance(init, str):
            self._init = _checks.choice("init (unless a number)", init, ("auto", "zeros"))
        else:
            self._init = _checks.number("init", init, at_least=0, at_most=1e30)
        self._auto_scale = _checks.flag("auto_scale", auto_scale)
        self._precision = precision_of(dtype)
        self._seed = int.from_bytes(os.urandom(8)) if seed is None else _checks.seed(seed)
        self._kernels = kernels(self._precision)
        self._layout = self._topology.layout(self._kernels)
        self._memory = self._initial_memory()
        self._parameters = self._memory[: self._topology.parameter_count]
        self._input_names: Names = None
        self._target_names: Names = None
        self._had_trainer = self._scaling_is_a_guess = False
        self._rebuild(None, None, flat=False)

    def _initial_memory(self) -> Array:
        memory = self._kernels.aligned_zeros(self._layout.stride)
        if self._init == "auto":
            spans = self._topology.automatic_spans
        else:
            radius = 0 if self._init == "zeros" else float(self._init)
            spans = [(0, self._topology.parameter_count, radius)]
        self._kernels.scatter(memory, spans, self._seed, _INITIAL_WEIGHTS)
        if self._init == "auto" and self.output == "relu":
            self._wake_outputs(memory)
        return memory

    def _wake_outputs(self, memory: Array) -> None:
        """A relu output that starts below zero on every pattern would never have a slope."""
        weights, biases = self._topology.split(memory[: self._topology.parameter_count])
        last = len(self.layers) - 1
        biases[last][:] = 0.5
        for (_, target), matrix in weights.items():
            if target == last:  # its sources are often all positive
                matrix[:, matrix.sum(axis=0, dtype=np.float64) < 0] *= -1

    def _rebuild(self, inputs: Scaling | None, targets: Scaling | None, flat: bool) -> None:
        self._input_scaling, self._target_scaling, self._flat = inputs, targets, flat
        doubles = self._precision == "float64" or not float32_resolves(targets)
        native = self._kernels.NativeModel(
            self._layout, self._memory, inputs, targets, doubles, flat
        )
        if hasattr(self, "_native"):
            self._native.hand_over_to(native)
        self._native: interface.NativeModel = native
        # Equal for networks that differ only in their parameters, and so can share vector lanes.
        self._model_key = (self._layout, scaling_key(inputs), scaling_key(targets))

    @property
    def layers(self) -> tuple[int, ...]:
        """The size of each layer, inputs first."""
        return self._topology.sizes

    @property
    def hidden(self) -> tuple[str, ...]:
        """The activation of each hidden layer."""
        return self._topology.activations[:-1]

    @property
    def output(self) -> str:
        """The activation of the output layer."""
        return self._topology.activations[-1]

    @property
    def shortcuts(self) -> str | None:
        return self._topology.shortcuts

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._precision)

    @property
    def input_scaling(self) -> Scaling | None:
        return self._input_scaling

    @property
    def target_scaling(self) -> Scaling | None:
        return self._target_scaling

    @property
    def input_names(self) -> Names:
        """The columns of the data frame that the network learned from, or None."""
        return self._input_names

    @property
    def target_names(self) -> Names:
        return self._target_names

    @property
    def parameters(self) -> Array:
        """Every weight and bias, as one writable array. Assigning to it copies in place.

        The order is layer by layer: the matrix of each incoming link, lowest source first and row
        by row, then the layer's biases.
        """
        return self._parameters.view()

    @parameters.setter
    def parameters(self, value: ArrayLike) -> None:
        assign("parameters", self._parameters, value)

    @property
    def weights(self) -> Views[Link]:
        """`weights[i, j]` is a view of shape (units of layer i, units of layer j)."""
        return Views("weights", self._topology.split(self._parameters)[0])

    @weights.setter
    def weights(self, values: Mapping[Link, ArrayLike]) -> None:
        self.weights.replace_all(values)

    @property
    def biases(self) -> Views[int]:
        """`biases[j]` is a view of layer j's biases. Layer 0 is the input, and has none."""
        return Views("biases", self._topology.split(self._parameters)[1])

    @biases.setter
    def biases(self, values: Mapping[int, ArrayLike]) -> None:
        self.biases.replace_all(values)

    def predict(self, X: ArrayLike) -> Array:
        """Return the outputs: (n, inputs) gives (n, outputs), and (inputs,) gives (outputs,).

        Safe from many threads at once. While another thread trains, predict from a `copy()`.
        """
        outputs = self._native.predict(X)
        if outputs is not None:
            return outputs
        table, one_row = self._input_rows(X)
        outputs = self._native.predict(table[0] if one_row else table)
        if outputs is None:
            refuse_values("X", table, column_names(X), self._input_scaling, self._precision)
        return outputs

    def input_jacobian(self, X: ArrayLike) -> Array:
        """Return d outputs / d inputs in the user's units, with shape (n, outputs, inputs).

        One row (inputs,) gives (outputs, inputs).
        """
        table, one_row = self._input_rows(X)
        patterns = self._kernels.Patterns(self._native, table, None, None, None)
        jacobian = self._native.input_jacobian(patterns)
        if jacobian is None:
            refuse_values("X", table, column_names(X), self._input_scaling, self._precision)
        return jacobian[0] if one_row else jacobian

    def _input_rows(self, X: ArrayLike) -> tuple[Array, bool]:
        check_names("X", X, self._input_names)
        array = as_floats("X", X)
        one_row = array.shape == self.layers[:1]
        return as_table("X", array[None] if one_row else array, self.layers[0], "inputs"), one_row

    def evaluate(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        loss: str | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> ErrorReport:
        """Return the loss, the RMS error, the largest error and, for classes, the accuracy."""
        return ErrorReport(*self._measure(X, Y, loss, sample_weight, wants_gradient=False)[:4])

    def gradient(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        loss: str | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> tuple[float, Array]:
        """Return the loss summed over the patterns, and its gradient laid out like `parameters`."""
        figures = self._measure(X, Y, loss, sample_weight, wants_gradient=True)
        return figures[0], figures[4]

    def _measure(
        self, X: Any, Y: Any, loss: str | None, sample_weight: Any, wants_gradient: bool
    ) -> tuple[float, float, float, float | None, Array]:
        loss = choose_loss(self._topology, loss)
        patterns = self._read(X, Y, sample_weight)
        if loss == "cross_entropy":
            patterns.check_reach(self.output)
        patterns.check_target_size(self._target_scaling, self._precision)
        wants_accuracy = not wants_gradient and patterns.are_classes()
        figures = self._native.measure(self._bind(patterns), loss, wants_accuracy, wants_gradient)
        if figures is None:
            patterns.refuse_inputs(self._input_scaling, self._precision)
        return figures

    def _read(self, X: Any, Y: Any, sample_weight: Any = None, prefix: str = "") -> Patterns:
        check_names(prefix + "X", X, self._input_names)
        check_names(prefix + "Y", Y, self._target_names)
        return Patterns(self._topology, X, Y, sample_weight, prefix)

    def _bind(self, patterns: Patterns) -> "interface.Patterns":
        return self._kernels.Patterns(
            self._native, patterns.inputs, patterns.targets, patterns.weights, patterns.rows
        )

    def _check_size(self, patterns: Patterns) -> None:
        patterns.check_size(self._input_scaling, self._target_scaling, self._precision)

    def standardize(self, X: ArrayLike, Y: ArrayLike | None = None) -> Self:
        """Store the means and scales of X's columns, and of Y's for a linear output.

        Predictions, errors and stop goals stay in the user's units. Parameters, loss, gradient and
        `l2` are in scaled ones. Returns the network.
        """
        if self._input_scaling or self._had_trainer:
            state = "has had a trainer" if self._had_trainer else "is already standardised"
            raise ValueError(
                f"this network {state}, so standardize would change what it has learned: "
                "call it once, on a new network"
            )
        if Y is not None and self.output != "linear":
            raise ValueError(f"standardize takes Y only for output='linear', got {self.output!r}")
        if Y is None:
            rows = len(as_table("X", X, self.layers[0], "inputs"))
            patterns = self._read(X, np.broadcast_to(0.0, (rows, self.layers[-1])))
        else:
            patterns = self._read(X, Y)
        targets = None if Y is None else patterns.target_survey.standardization()
        self._rebuild(patterns.input_survey.standardization(), targets, self._flat)
        self._learn_names(patterns)
        return self

    def _learn_names(self, patterns: Patterns) -> None:
        self._input_names = self._input_names or patterns.input_names
        self._target_names = self._target_names or patterns.target_names

    def _accept(self, patterns: Patterns) -> None:
        """Take on a trainer's patterns. Nothing changes unless they pass every check."""
        patterns.check_reach(self.output)
        if self._had_trainer:
            self._check_size(patterns)
            self._check_guessed_scaling(patterns)
        else:
            inputs, targets = self._first_scaling(patterns)
            patterns.check_size(inputs, targets, self._precision)
            self._scaling_is_a_guess = patterns.count <= FEW_PATTERNS and (
                inputs is not self._input_scaling or targets is not self._target_scaling
            )
            if patterns.flat or inputs is not self._input_scaling or targets:
                self._rebuild(inputs, targets, patterns.flat)
            self._had_trainer = True
        self._learn_names(patterns)

    def _check_guessed_scaling(self, patterns: Patterns) -> None:
        """A stream's first pattern says nothing of how far the later ones vary."""
        surveys = patterns.input_survey, patterns.target_survey
        scalings = self._input_scaling, self._target_scaling
        if self._scaling_is_a_guess and any(
            scaling and survey.scaled(scaling).is_large()
            for survey, scaling in zip(surveys, scalings, strict=True)
        ):
            raise ValueError(
                "this network was standardised from its first one or two patterns, and these lie "
                "too far from them to be learned: start again with a new network, and call its "
                "standardize on a fair sample first"
            )

    def _first_scaling(self, patterns: Patterns) -> tuple[Scaling | None, Scaling | None]:
        inputs, targets = self._input_scaling, self._target_scaling
        open_targets = targets is None and self.output in ("linear", *_topology.RECTIFIERS)
        raw = self._auto_scale and (
            (inputs is None and patterns.input_survey.needs_scaling(patterns.count))
            or (open_targets and patterns.target_survey.needs_scaling(patterns.count))
        )
        if raw and np.array_equal(self._memory, self._initial_memory()):
            inputs = inputs or patterns.input_survey.standardization()
            if open_targets and self.output == "linear":
                targets = patterns.target_survey.standardization()
            elif open_targets:
                targets = patterns.target_survey.normalization()
        return inputs, targets

    def copy(self) -> Self:
        """Return an independent network with the same parameters and scaling."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin._memory = self._kernels.aligned_zeros(self._layout.stride)
        twin._parameters = twin._memory[: self._topology.parameter_count]
        twin._parameters[:] = self._parameters
        twin._rebuild(self._input_scaling, self._target_scaling, self._flat)
        return twin

    def save(self, path: _files.Path) -> None:
        """Write the network to exactly this path, for `bpcore.load`. An old file stays whole."""
        _files.write(path, {"network": self.__getstate__()})

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Draw a small network with its weights and shortcuts. Needs matplotlib."""
        from bpcore._plots import draw_network

        return draw_network(self, axes)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "layers": self.layers,
            "hidden": self.hidden,
            "output": self.output,
            "shortcuts": self.shortcuts,
            "init": self._init,
            "auto_scale": self._auto_scale,
            "dtype": self._precision,
            "seed": self._seed,
            "had_trainer": self._had_trainer,
            "guessed_scaling": self._scaling_is_a_guess,
            "flat": self._flat,
            "input_names": self._input_names,
            "target_names": self._target_names,
            "parameters": self._parameters.copy(),
            "input_scaling": self._input_scaling and np.array(self._input_scaling),
            "target_scaling": self._target_scaling and np.array(self._target_scaling),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        shape = {name: state[name] for name in ("layers", "hidden", "output", "shortcuts")}
        topology = _topology.describe(**shape)
        # Checked first, so that a file cannot ask for more memory than it holds.
        parameters = _files.shaped(state, "parameters", topology.parameter_count)
        settings = {name: state[name] for name in ("init", "auto_scale", "dtype", "seed")}
        Network.__init__(self, **shape, **settings)
        self._parameters[:] = parameters
        self._had_trainer = _checks.flag("had_trainer", state["had_trainer"])
        guessed = state.get("guessed_scaling", False)
        self._scaling_is_a_guess = _checks.flag("guessed_scaling", guessed)
        self._input_names = saved_names(state["input_names"], self.layers[0])
        self._target_names = saved_names(state["target_names"], self.layers[-1])
        self._rebuild(
            saved_scaling(state["input_scaling"], self.layers[0]),
            saved_scaling(state["target_scaling"], self.layers[-1]),
            _checks.flag("flat", state["flat"]) and self.layers[-1] == 1,
        )

    def __repr__(self) -> str:
        parts = [repr(str(self._topology))]
        if self.hidden:
            uniform = len(set(self.hidden)) == 1
            parts.append(f"hidden={self.hidden[0] if uniform else list(self.hidden)!r}")
        parts.append(f"output={self.output!r}")
        if self.shortcuts == "all":
            parts.append("shortcuts='all'")
        parts += [f"dtype={self._precision!r}", f"{len(self._parameters):,} parameters"]
        if self._input_scaling:
            parts.append("scaled inputs" + (" and targets" if self._target_scaling else ""))
        return f"Network({', '.join(parts)})"
