"""Runs `train_many` in this process: on vector lanes, on threads, or in turn."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from bpcore._interrupts import deferred_interrupt
from bpcore._patterns import data_keys
from bpcore._progress import ProgressBar
from bpcore._reports import Result
from bpcore._trainers.base import Trainer
from bpcore._trainers.call import SLICE_SECONDS, Call
from bpcore._trainers.stop_rules import StopRules

if TYPE_CHECKING:
    from bpcore._kernels.interface import Team


def train_here(
    trainers: list[Trainer], rules: StopRules, threads: int, bar: ProgressBar
) -> list[Result]:
    calls = [Call(trainer, rules) for trainer in trainers]
    convoys, others = _sort_onto_lanes(calls) if rules.callback is None else ([], calls)
    done = 0
    for convoy in convoys:
        _run_on_lanes(convoy, threads, bar, done)
        done += len(convoy)
    if rules.callback is None and threads > 1 and len(others) > 1:
        _run_on_threads(others, threads, bar, done)
    else:
        _run_in_turn(others, threads, bar, done)
    bar.show(len(calls))
    return [call.result() for call in calls]


def _sort_onto_lanes(calls: list[Call]) -> tuple[list[list[Call]], list[Call]]:
    """Return the groups that can share lanes, and the calls that cannot run on lanes at all."""
    alike: dict[Hashable, list[Call]] = {}
    others = []
    for call in calls:
        lane_key = call.run.lane_key
        if lane_key is None:
            others.append(call)
        else:
            alike.setdefault((lane_key, call.trainer._network._model_key), []).append(call)
    convoys: dict[Hashable, list[Call]] = {}
    for number, group in enumerate(alike.values()):
        keys = data_keys([call.trainer._patterns for call in group])
        for call, data_key in zip(group, keys, strict=True):
            convoys.setdefault((number, data_key), []).append(call)
    return list(convoys.values()), others


def _run_on_lanes(calls: list[Call], threads: int, bar: ProgressBar, done: int) -> None:
    kernels, max_seconds = calls[0].trainer._network._kernels, calls[0].rules.max_seconds
    owners = {call.run: call for call in calls}
    running, longest = list(owners), 0.0
    try:
        for call in calls:
            call.start()
        while running:
            seconds = min(SLICE_SECONDS, max_seconds - longest)
            running = kernels.advance_on_lanes(running, threads, seconds)
            # Only the front of the queue has been on the lanes.
            front = itertools.takewhile(lambda run: run.seconds, running)
            times = [run.seconds for run in front if not owners[run].clock(run.seconds)]
            longest = max(times, default=0)
            bar.show(done + len(calls) - len(running))
    finally:
        for call in calls:
            call.seconds = call.run.seconds
            call.end()


def _run_in_turn(calls: list[Call], threads: int, bar: ProgressBar, done: int) -> None:
    for finished, call in enumerate(calls, done):
        _run_alone(call, threads, None, functools.partial(bar.show, finished))
        bar.show(finished + 1)


def _run_on_threads(calls: list[Call], threads: int, bar: ProgressBar, done: int) -> None:
    """This thread only waits, so that it is free to see Ctrl-C and to draw the bar."""
    import queue
    from concurrent.futures import Future, ThreadPoolExecutor

    builds = {call.trainer._network._kernels for call in calls}
    teams = {kernels: kernels.Team(watches_signals=False) for kernels in builds}
    finished: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()

    pool = ThreadPoolExecutor(threads, thread_name_prefix="bpcore")
    try:
        # A pool that is interrupted while it starts a thread would not wait for that thread.
        with deferred_interrupt():
            for call in calls:
                team = teams[call.trainer._network._kernels]
                pool.submit(_run_alone, call, 1, team, lambda: None).add_done_callback(finished.put)
        total = done + len(calls)
        while done < total:
            with contextlib.suppress(queue.Empty):
                finished.get(timeout=SLICE_SECONDS).result()
                done += 1
            bar.show(done)
    finally:
        with deferred_interrupt():
            for team in teams.values():
                team.cancel()
            pool.shutdown(cancel_futures=True)


def _run_alone(call: Call, threads: int, team: "Team | None", watch: Callable[[], None]) -> None:
    """Run a call to its end on at most this many threads, and `watch` between its slices."""
    run, own = call.run, call.run.threads
    try:
        run.threads, run.team = min(own or threads, threads), team
        call.start()
        while not call.advance():
            watch()
    finally:
        run.threads, run.team = own, None
        call.end()
