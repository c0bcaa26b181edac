"""Trains many networks at once: on vector lanes, on threads, or on an executor."""

import contextlib
import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from bpcore import _checks, _threads
from bpcore._progress import ProgressBar
from bpcore._reports import Result
from bpcore._trainers.base import Trainer
from bpcore._trainers.call import SLICE_SECONDS, Call, StopRules

if TYPE_CHECKING:
    from concurrent.futures import Executor


def train_many(
    trainers: Iterable[Trainer],
    max_iterations: int,
    *,
    threads: int | None = None,
    executor: "Executor | None" = None,
    progress: bool | None = None,
    **stop_rules: Any,
) -> list[Result]:
    """Do `[t.train(max_iterations, **stop_rules) for t in trainers]`, only faster.

    Small networks of one shape on the same data train side by side, one in each vector lane. Other
    trainers run on threads. A network's result does not depend on `threads`, on `executor` or on the
    rest of the list. One that diverges gets `stop_reason="diverged"` and harms no other.

    Args:
        threads: The most threads to use. By default the free cores, or one for each of an
            executor's tasks.
        executor: Any `concurrent.futures.Executor`. It gets the trainers in chunks, and their new
            state is put back only once every chunk has succeeded.
        progress: Whether to show a bar, as for `train`. It counts finished networks.
        stop_rules: `tolerance`, `target_error`, `max_seconds` (for each network), `validation`,
            `patience` and `callback`. With a callback, the trainers run in turn on this thread.
    """
    if "checkpoint" in stop_rules:
        raise TypeError("train_many takes no checkpoint: save each trainer when it returns")
    rules, threads = StopRules(max_iterations, **stop_rules), _checks.threads(threads)
    trainers = _distinct(trainers)
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(ProgressBar(progress, len(trainers), "train_many", "network"))
        for trainer in trainers:
            stack.enter_context(trainer._run.claim)
        if executor is None:
            return train_here(trainers, rules, threads or _threads.default_threads(), bar)
        from bpcore._remote import train_remotely

        return train_remotely(trainers, rules, threads or 1, executor, bar)


def _distinct(trainers: Iterable[Trainer]) -> list[Trainer]:
    if not isinstance(trainers, Iterable):
        raise TypeError(f"trainers must be a list of Trainer, got {type(trainers).__name__}")
    listed = list(trainers)
    places: dict[int, int] = {}
    for place, trainer in enumerate(listed):
        if not isinstance(trainer, Trainer):
            raise TypeError(f"trainers[{place}] must be a Trainer, got {type(trainer).__name__}")
        first = places.setdefault(id(trainer._network), place)
        if first != place:
            clash = "are the same trainer" if listed[first] is trainer else "train the same network"
            raise ValueError(
                f"trainers[{first}] and trainers[{place}] {clash}: give each only once"
            )
    return listed


def data_keys(trainers: list[Trainer]) -> list[Hashable]:
    """A key for each trainer, equal for those whose patterns have equal values."""
    places = [trainer._patterns.memory_key() for trainer in trainers]
    examples = dict(zip(places, trainers, strict=True))
    if len(examples) == 1:
        return list(places)
    fingerprints = {place: trainer._patterns.fingerprint() for place, trainer in examples.items()}
    return [fingerprints[place] for place in places]


def train_here(
    trainers: list[Trainer], rules: StopRules, threads: int, bar: ProgressBar
) -> list[Result]:
    calls = [Call(trainer, rules) for trainer in trainers]
    convoys, others = _sort_onto_lanes(calls)
    done = 0
    for convoy in convoys:
        _run_on_lanes(convoy, threads, bar, done)
        done += len(convoy)
    if rules.callback or threads == 1 or len(others) == 1:
        _run_in_turn(others, threads, bar, done)
    elif others:
        _run_on_threads(others, threads, bar, done)
    bar.show(len(calls))
    return [call.result() for call in calls]


def _sort_onto_lanes(calls: list[Call]) -> tuple[list[list[Call]], list[Call]]:
    """Return the groups that can share lanes, and the calls that cannot run on lanes at all."""
    suited, others = [], []
    for call in calls:
        lane_key = None if call.rules.callback else call.run.lane_key
        if lane_key is None:
            others.append(call)
        else:
            suited.append((call, lane_key))
    convoys: dict[Hashable, list[Call]] = {}
    data = data_keys([call.trainer for call, _ in suited])
    for (call, lane_key), data_key in zip(suited, data, strict=True):
        network = call.trainer._network
        scalings = [
            scaling and (scaling.mean.tobytes(), scaling.scale.tobytes())
            for scaling in (network._input_scaling, network._target_scaling)
        ]
        key = (lane_key, data_key, network._kernels, network._topology.key, *scalings)
        convoys.setdefault(key, []).append(call)
    return list(convoys.values()), others


def _run_on_lanes(calls: list[Call], threads: int, bar: ProgressBar, done: int) -> None:
    kernels, max_seconds = calls[0].trainer._network._kernels, calls[0].rules.max_seconds
    owners = {call.run: call for call in calls}
    running = list(owners)
    with contextlib.ExitStack() as stack:
        for call in calls:
            stack.enter_context(call)
        while running:
            running = kernels.advance_on_lanes(running, threads, min(SLICE_SECONDS, max_seconds))
            # Only the front of the queue has been on the lanes.
            for run in itertools.takewhile(lambda run: run.seconds, running):
                owners[run].clock(run.seconds)
            bar.show(done + len(calls) - len(running))
    for call in calls:
        call.seconds = call.run.seconds


def _run_in_turn(calls: list[Call], threads: int, bar: ProgressBar, done: int) -> None:
    for finished, call in enumerate(calls, done):
        with _thread_limit(call, threads), call:
            while not call.advance():
                bar.show(finished)
        bar.show(finished + 1)


def _run_on_threads(calls: list[Call], threads: int, bar: ProgressBar, done: int) -> None:
    """This thread only waits, so that it is free to see Ctrl-C and to draw the bar."""
    import queue
    import threading
    from concurrent.futures import Future, ThreadPoolExecutor

    stopping = threading.Event()
    builds = {call.trainer._network._kernels for call in calls}
    teams = {kernels: kernels.Team(watches_signals=False) for kernels in builds}
    finished: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()

    def work(call: Call) -> None:
        team = teams[call.trainer._network._kernels]
        with _thread_limit(call, 1), call:
            while not (stopping.is_set() or call.advance(team)):
                pass

    pool = ThreadPoolExecutor(threads, thread_name_prefix="bpcore")
    try:
        for call in calls:
            pool.submit(work, call).add_done_callback(finished.put)
        total = done + len(calls)
        while done < total:
            with contextlib.suppress(queue.Empty):
                finished.get(timeout=SLICE_SECONDS).result()
                done += 1
            bar.show(done)
    finally:
        stopping.set()
        for team in teams.values():
            team.cancel()
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _thread_limit(call: Call, threads: int) -> Iterator[None]:
    own = call.run.threads
    call.run.threads = min(own or threads, threads)
    try:
        yield
    finally:
        call.run.threads = own
