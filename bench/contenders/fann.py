"""FANN 2.2 through ctypes, with a whole run in one native call."""

import ctypes
import ctypes.util
import weakref
from collections.abc import Iterator
from ctypes import c_float, c_int, c_uint, c_void_p
from functools import partial
from itertools import repeat

import numpy as np

from bench import machine
from bench.entry import Entry, Run
from bench.workload import RPROP_FIRST_STEP, RPROP_GROWTH, Array, Problem

VERSION = "2"
TRAINING_TOLERANCE = 0.1
NOTE = (
    f"FANN clips derivatives, so it is allowed {TRAINING_TOLERANCE:.0%}. Its Rprop also moves a"
    " weight whose slope has changed sign, so only the first step of that is checked."
)

# (FANN's code, the steepness at which its function is the usual one)
ACTIVATIONS = {"linear": (0, 1.0), "sigmoid": (3, 0.5), "tanh": (5, 1.0), "softsign": (11, 1.0)}
ALGORITHMS = {"online": 0, "batch": 1, "rprop": 2}
LINEAR_ERROR = 0  # by default it stretches large errors
SIGNATURES = {
    "create_standard_array": (c_void_p, c_uint, c_void_p),
    "create_shortcut_array": (c_void_p, c_uint, c_void_p),
    "destroy": (None, c_void_p),
    "set_activation_function_layer": (None, c_void_p, c_int, c_int),
    "set_training_algorithm": (None, c_void_p, c_int),
    "set_train_error_function": (None, c_void_p, c_int),
    "set_learning_rate": (None, c_void_p, c_float),
    "set_rprop_delta_zero": (None, c_void_p, c_float),
    "train_on_data": (None, c_void_p, c_void_p, c_uint, c_uint, c_float),
    "test_data": (c_float, c_void_p, c_void_p),
}
ERROR_FIELDS = (("error", c_int), ("error_log", c_void_p), ("error_text", c_void_p))


class NetworkHead(ctypes.Structure):
    """The start of `struct fann`. FANN's own way to set weights takes quadratic time."""

    _fields_ = (
        *ERROR_FIELDS,
        ("rates", c_float * 3),
        ("network_type", c_int),
        ("layer_bounds", c_void_p * 2),
        ("unit_counts", c_uint * 3),
        ("weights", c_void_p),
    )


class Patterns(ctypes.Structure):
    """`struct fann_train_data`, over a problem's own arrays."""

    _fields_ = (*ERROR_FIELDS, ("counts", c_uint * 3), ("rows", c_void_p * 2))

    def __init__(self, problem: Problem) -> None:
        self.addresses = [
            table.ctypes.data + table.strides[0] * np.arange(len(table), dtype=np.uintp)
            for table in (problem.inputs, problem.targets)
        ]
        self.counts = (*problem.inputs.shape, problem.targets.shape[1])
        self.rows = tuple(addresses.ctypes.data for addresses in self.addresses)


def _open(name: str, real: type) -> ctypes.CDLL:
    path = ctypes.util.find_library(name)
    if path is None:
        raise ImportError(f"no lib{name}; Debian has it in libfann2")
    library = ctypes.CDLL(path)
    signatures = SIGNATURES | {
        "set_activation_steepness_layer": (None, c_void_p, real, c_int),
        "run": (c_void_p, c_void_p, c_void_p),
    }
    for function_name, (result, *arguments) in signatures.items():
        function = getattr(library, f"fann_{function_name}")
        function.restype, function.argtypes = result, arguments
    return library


LIBRARIES = {
    "float32": _open("floatfann", c_float),
    "float64": _open("doublefann", ctypes.c_double),
}


class Network:
    def __init__(self, problem: Problem, index: int = 0) -> None:
        self.problem, workload = problem, problem.workload
        self.library = fann = LIBRARIES[workload.dtype]
        sizes = (c_uint * len(workload.layers))(*workload.layers)
        create = (
            fann.fann_create_shortcut_array
            if workload.shortcuts
            else fann.fann_create_standard_array
        )
        self.handle = create(len(sizes), sizes)
        weakref.finalize(self, fann.fann_destroy, self.handle)

        for layer in workload.sources:
            code, steepness = ACTIVATIONS[workload.activation(layer)]
            fann.fann_set_activation_function_layer(self.handle, code, layer)
            fann.fann_set_activation_steepness_layer(self.handle, steepness, layer)
        weights = _in_fann_order(problem, index)
        address = NetworkHead.from_address(self.handle).weights
        ctypes.memmove(address, weights.ctypes.data, weights.nbytes)

    def train(self, patterns: Patterns, iterations: int) -> None:
        fann, workload = self.library, self.problem.workload
        fann.fann_set_training_algorithm(self.handle, ALGORITHMS[workload.method])
        fann.fann_set_train_error_function(self.handle, LINEAR_ERROR)
        fann.fann_set_learning_rate(self.handle, workload.learning_rate)
        # It grows the first step before taking it.
        fann.fann_set_rprop_delta_zero(self.handle, RPROP_FIRST_STEP / RPROP_GROWTH)
        unreachable_error = -1.0
        fann.fann_train_on_data(
            self.handle, ctypes.byref(patterns), iterations, 0, unreachable_error
        )

    def outputs(self) -> Array:
        outputs = np.empty_like(self.problem.targets)
        for pattern, row in zip(self.problem.inputs, outputs, strict=True):
            address = self.library.fann_run(self.handle, pattern.ctypes.data)
            ctypes.memmove(row.ctypes.data, address, row.nbytes)
        return outputs


def entries(problem: Problem) -> Iterator[Entry]:
    workload = problem.workload
    # Its shortcuts link every pair of layers or none.
    partly_linked = workload.shortcuts == "input-output" and len(workload.layers) > 3
    if partly_linked or workload.hidden not in ACTIVATIONS:
        return
    if workload.method == "predict":
        yield Entry("", partial(_start_prediction, problem))
    elif workload.method in ALGORITHMS:
        checked = 1 if workload.method == "rprop" else None
        yield Entry("", partial(_start_training, problem), TRAINING_TOLERANCE, checked)


def _start_training(problem: Problem) -> Run:
    networks = [Network(problem, index) for index in range(problem.workload.networks)]
    patterns = Patterns(problem)
    return Run(
        lambda count: machine.share_out(lambda network: network.train(patterns, count), networks),
        lambda: [network.outputs() for network in networks],
    )


def _start_prediction(problem: Problem) -> Run:
    """Its best case: pointers are made beforehand, and no array is made of the outputs."""
    network = Network(problem)
    argument: object
    if problem.workload.patterns == 1:
        predict, argument = network.library.fann_run, problem.inputs.ctypes.data
    else:
        predict, argument = network.library.fann_test_data, ctypes.byref(Patterns(problem))
    handle = network.handle

    def advance(iterations: int) -> None:
        for _ in repeat(None, iterations):
            predict(handle, argument)

    return Run(advance, network.outputs)


def _in_fann_order(problem: Problem, index: int) -> Array:
    """Unit by unit, with the bias after the weights from the unit's first source layer."""
    weights, biases = problem.workload.split(problem.parameters[index])
    layers = []
    for layer, sources in problem.workload.sources.items():
        first, *others = (weights[source, layer] for source in sources)
        layers.append(np.vstack([first, biases[layer], *others]).T.ravel())
    return np.concatenate(layers)
