"""How time and memory grow with the number of patterns."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import bpcore as bp
from bench import machine, timing
from bench.contenders import library
from bench.goals import Finding, at_most, not_measured
from bench.rows import ROWS
from bench.workload import Array, Workload, make_problem

GROWTH_ROWS = (2, 5, 11, 13)  # one for each kind of loop
GROWTH = 10
DRIFT = 0.15

# A copy of even the targets alone would take twice the allowance.
MEMORY_WORKLOAD = Workload("online", (24, 8, 8), 500_000)
BYTES_PER_PATTERN = 16


def linear_growth(rows: Sequence[int]) -> Iterator[Finding]:
    ratios = {}
    for number in sorted(set(rows) & set(GROWTH_ROWS)):
        small = ROWS[number].workload
        large = replace(small, patterns=GROWTH * small.patterns)
        starts = [library.entry(make_problem(workload)).start for workload in (small, large)]
        # The same iterations for both, or a run's fixed passes would weigh more on the larger.
        iterations, _ = timing.calibrate(starts[0])
        before, after = timing.take_turns(starts, [iterations] * 2, timing.REPEATS)
        ratios[number] = after / before
    subject = f"Time for {GROWTH}x the patterns ({DRIFT:.0%} is drift)"
    return at_most(subject, ratios, GROWTH * (1 + DRIFT))


def working_memory(rows: Sequence[int]) -> Iterator[Finding]:
    if _peak_bytes() == 0:
        yield not_measured("Working memory", "peak memory is read from Linux's /proc")
        return
    problem = make_problem(MEMORY_WORKLOAD)
    for dtype, mapped in (("float32", False), ("float64", False), ("float32", True)):
        # A fresh process each time, since a peak never comes down.
        with tempfile.TemporaryDirectory() as folder, machine.worker() as worker:
            paths = [Path(folder, "inputs.npy"), Path(folder, "targets.npy")]
            for path, table in zip(paths, (problem.inputs, problem.targets), strict=True):
                np.save(path, table.astype(dtype))
            extra = worker.submit(_extra_bytes, paths, mapped).result() / MEMORY_WORKLOAD.patterns
        size = (problem.inputs.shape[1] + problem.targets.shape[1]) * np.dtype(dtype).itemsize
        yield Finding(
            f"Working memory a pattern: {dtype} {'memory map' if mapped else 'array'}",
            f"{extra:.1f} bytes",
            f"at most {BYTES_PER_PATTERN} bytes",
            extra <= BYTES_PER_PATTERN,
            f"a copy would take {size} bytes",
        )


def _extra_bytes(paths: Sequence[Path], mapped: bool) -> int:
    """How far training raises the peak of resident memory, whoever allocates it."""
    inputs, targets = (np.load(path, mmap_mode="r" if mapped else None) for path in paths)
    for table in (inputs, targets):
        table.sum()  # a map's pages count as resident once they have been read
    _train_every_way(inputs[:1000], targets[:1000])  # and so does code, once it has run
    before = _peak_bytes()
    _train_every_way(inputs, targets)
    return _peak_bytes() - before


def _train_every_way(inputs: Array, targets: Array) -> None:
    for method in (bp.Backpropagation, bp.Adam, bp.Rprop):
        network = bp.Network(list(MEMORY_WORKLOAD.layers), seed=0).standardize(inputs)
        method(network, inputs, targets).train(2, progress=False)
        network.evaluate(inputs, targets)


def _peak_bytes() -> int:
    # Not getrusage, whose peak a new process inherits from its parent.
    kibibytes = machine.system_field("/proc/self/status", "VmHWM") or "0 kB"
    return 1024 * int(kibibytes.split()[0])
