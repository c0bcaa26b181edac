"""Race random workloads that nobody tuned for, and list them with the worst first."""

import argparse
import math
import random
from typing import get_args

from bench import contenders, reference, report
from bench.race import Outcome, race
from bench.workload import Method, Workload

REPEATS = 3
# Smaller networks are one chain of latencies, which leaves no room for a lead.
FEWEST_WEIGHTS = 50
# From here on, every contender is close to the limit of the machine.
MANY_WEIGHTS = 20_000
MOST_WEIGHTS = 200_000
# Caps the length of one iteration, so that the slowest peers do not hold up the sweep.
MOST_WEIGHT_VISITS = 100_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, help="repeats an earlier sweep (default: a fresh one)")
    parser.add_argument("--count", type=int, default=20, help="workloads to draw (default: 20)")
    contenders.add_peers_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    seed = random.randrange(1_000_000) if arguments.seed is None else arguments.seed
    found, missing = contenders.load(arguments.peers)
    report.print_setting(found, missing)
    print(f"Seed {seed}. Times are nanoseconds a pattern.\n", flush=True)

    generator = random.Random(seed)
    outcomes: dict[Workload, Outcome] = {}
    for number in range(1, arguments.count + 1):
        workload = draw_workload(generator)
        report.progress(f"{number} of {arguments.count}: {_label(workload)}")
        outcomes[workload] = race(workload, found, REPEATS)

    def share_of_goal(workload: Workload) -> float:
        return (outcomes[workload].ratio or 0) / goal(workload)

    header = ("Work", "Network", "Output", "Weights", "Patterns", *report.COMPARISON_HEADER)
    lines = (
        (
            workload.work_label,
            workload.network_label,
            workload.output,
            f"{workload.weight_count:,}",
            f"{workload.patterns:,}",
            *report.comparison(outcomes[workload], goal(workload)),
        )
        for workload in sorted(outcomes, key=share_of_goal)
    )
    report.print_table(header, lines)
    report.print_summary([(outcome, goal(workload)) for workload, outcome in outcomes.items()])
    return report.print_faults({_label(workload): outcomes[workload] for workload in outcomes})


def goal(workload: Workload) -> float:
    if workload.weight_count >= MANY_WEIGHTS:
        return 1
    return 1.5 if workload.method != "predict" and len(workload.batches) == 1 else 2


def draw_workload(generator: random.Random) -> Workload:
    def between(low: int, high: int) -> int:
        """Evenly in the logarithm, so that small sizes are as well covered as large ones."""
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    while True:
        hidden_layers = [between(3, 256) for _ in range(generator.choice((1, 1, 2, 2, 3, 4)))]
        method: Method = generator.choice(get_args(Method))
        in_batches = method == "minibatch" or (method == "adam" and generator.random() < 0.75)
        workload = Workload(
            method,
            layers=(between(2, 400), *hidden_layers, generator.choice((1, between(2, 20)))),
            patterns=between(500, 2_000 if method.startswith("online") else 20_000),
            hidden=generator.choice(list(reference.ACTIVATIONS)),
            output=generator.choice(("sigmoid", "linear")),
            batch_size=between(4, 250) if in_batches else None,
            shortcuts=generator.choice((None, None, "input-output", "all")),
            dtype=generator.choice(("float32", "float64")),
        )
        # Deltas that pass through moved weights push unbounded units up until they diverge.
        if method == "online-immediate" and workload.hidden in ("relu", "leaky_relu", "linear"):
            continue
        weights = workload.weight_count
        if FEWEST_WEIGHTS <= weights <= min(MOST_WEIGHTS, MOST_WEIGHT_VISITS / workload.patterns):
            return workload


def _label(workload: Workload) -> str:
    return f"{workload.work_label}, {workload.network_label}"
