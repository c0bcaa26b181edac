"""bpcore and its peers, one module each, imported only when asked for."""

import argparse
import importlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol, cast

from bench.entry import Entry
from bench.workload import Problem


class Contender(Protocol):
    """A module here. It may also have a `NOTE` to print, and a `fit` for `bench.time_to_fit`."""

    VERSION: str

    def entries(self, problem: Problem) -> Iterator[Entry]:
        """Each form in which this contender can do the problem; none if it cannot."""


class Peer(NamedTuple):
    name: str
    module: str


Contenders = Mapping[str, Contender]

LIBRARY = "bpcore"
PEERS = {
    "numba": Peer("Numba", "numba_loops"),
    "jax": Peer("JAX", "jax_scan"),
    "fann": Peer("FANN", "fann"),
    "torch": Peer("PyTorch", "pytorch"),
    "sklearn": Peer("scikit-learn", "scikit_learn"),
    "numpy": Peer("NumPy", "numpy_blocks"),
    "onnxruntime": Peer("ONNX Runtime", "onnx_runtime"),
}


def add_peers_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=[*PEERS, "none"],
        default=list(PEERS),
        help="the peers to time (default: all); 'none' times bpcore alone",
    )


def load(peers: Iterable[str] = ()) -> tuple[Contenders, dict[str, str]]:
    """bpcore and the peers that import, and for each one that does not, the reason."""
    found, missing = {}, {}
    for name, module in [(LIBRARY, "library"), *(PEERS[key] for key in peers if key != "none")]:
        try:
            found[name] = cast(Contender, importlib.import_module(f"{__name__}.{module}"))
        except ImportError as error:
            missing[name] = str(error)
    return found, missing
