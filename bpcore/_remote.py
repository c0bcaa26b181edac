"""Runs `train_many` on a `concurrent.futures.Executor`."""

import os
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from typing import Any, NamedTuple

from bpcore._arrays import Array
from bpcore._loading import restore_network
from bpcore._many import data_keys, train_here
from bpcore._patterns import Patterns
from bpcore._progress import ProgressBar
from bpcore._reports import Result
from bpcore._trainers.base import Trainer, restore_trainer
from bpcore._trainers.call import SLICE_SECONDS, StopRules

_LARGEST_CHUNK = 512


class Parcel(NamedTuple):
    """What a worker needs of one trainer. Pickle sends a chunk's shared patterns once."""

    network: dict[str, Any]
    patterns: Patterns
    state: dict[str, Any]


class Outcome(NamedTuple):
    parameters: Array
    state: dict[str, Any]
    result: Result


class Chunk:
    """One task. It is opaque to executors such as Dask's, which search lists and dicts for keys."""

    def __init__(self, parcels: list[Parcel], rules: StopRules, threads: int) -> None:
        self.parcels, self.rules, self.threads = parcels, rules, threads


def train_chunk(chunk: Chunk) -> list[Outcome]:
    """Train copies, so that even a pool of threads leaves the caller's trainers alone."""
    trainers = [
        restore_trainer(restore_network(parcel.network), parcel.patterns, parcel.state)
        for parcel in chunk.parcels
    ]
    results = train_here(trainers, chunk.rules, chunk.threads, ProgressBar(False, 0, "", ""))
    return [
        Outcome(trainer.network.parameters, trainer._state(), result)
        for trainer, result in zip(trainers, results, strict=True)
    ]


def train_remotely(
    trainers: list[Trainer], rules: StopRules, threads: int, executor: Executor, bar: ProgressBar
) -> list[Result]:
    if not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}")
    if rules.callback:
        raise ValueError("callback cannot be used with executor: it would only see a worker's copy")
    shared: dict[object, Patterns] = {}
    parcels = []
    for trainer, key in zip(trainers, data_keys(trainers), strict=True):
        rules.validation_patterns(trainer)
        patterns = shared.setdefault(key, trainer._patterns)
        parcels.append(Parcel(trainer.network.__getstate__(), patterns, trainer._state()))
    # An executor does not say how many workers it has, so this machine's cores are the guide.
    size = min(_LARGEST_CHUNK, max(1, -(-len(parcels) // (2 * (os.cpu_count() or 1)))))
    futures = []
    try:
        for start in range(0, len(parcels), size):
            chunk = Chunk(parcels[start : start + size], rules, threads)
            futures.append(executor.submit(train_chunk, chunk))
        waiting, done = set(futures), 0
        while waiting:
            finished, waiting = wait(waiting, SLICE_SECONDS, FIRST_COMPLETED)
            done += sum(len(future.result()) for future in finished)
            bar.show(done)
    finally:
        for future in futures:
            future.cancel()
    outcomes = [outcome for future in futures for outcome in future.result()]
    for trainer, outcome in zip(trainers, outcomes, strict=True):
        trainer.network._parameters[:] = outcome.parameters
        trainer._load_state(outcome.state)
    return [outcome.result for outcome in outcomes]
