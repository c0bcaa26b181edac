"""One workload: check and time every form of every contender."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bench import timing
from bench.agreement import find_fault
from bench.contenders import LIBRARY, Contenders
from bench.workload import Workload, make_problem

# Drift cannot close a gap this wide, so a form that far behind the leading peer is timed once.
FINALIST_MARGIN = 1.6


@dataclass(frozen=True)
class Time:
    contender: str
    form: str
    seconds: float  # for one pattern of one network, or for the whole of a timed fit
    fault: str | None = None  # why this time does not count


@dataclass(frozen=True)
class Outcome:
    times: Sequence[Time]

    def best(self, *contenders: str) -> Time | None:
        counted = [time for time in self.times if time.contender in contenders and not time.fault]
        return min(counted, key=lambda time: time.seconds, default=None)

    @property
    def library(self) -> Time | None:
        return self.best(LIBRARY)

    @property
    def fastest_peer(self) -> Time | None:
        return self.best(*{time.contender for time in self.times} - {LIBRARY})

    @property
    def ratio(self) -> float | None:
        if self.library and self.fastest_peer:
            return self.fastest_peer.seconds / self.library.seconds
        return None

    @property
    def faults(self) -> list[Time]:
        return [time for time in self.times if time.fault]


def race(
    workload: Workload,
    contenders: Contenders,
    repeats: int = timing.REPEATS,
    least_iterations: int = 1,
) -> Outcome:
    problem = make_problem(workload)
    patterns = workload.patterns * workload.networks

    times, starts, counts = [], [], []
    for name, contender in contenders.items():
        for entry in contender.entries(problem):
            # The check comes first, so that it also takes compilation out of the timings.
            fault = find_fault(entry, problem)
            count, seconds = timing.calibrate(entry.start)
            times.append(Time(name, entry.form, seconds / patterns, fault))
            starts.append(entry.start)
            counts.append(max(count, least_iterations))

    finalists = _finalists(times)
    final_seconds = timing.take_turns(
        [starts[index] for index in finalists], [counts[index] for index in finalists], repeats
    )
    for index, seconds in zip(finalists, final_seconds, strict=True):
        times[index] = replace(times[index], seconds=seconds / patterns)
    return Outcome(times)


def _finalists(times: Sequence[Time]) -> list[int]:
    leader = Outcome(times).fastest_peer
    limit = FINALIST_MARGIN * leader.seconds if leader else 0.0
    return [
        index
        for index, time in enumerate(times)
        if not time.fault and (time.contender == LIBRARY or time.seconds <= limit)
    ]
