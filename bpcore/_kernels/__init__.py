"""Chooses the build of the kernels that this CPU can run."""

import functools
import importlib
import importlib.util
import os
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from bpcore._kernels.interface import Kernels

try:
    from bpcore._kernels.cpu import x86_instruction_sets
except ImportError as error:
    raise ImportError(
        f"bpcore's compiled kernels are missing from {os.path.dirname(__file__)}. In a source "
        "checkout, build them with `python -m pip install -e .`, or start Python in another "
        "folder to use an installed bpcore."
    ) from error

_BEST_FIRST = ("avx512", "avx2", "sse2", "neon", "plain")


def available_instruction_sets() -> list[str]:
    """The sets that are built and safe here, best first. Every 64-bit Arm CPU has NEON."""
    safe = [*x86_instruction_sets(), "neon", "plain"]
    return [name for name in safe if importlib.util.find_spec(f"{__name__}.{name}_float64")]


def _choose_instruction_set() -> str:
    available = available_instruction_sets()
    wanted = os.environ.get("BPCORE_ISA", "").lower() or available[0]
    if wanted not in available:
        problem = "cannot run here" if wanted in _BEST_FIRST else "is unknown"
        raise ValueError(f"BPCORE_ISA={wanted!r} {problem}; choose from {', '.join(available)}")
    return wanted


instruction_set = _choose_instruction_set()


@functools.cache
def _load(name: str, precision: str) -> "Kernels":
    return cast("Kernels", importlib.import_module(f"{__name__}.{name}_{precision}"))


def kernels(precision: str) -> "Kernels":
    """The kernels for "float32" or "float64"."""
    return _load(instruction_set, precision)
