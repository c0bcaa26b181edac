"""The simulated annealing of Heaton's training interface."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from bpcore import _checks
from bpcore._network import Network
from bpcore._trainers.base import Common, Trainer


class SimulatedAnnealing(Trainer):
    """A random walk through the parameters. The trainer's `network` is the best state seen.

    One iteration is `cycles` proposals, while the temperature T falls geometrically from
    `start_temperature` to `stop_temperature`. With heat = T / start_temperature, a proposal adds
    uniform(-0.5, 0.5) * heat to every parameter.

    Args:
        acceptance: "greedy" keeps a proposal only if it lowers the objective. "metropolis" also
            keeps a worse one, with probability exp(-rise / (0.02 * heat * objective)).

    See `Trainer` for the keywords that every method takes.
    """

    _method = "annealing"

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        start_temperature: float = 10.0,
        stop_temperature: float = 2.0,
        cycles: int = 100,
        acceptance: str = "greedy",
        **common: Unpack[Common],
    ) -> None:
        self._settings = {
            "start_temperature": _checks.positive("start_temperature", start_temperature),
            "stop_temperature": _checks.positive("stop_temperature", stop_temperature),
            "cycles": _checks.whole_number("cycles", cycles, 1, 10**9),
            "acceptance": _checks.choice("acceptance", acceptance, ("greedy", "metropolis")),
        }
        if stop_temperature > start_temperature:
            raise ValueError(
                f"stop_temperature must be at most start_temperature={start_temperature!r}, "
                f"got {stop_temperature!r}"
            )
        super().__init__(network, X, Y, **common)

    def _native_settings(self) -> dict[str, Any]:
        settings = self._settings
        return {
            "cycles": settings["cycles"],
            "cooling": settings["stop_temperature"] / settings["start_temperature"],
            "metropolis": settings["acceptance"] == "metropolis",
        }
