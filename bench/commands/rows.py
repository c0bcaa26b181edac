"""Time the standard workloads: bpcore beside every peer that can do them."""

import argparse
import importlib.util
from collections.abc import Mapping
from pathlib import Path

from bench import agreement, contenders, report, time_to_fit, timing
from bench.contenders import LIBRARY
from bench.race import Outcome
from bench.report import ABSENT
from bench.rows import FIT_ROW, ROWS, add_rows_argument, race_row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_rows_argument(parser)
    contenders.add_peers_argument(parser)
    parser.add_argument("--forms", action="store_true", help="also list every form's time")
    parser.add_argument("--chart", type=_chart_path, metavar="FILE", help="a .png or .svg to write")


def run(arguments: argparse.Namespace) -> int:
    found, missing = contenders.load(arguments.peers)
    report.print_setting(found, missing)

    # Measured at both ends of the run, in case the machine was busy at one of them.
    limit = timing.matrix_product_gigaflops()
    outcomes = {}
    for number in arguments.rows:
        report.progress(f"row {number}: {_label(number)}")
        outcomes[number] = race_row(number, found)
    limit = max(limit, timing.matrix_product_gigaflops())

    _print_ratios(outcomes, limit)
    peers = [name for name in found if name != LIBRARY]
    if peers:
        _print_peers(outcomes, peers)
    if arguments.forms:
        _print_forms(outcomes)
    print(agreement.EXPLANATION + "\n")
    for contender in found.values():
        if note := getattr(contender, "NOTE", None):
            print(note + "\n")
    if arguments.chart:
        _save_chart(outcomes, arguments.chart)
    return report.print_faults({f"row {number}": outcome for number, outcome in outcomes.items()})


def _print_ratios(outcomes: Mapping[int, Outcome], limit: float) -> None:
    lines = []
    for number, outcome in outcomes.items():
        workload, goal, _ = ROWS[number]
        rates = [ABSENT, ABSENT]
        if outcome.library and number != FIT_ROW:
            gigaflops = workload.operations_per_pattern / outcome.library.seconds / 1e9
            rates = [report.figure(gigaflops), f"{gigaflops / limit:.0%}"]
        comparison = report.comparison(outcome, goal, whole_run=number == FIT_ROW)
        work = (number, _work(number), workload.network_label, f"{workload.patterns:,}")
        lines.append((*work, *comparison, *rates))
    header = ("#", "Work", "Network", "Patterns", *report.COMPARISON_HEADER, "GFLOP/s", "Share")
    report.print_table(header, lines)
    report.print_summary([(outcome, ROWS[number].goal) for number, outcome in outcomes.items()])
    print("Times are nanoseconds for one pattern of one network, unless they have a unit.", end=" ")
    print(f"Share is of NumPy's large float32 matrix product: {limit:.0f} GFLOP/s in this run.\n")


def _print_peers(outcomes: Mapping[int, Outcome], peers: list[str]) -> None:
    def cell(number: int, peer: str) -> str:
        time = outcomes[number].best(peer)
        return _show(number, time.seconds) if time else ABSENT

    lines = ((number, *(cell(number, peer) for peer in peers)) for number in outcomes)
    report.print_table(("#", *peers), lines)


def _print_forms(outcomes: Mapping[int, Outcome]) -> None:
    lines = (
        (number, time.contender, time.form, _show(number, time.seconds))
        for number, outcome in outcomes.items()
        for time in outcome.times
    )
    report.print_table(("#", "Contender", "Form", "Time"), lines)


def _save_chart(outcomes: Mapping[int, Outcome], path: Path) -> None:
    from bench.chart import Bar, save_chart  # matplotlib is needed only here

    bars = [
        Bar(_label(number), outcome.fastest_peer.contender, outcome.ratio, ROWS[number].goal)
        for number, outcome in outcomes.items()
        if outcome.fastest_peer and outcome.ratio
    ]
    if bars:
        save_chart(bars, path)
    else:
        report.progress("No chart: a ratio needs both bpcore and a peer.")


def _chart_path(text: str) -> Path:
    """Checked before the run, which is too long to lose to a slip."""
    path = Path(text)
    if path.suffix not in (".png", ".svg") or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"expected a .png or .svg in an existing folder: {text}")
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError("a chart needs matplotlib")
    return path


def _show(number: int, seconds: float) -> str:
    return report.duration(seconds) if number == FIT_ROW else report.nanoseconds(seconds)


def _work(number: int) -> str:
    if number == FIT_ROW:
        return f"time to test RMS {time_to_fit.TARGET_ERROR}"
    workload = ROWS[number].workload
    return workload.work_label + (", one row" if workload.patterns == 1 else "")


def _label(number: int) -> str:
    return f"{_work(number)}, {ROWS[number].workload.network_label}"
