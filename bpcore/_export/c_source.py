"""A model as one C99 file."""

from collections.abc import Iterator

from numpy.typing import DTypeLike

from bpcore._arrays import Array
from bpcore._config import __version__
from bpcore._ensemble import Ensemble
from bpcore._export.c_text import block, check_identifier, comment, constant_array, loop, quoted
from bpcore._export.snapshot import LEAKY_SLOPE, SOFTSIGN_LIMIT, Member, Snapshot, take_snapshot
from bpcore._network import Network

# In these templates, {real} is float or double, and {f} ends its literals and math functions.
_ADD_LINK = """\
/* weights holds one row for each source unit. */
static void {name}_add_link(
    const {real} *source, long sources, const {real} *weights, {real} *net, long units
) {{
    for (long i = 0; i < sources; i++) {{
        const {real} value = source[i];
        for (long j = 0; j < units; j++)
            net[j] += value * weights[i * units + j];
    }}
}}"""

# Each changes net[0..units) in place, and passes NaN on.
_ACTIVATIONS = {
    "sigmoid": [loop("units", "net[i] = 1 / (1 + exp{f}(-net[i]));")],
    "tanh": [loop("units", "net[i] = tanh{f}(net[i]);")],
    "relu": [loop("units", "net[i] = net[i] < 0 ? 0 : net[i];")],
    "leaky_relu": [loop("units", "net[i] = net[i] < 0 ? {slope}{f} * net[i] : net[i];")],
    "softsign": [
        loop(
            "units",
            "net[i] = fabs{f}(net[i]) > {limit}{f} ? (net[i] < 0 ? -1.0{f} : 1.0{f})"
            " : net[i] / (1 + fabs{f}(net[i]));",
        )
    ],
    "softmax": [
        "{real} largest = net[0], total = 0;",
        loop("units", "largest = net[i] > largest ? net[i] : largest;"),
        loop("units", "total += net[i] = exp{f}(net[i] - largest);"),
        loop("units", "net[i] /= total;"),
    ],
}


def to_c(model: Network | Ensemble, name: str, *, dtype: DTypeLike | None = None) -> str:
    """Return C99 source that defines `void <name>_predict(const float *x, float *y)`.

    The function computes `model.predict` for one row, scaling included. It needs only math.h, and
    keeps no state. The macros `<NAME>_INPUTS` and `<NAME>_OUTPUTS` give the lengths of x and y.

    Args:
        model: A network or an ensemble.
        name: A C identifier, which starts every name that the file defines.
        dtype: "float32" (float) or "float64" (double), for x, y and the weights. By default it is
            the model's own, and a float32 model with a column that float32 cannot resolve is
            refused.
    """
    check_identifier(name)
    return "\n\n".join(_Writer(take_snapshot(model, dtype), name).sections()) + "\n"


class _Writer:
    def __init__(self, snapshot: Snapshot, name: str) -> None:
        self.snapshot, self.name = snapshot, name
        self.real, self.suffix = (
            ("float", "f") if snapshot.precision == "float32" else ("double", "")
        )
        self.inputs, self.outputs = f"{name.upper()}_INPUTS", f"{name.upper()}_OUTPUTS"

    def sections(self) -> Iterator[str]:
        yield comment(list(self._description()))
        yield "#include <math.h>"
        yield (
            f"#define {self.inputs} {self.snapshot.inputs}\n"
            f"#define {self.outputs} {self.snapshot.outputs}"
        )
        yield self._signature(f"{self.name}_predict") + ";"
        yield from self._helpers()
        members = self.snapshot.members
        if len(members) == 1:
            yield from self._network(members[0], self.name, storage="")
            return
        prefixes = [f"{self.name}_network_{place}" for place in range(len(members))]
        for member, prefix in zip(members, prefixes, strict=True):
            yield from self._network(member, prefix, storage="static ")
        yield self._average(prefixes)

    def _description(self) -> Iterator[str]:
        yield f"Written by bpcore {__version__}. Link with -lm."
        yield ""
        yield f"{self.name}_predict reads {self.inputs} values from x and writes {self.outputs}"
        yield "to y, in the units of the training data. It keeps no state, so threads may share it."
        for array, names in ("x", self.snapshot.input_names), ("y", self.snapshot.target_names):
            if names:
                yield ""
                yield from (f"{array}[{place}]  {quoted(text)}" for place, text in enumerate(names))

    def _signature(self, function: str) -> str:
        return f"void {function}(const {self.real} *x, {self.real} *y)"

    def _helpers(self) -> Iterator[str]:
        """Only those that are called, since an unused function draws a warning."""
        fields = {"real": self.real, "f": self.suffix}
        yield _ADD_LINK.format(name=self.name, **fields)
        members = self.snapshot.members
        used = {layer.activation for member in members for layer in member.layers.values()}
        for activation, templates in _ACTIVATIONS.items():
            if activation in used:
                yield block(
                    f"static void {self.name}_{activation}({self.real} *net, long units)",
                    [
                        t.format(slope=LEAKY_SLOPE, limit=SOFTSIGN_LIMIT, **fields)
                        for t in templates
                    ],
                )

    def _network(self, member: Member, prefix: str, storage: str) -> Iterator[str]:
        """One network's constants, then its function."""
        arrays: dict[str, Array] = {}

        def constant(label: str, values: Array) -> str:
            arrays[f"{prefix}_{label}"] = values
            return f"{prefix}_{label}"

        body, values = [], {0: "x"}
        if member.input_scaling:
            mean = constant("input_mean", member.input_scaling.mean)
            scale = constant("input_scale", member.input_scaling.scale)
            values[0] = "layer_0"
            scaled = self._narrow(f"({self._widen('x[i]')} - {mean}[i]) / {scale}[i]")
            body += [*self._new_layer("layer_0", self.inputs, scaled), ""]
        for target, layer in member.layers.items():
            net, units = f"layer_{target}", len(layer.biases)
            body += self._new_layer(net, units, constant(f"biases_{target}", layer.biases) + "[i]")
            for source, matrix in layer.links.items():
                weights = constant(f"weights_{source}_{target}", matrix)
                arguments = f"{values[source]}, {len(matrix)}, {weights}, {net}, {units}"
                body.append(f"{self.name}_add_link({arguments});")
            if layer.activation != "linear":
                body.append(f"{self.name}_{layer.activation}({net}, {units});")
            body.append("")
            values[target] = net
        output = f"{net}[i]"
        if member.target_scaling:
            mean = constant("target_mean", member.target_scaling.mean)
            scale = constant("target_scale", member.target_scaling.scale)
            output = self._narrow(f"{self._widen(output)} * {scale}[i] + {mean}[i]")
        body.append(loop(self.outputs, f"y[i] = {output};"))
        yield from (constant_array(name, array) for name, array in arrays.items())
        yield block(storage + self._signature(f"{prefix}_predict"), body)

    def _new_layer(self, array: str, units: int | str, value: str) -> list[str]:
        return [f"{self.real} {array}[{units}];", loop(units, f"{array}[i] = {value};")]

    def _average(self, prefixes: list[str]) -> str:
        count = len(prefixes)
        table = f"static void (*const networks[{count}])(const {self.real} *, {self.real} *) ="
        add_one = [
            "networks[k](x, prediction);",
            loop(self.outputs, f"total[i] += {self._widen('prediction[i]')};"),
        ]
        return block(
            self._signature(f"{self.name}_predict"),
            [
                block(table, [f"{prefix}_predict," for prefix in prefixes]) + ";",
                f"{self.real} prediction[{self.outputs}];",
                f"double total[{self.outputs}] = {{0}};",
                block(f"for (long k = 0; k < {count}; k++)", add_one),
                loop(self.outputs, f"y[i] = {self._narrow(f'total[i] / {count}')};"),
            ],
        )

    def _widen(self, value: str) -> str:
        return value if self.real == "double" else f"(double){value}"

    def _narrow(self, value: str) -> str:
        return value if self.real == "double" else f"(float)({value})"
