"""The genetic algorithm of Heaton's training interface."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bpcore import _checks
from bpcore._network import Network
from bpcore._trainers.base import Common, Trainer

MAX_GENES = 100_000_000
_FOUNDERS = -2  # the random stream's purpose


class GeneticAlgorithm(Trainer):
    """Evolves a population of parameter vectors. One iteration is one generation.

    The best `mating_fraction` of the population are mothers. Each takes a father from the best
    twice that fraction, and exchanges one run of a third of the genes with him. Their two children
    replace the worst members, so the best is never lost. It is the trainer's `network`.

    Args:
        population: The number of members. The first is the network as it is given, and the others
            lie within `mutation_scale` of it.
        mutation_rate: The chance that a child gets Gaussian noise on all of its genes.
        mating_fraction: Below 0.5.
        mutation_scale: The largest deviation of that noise. Each mutation halves it 0 to 5 times.

    See `Trainer` for the keywords that every method takes.
    """

    _method = "genetic"

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        population: int = 500,
        mutation_rate: float = 0.1,
        mating_fraction: float = 0.25,
        mutation_scale: float = 2.0,
        **common: Unpack[Common],
    ) -> None:
        self._settings = {
            "population": _checks.whole_number("population", population, 3, 1_000_000),
            "mutation_rate": _checks.number("mutation_rate", mutation_rate, at_least=0, at_most=1),
            "mating_fraction": _checks.number(
                "mating_fraction", mating_fraction, above=0, below=0.5
            ),
            "mutation_scale": _checks.positive("mutation_scale", mutation_scale),
        }
        if self._mothers() == 0:
            raise ValueError(
                f"mating_fraction={mating_fraction!r} of population={population} leaves no "
                "parents: raise one of them"
            )
        super().__init__(network, X, Y, **common)

    def _mothers(self) -> int:
        return int(self._settings["population"] * self._settings["mating_fraction"])

    def _check_network(self) -> None:
        population, size = self._settings["population"], len(self._network._parameters)
        if population * size > MAX_GENES:
            raise ValueError(
                f"population={population} of {size:,} parameters each passes the limit of "
                f"{MAX_GENES:,} genes: lower it, or use a gradient method such as Adam"
            )

    @classmethod
    def _state_rows(cls, settings: dict[str, Any]) -> int:
        return int(settings["population"])

    def _native_settings(self) -> dict[str, Any]:
        return {**self._settings, "mothers": self._mothers()}

    def _initialise_state(self) -> None:
        network, members = self._network, self._run.state
        noise = np.zeros(members.size, network.dtype)
        spans = [(members.shape[1], members.size, self._settings["mutation_scale"])]
        network._kernels.scatter(noise, spans, self._settings["seed"], _FOUNDERS)
        np.add(network._parameters, noise.reshape(members.shape), out=members)
