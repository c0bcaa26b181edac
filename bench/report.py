"""Markdown tables and figures. Results go to standard output, progress to standard error."""

import math
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence

from bench import machine
from bench.contenders import Contenders
from bench.race import Outcome

ABSENT = "-"
COMPARISON_HEADER = ("bpcore", "Fastest peer", "Ratio", "Goal", "Met")


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
    print()


def print_setting(contenders: Contenders, missing: Mapping[str, str]) -> None:
    versions = ", ".join(f"{name} {peer.VERSION}".strip() for name, peer in contenders.items())
    print(f"{machine.describe()}. {versions or 'No contenders'}.\n")
    for name, reason in missing.items():
        print(f"Missing: {name} ({reason}).\n")


def print_faults(outcomes: Mapping[str, Outcome]) -> int:
    """Name every time that did not count. Returns the exit status."""
    faults = [(label, time) for label, outcome in outcomes.items() for time in outcome.faults]
    for label, time in faults:
        form = f" ({time.form})" if time.form else ""
        print(f"Not counted: {time.contender}{form} on {label}: {time.fault}.\n")
    return 1 if faults else 0


def comparison(outcome: Outcome, goal: float, whole_run: bool = False) -> list[str]:
    """The cells under `COMPARISON_HEADER`."""
    show = duration if whole_run else nanoseconds
    library, peer, ratio = outcome.library, outcome.fastest_peer, outcome.ratio
    return [
        show(library.seconds) if library else ABSENT,
        f"{peer.contender} {show(peer.seconds)}" if peer else ABSENT,
        f"{ratio:.2f}x" if ratio else ABSENT,
        f"{goal:g}x",
        verdict(ratio >= goal) if ratio else ABSENT,
    ]


def print_summary(results: Sequence[tuple[Outcome, float]]) -> None:
    """The geometric mean over outcomes, each given with its goal."""
    pairs = [(outcome.ratio, goal) for outcome, goal in results if outcome.ratio]
    if pairs:
        ratio, goal = map(statistics.geometric_mean, zip(*pairs, strict=True))
        met = sum(ratio >= goal for ratio, goal in pairs)
        print(f"Geometric mean: {ratio:.2f}x, against {goal:.2f}x for the goals.", end=" ")
        print(f"Goals met: {met} of {len(pairs)}.\n")


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    decimals = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def nanoseconds(seconds: float) -> str:
    return figure(seconds * 1e9)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if abs(seconds) >= size:
            return f"{figure(seconds / size)} {unit}"
    return f"{nanoseconds(seconds)} ns"
