"""The command line: choose the cores, then hand over to one module of `bench.commands`."""

import argparse
import importlib
import sys

from bench import machine

# To add a command, list it here and write bench/commands/<name>.py with
# `add_arguments(parser)` and `run(arguments)`, which returns the exit status.
COMMANDS = {
    "rows": "the standard workloads, bpcore beside every peer (the default)",
    "sweep": "random shapes and methods, worst ratios first",
    "goals": "what options cost, and the goals for cores, memory and start-up",
    "calls": "the time of the other public calls, on small and large input",
    "methods": "every training method with its defaults, on XOR and on real data",
    "prechelt": "Prechelt's Proben1 runs, beside his published test errors",
    "estimators": "bpcore.sklearn beside scikit-learn's MLP: speed, and error with defaults",
}


def main(words: list[str]) -> int:
    name, options = (words[0], words[1:]) if words and words[0] in COMMANDS else ("rows", words)

    shared = argparse.ArgumentParser(prog="python -m bench", add_help=False, allow_abbrev=False)
    shared.add_argument("--cores", type=int, choices=(1, 2), default=1, help="cores to pin to")
    cores = shared.parse_known_args(options)[0].cores
    if cores > len(machine.ALLOWED_CPUS):
        shared.error(f"--cores {cores}: this process may use only CPUs {machine.ALLOWED_CPUS}")
    machine.pin(machine.ALLOWED_CPUS[:cores])

    # Imported only now, since every command imports NumPy.
    command = importlib.import_module(f"bench.commands.{name}")
    parser = argparse.ArgumentParser(
        prog=f"python -m bench {name}",
        description=command.__doc__,
        epilog="commands:\n" + "\n".join(f"  {key:12}{text}" for key, text in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[shared],
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    status: int = command.run(parser.parse_args(options))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
