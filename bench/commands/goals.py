"""Measure the goals that are not ratios to a peer on a row."""

import argparse
import importlib

from bench import contenders, report
from bench.goals import Finding
from bench.rows import add_rows_argument

# Each is a function in `bench.goals`, from the chosen row numbers to its findings.
GOALS = {
    "float64": "options.float64",
    "shuffling": "options.shuffling",
    "scaling": "options.scaling",
    "momentum": "options.momentum",
    "avx2": "hardware.avx2",
    "cores": "hardware.two_cores",
    "iteration": "overheads.iteration_call",
    "import": "overheads.import_time",
    "trainers": "overheads.many_trainers",
    "growth": "size.linear_growth",
    "memory": "size.working_memory",
    "search": "search.evaluation_rates",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only", nargs="+", choices=GOALS, default=list(GOALS), help="the goals to measure"
    )
    add_rows_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    found, missing = contenders.load()
    report.print_setting(found, missing)
    if missing:
        return 1

    findings: list[Finding] = []
    for name in arguments.only:
        report.progress(name)
        module, function = GOALS[name].split(".")
        measure = getattr(importlib.import_module(f"bench.goals.{module}"), function)
        findings.extend(measure(arguments.rows))

    lines = (
        (subject, figure, goal, "not measured" if met is None else report.verdict(met), details)
        for subject, figure, goal, met, details in findings
    )
    report.print_table(("What", "Figure", "Goal", "Met", "Details"), lines)
    return 0
