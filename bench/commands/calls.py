"""Time the public calls that the rows leave out, on a small and a large input."""

import argparse
import importlib

from bench import contenders, report, timing
from bench.workload import Workload, make_problem

REPEATS = 3
SIZES = (
    Workload("adam", (4, 8, 1), 100, hidden="relu", output="linear", batch_size=32),
    Workload("adam", (64, 128, 64, 10), 20_000, hidden="relu", output="linear", batch_size=200),
)
GROUPS = ("core", "files", "capi", "estimators")  # functions in `bench.public_calls`


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="what to time")


def run(arguments: argparse.Namespace) -> int:
    found, missing = contenders.load(["sklearn"] if "estimators" in arguments.only else [])
    report.print_setting(found, missing)
    if contenders.LIBRARY in missing:
        return 1
    public_calls = importlib.import_module("bench.public_calls")  # it needs bpcore

    cells: dict[str, list[str]] = {}
    for problem in map(make_problem, SIZES):
        for group in arguments.only:
            if group == "estimators" and missing:
                continue
            report.progress(f"{group}: {problem.workload.network_label}")
            for name, *starts in getattr(public_calls, group)(problem):
                cells.setdefault(name, []).append(_cell(*timing.alternate(starts, REPEATS)))

    sizes = (f"{size.network_label}, {size.patterns:,} patterns" for size in SIZES)
    report.print_table(("Call", *sizes), ((name, *times) for name, times in cells.items()))
    return 0


def _cell(seconds: float, peer_seconds: float | None = None) -> str:
    if peer_seconds is None:
        return report.duration(seconds)
    peer = f"scikit-learn {report.duration(peer_seconds)}, {peer_seconds / seconds:.1f}x"
    return f"{report.duration(seconds)} ({peer})"
