"""Trains many networks at once: on vector lanes, on threads, or on an executor."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from bpcore import _checks, _threads
from bpcore._interrupts import deferred_interrupt
from bpcore._local import train_here
from bpcore._progress import ProgressBar
from bpcore._reports import Result
from bpcore._trainers.base import Trainer
from bpcore._trainers.stop_rules import StopRules

if TYPE_CHECKING:
    from concurrent.futures import Executor


def train_many(
    trainers: Iterable[Trainer],
    max_iterations: int,
    *,
    threads: int | None = None,
    executor: "Executor | None" = None,
    tolerance: float | None = None,
    target_error: float | None = None,
    max_seconds: float | None = None,
    validation: tuple[ArrayLike, ...] | None = None,
    patience: int | None = None,
    callback: Callable[[Any], object] | None = None,
    progress: bool | None = None,
) -> list[Result]:
    """Do `[t.train(max_iterations, ...) for t in trainers]`, only faster.

    Small networks of one shape on the same data train side by side, one in each vector lane. Other
    trainers run on threads. A network's result does not depend on `threads`, on `executor` or on
    the rest of the list. One that diverges gets `stop_reason="diverged"` and harms no other.

    Args:
        threads: The most threads to use. By default the free cores, or one for each of an
            executor's tasks.
        executor: Any `concurrent.futures.Executor`. It gets the trainers in chunks, and their new
            state is put back only once every chunk has succeeded.
        max_seconds: For each network, from when its own turn comes.
        callback: With one, the trainers run in turn on this thread.
        progress: Whether to show a bar, as for `train`. It counts finished networks.

    See `Trainer.train` for the other stop rules.
    """
    rules = StopRules(
        max_iterations, tolerance, target_error, max_seconds, validation, patience, callback
    )
    threads, trainers = _checks.threads(threads), _distinct(trainers)
    with _claimed(trainers), ProgressBar(progress, len(trainers), "train_many", "network") as bar:
        if executor is None:
            return train_here(trainers, rules, threads or _threads.default_threads(), bar)
        from bpcore._remote import train_remotely

        return train_remotely(trainers, rules, threads or 1, executor, bar)


def _distinct(trainers: Iterable[Trainer]) -> list[Trainer]:
    listed = _checks.list_of("trainers", trainers, Trainer)
    places: dict[int, int] = {}
    for place, trainer in enumerate(listed):
        first = places.setdefault(id(trainer._network), place)
        if first != place:
            clash = "are the same trainer" if listed[first] is trainer else "train the same network"
            raise ValueError(
                f"trainers[{first}] and trainers[{place}] {clash}: give each only once"
            )
    return listed


@contextlib.contextmanager
def _claimed(trainers: list[Trainer]) -> Iterator[None]:
    """An ExitStack would cost more than a short run does, and Ctrl-C could leave a claim held."""
    held = []
    try:
        with deferred_interrupt():
            for trainer in trainers:
                claim = trainer._run.claim
                claim.__enter__()
                held.append(claim)
        yield
    finally:
        with deferred_interrupt():
            for claim in held:
                claim.__exit__()
