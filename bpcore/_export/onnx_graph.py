"""A model as an ONNX graph."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bpcore._config import __version__
from bpcore._ensemble import Ensemble
from bpcore._export.snapshot import LEAKY_SLOPE, SOFTSIGN_LIMIT, Member, Snapshot, take_snapshot
from bpcore._network import Network

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, TensorProto

# Fixed and old, since onnx defaults to versions that runtimes cannot read yet.
_OPSET = 13
_IR_VERSION = 7
_OPERATORS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "softmax": "Softmax"}


def to_onnx(model: Network | Ensemble, *, dtype: DTypeLike | None = None) -> "ModelProto":
    """Return an ONNX model that computes `model.predict`, scaling included. Needs onnx.

    Its input "X" has shape (n, inputs) for any n, and its output "Y" is shaped as `predict`'s is.

    Args:
        model: A network or an ensemble.
        dtype: "float32" or "float64", for the input, the output and the weights. By default it is
            the model's own, and a float32 model with a column that float32 cannot resolve is
            refused.
    """
    snapshot = take_snapshot(model, dtype)
    graph = _Graph(snapshot.precision)
    predictions = [_predict(graph, member, "X") for member in snapshot.members]
    value = predictions[0] if len(predictions) == 1 else _average(graph, predictions)
    if snapshot.flat:
        graph.node("Squeeze", value, graph.constant([1], "int64"))
    return graph.finish(snapshot)


class _Graph:
    """Collects nodes and constants. Each method returns the name of the value that it adds."""

    def __init__(self, precision: str) -> None:
        try:
            from onnx import helper, numpy_helper
        except ImportError as error:
            raise ImportError("to_onnx needs onnx: python -m pip install onnx") from error
        self.precision = precision
        self._helper, self._from_array = helper, numpy_helper.from_array
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(self._nodes)}"
        self._nodes.append(self._helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, values: ArrayLike, dtype: str | None = None) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(self._from_array(np.asarray(values, dtype or self.precision), name))
        return name

    def widen(self, value: str) -> str:
        return self._cast(value, "float64")

    def narrow(self, value: str) -> str:
        return self._cast(value, "float32")

    def _cast(self, value: str, dtype: str) -> str:
        if self.precision == "float64":
            return value
        return self.node("Cast", value, to=self._element_type(dtype))

    def _element_type(self, dtype: str) -> int:
        return self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def finish(self, snapshot: Snapshot) -> "ModelProto":
        """Return the model whose output is the latest node's."""
        helper, element = self._helper, self._element_type(self.precision)
        self._nodes[-1].output[0] = "Y"
        output_shape: list[str | int] = ["n"] if snapshot.flat else ["n", snapshot.outputs]
        graph = helper.make_graph(
            self._nodes,
            "bpcore",
            [helper.make_tensor_value_info("X", element, ["n", snapshot.inputs])],
            [helper.make_tensor_value_info("Y", element, output_shape)],
            self._constants,
        )
        model: ModelProto = helper.make_model(
            graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="bpcore",
            producer_version=__version__,
        )
        columns = {"input_names": snapshot.input_names, "target_names": snapshot.target_names}
        helper.set_model_props(
            model, {key: json.dumps(names) for key, names in columns.items() if names}
        )
        return model


def _predict(graph: _Graph, member: Member, inputs: str) -> str:
    # Both scalings are written with two negations, which cancel exactly. ONNX Runtime drops a step
    # by a single constant that rounds to "+ 0" or "* 1" in float32, even from a float64 graph.
    if member.input_scaling:
        mean, scale = member.input_scaling
        centred = graph.node("Sub", graph.constant(mean, "float64"), graph.widen(inputs))
        inputs = graph.narrow(graph.node("Div", centred, graph.constant(-scale, "float64")))
    values = [inputs]
    for layer in member.layers.values():
        net = graph.constant(layer.biases)
        for source, weights in layer.links.items():
            net = graph.node("Gemm", values[source], graph.constant(weights), net)
        values.append(_activate(graph, layer.activation, net))
    if not member.target_scaling:
        return values[-1]
    mean, scale = member.target_scaling
    stretched = graph.node("Mul", graph.widen(values[-1]), graph.constant(-scale, "float64"))
    return graph.narrow(graph.node("Sub", graph.constant(mean, "float64"), stretched))


def _activate(graph: _Graph, activation: str, net: str) -> str:
    # LeakyRelu and Softsign are spelled out, since ONNX Runtime lacks them in float64.
    if activation == "leaky_relu":
        return graph.node("Max", net, graph.node("Mul", net, graph.constant(LEAKY_SLOPE)))
    if activation == "softsign":
        limits = graph.constant(-SOFTSIGN_LIMIT), graph.constant(SOFTSIGN_LIMIT)
        net = graph.node("Clip", net, *limits)
        return graph.node("Div", net, graph.node("Add", graph.node("Abs", net), graph.constant(1)))
    return net if activation == "linear" else graph.node(_OPERATORS[activation], net)


def _average(graph: _Graph, predictions: list[str]) -> str:
    total = graph.node("Sum", *map(graph.widen, predictions))
    return graph.narrow(graph.node("Div", total, graph.constant(len(predictions), "float64")))
