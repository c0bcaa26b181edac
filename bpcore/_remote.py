"""Runs `train_many` on a `concurrent.futures.Executor`."""

import math
import os
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from typing import Any, NamedTuple

from bpcore._arrays import Array
from bpcore._interrupts import deferred_interrupt
from bpcore._loading import restore_network
from bpcore._local import train_here
from bpcore._patterns import Patterns, data_keys
from bpcore._progress import ProgressBar
from bpcore._reports import Result
from bpcore._trainers.base import Trainer, restore_trainer
from bpcore._trainers.call import SLICE_SECONDS
from bpcore._trainers.stop_rules import StopRules
from bpcore._trainers.validation import Validation

_LANE_CHUNK = 256  # enough networks to keep refilling the lanes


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
    if not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, got {type(executor).__name__} "
            "(for a Dask client, pass client.get_executor())"
        )
    if rules.callback is not None:
        raise ValueError("callback cannot be used with executor: it would only see a worker's copy")
    parcels, size = _pack(trainers, rules), _chunk_size(trainers)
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
    with deferred_interrupt():
        for trainer, outcome in zip(trainers, outcomes, strict=True):
            trainer.network._parameters[:] = outcome.parameters
            trainer._load_state(outcome.state)
    return [outcome.result for outcome in outcomes]


def _pack(trainers: list[Trainer], rules: StopRules) -> list[Parcel]:
    shared: dict[object, Patterns] = {}
    parcels = []
    keys = data_keys([trainer._patterns for trainer in trainers])
    for trainer, values in zip(trainers, keys, strict=True):
        if rules.validation is not None:
            Validation(trainer, rules.validation)  # refuse a bad set before anything is sent
        own = trainer._patterns
        patterns = shared.setdefault((values, own.labels, own.input_names, own.target_names), own)
        parcels.append(Parcel(trainer.network.__getstate__(), patterns, trainer._state()))
    return parcels


def _chunk_size(trainers: list[Trainer]) -> int:
    """An executor does not say how many workers it has.

    So there are at least two chunks for each core of this machine, and more for a long list. The
    square root balances the workers that can be kept busy against the copies of the data sent.
    """
    on_lanes = all(trainer._run.lane_key for trainer in trainers)
    largest = _LANE_CHUNK if on_lanes else math.ceil(math.sqrt(len(trainers)))
    return max(1, min(largest, math.ceil(len(trainers) / (2 * (os.cpu_count() or 1)))))
