"""The standard workloads, each with its goal as a ratio to the fastest peer."""

import argparse
from functools import partial
from typing import NamedTuple

from bench import timing
from bench.contenders import Contenders
from bench.race import Outcome, race
from bench.time_to_fit import WORKLOAD as FIT_WORKLOAD
from bench.time_to_fit import race_to_fit
from bench.workload import Workload


class Row(NamedTuple):
    workload: Workload
    goal: float
    least_iterations: int = 1


_tanh = partial(Workload, hidden="tanh", output="linear")
_relu = partial(Workload, hidden="relu", output="linear")

FIT_ROW = 16
ROWS = {
    1: Row(Workload("online", (2, 4, 1), 4), 1),
    2: Row(Workload("online", (21, 16, 3), 3_600), 2.5),
    3: Row(Workload("online", (64, 32, 10), 1_792), 3),
    4: Row(Workload("online", (784, 128, 10), 2_000), 2),
    5: Row(_tanh("adam", (8, 32, 32, 1), 16_384, batch_size=32), 4),
    6: Row(_relu("adam", (64, 64, 10), 8_192, batch_size=32), 3),
    7: Row(_relu("adam", (20, 100, 1), 16_000, batch_size=200), 1.8),
    # A call ends with a forward pass for its error, which would weigh on a run of three iterations.
    8: Row(_relu("adam", (784, 256, 128, 10), 8_192, batch_size=128), 1.15, least_iterations=20),
    9: Row(_tanh("adam", (4, 32, 16, 4), 10_000), 1.8),
    10: Row(Workload("rprop", (21, 16, 3), 3_600), 2),
    11: Row(Workload("rprop", (8, 32, 32, 1), 16_384), 1.6),
    12: Row(_tanh("predict", (8, 32, 32, 1), 1), 1.5),
    13: Row(_tanh("predict", (8, 32, 32, 1), 100_000), 2),
    # Each network has a fixed cost in Python, which only a long run makes small.
    14: Row(Workload("online", (2, 4, 1), 4, networks=1_024), 6, least_iterations=10_000),
    15: Row(Workload("online", (8, 8, 1), 256, networks=256), 5, least_iterations=2_000),
    FIT_ROW: Row(FIT_WORKLOAD, 10),
}


def add_rows_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rows",
        nargs="+",
        type=int,
        choices=ROWS,
        default=list(ROWS),
        metavar="ROW",
        help=f"row numbers, 1 to {len(ROWS)} (default: all)",
    )


def race_row(number: int, contenders: Contenders, repeats: int = timing.REPEATS) -> Outcome:
    if number == FIT_ROW:
        return race_to_fit(contenders, repeats)
    return race(ROWS[number].workload, contenders, repeats, ROWS[number].least_iterations)
