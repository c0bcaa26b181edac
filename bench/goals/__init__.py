"""Goals that are not ratios to a peer on a row. `bench.commands.goals` lists them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bench.report import ABSENT


class Finding(NamedTuple):
    subject: str
    figure: str
    goal: str
    met: bool | None  # None if it cannot be measured here
    details: str = ""


def not_measured(subject: str, reason: str) -> Finding:
    return Finding(subject, ABSENT, ABSENT, None, reason)


def at_most(subject: str, ratios: Mapping[int, float], limit: float) -> Iterator[Finding]:
    """The worst of some rows' ratios, if any rows were chosen."""
    if ratios:
        worst = max(ratios.values())
        yield Finding(
            subject, f"{worst:.2f}x", f"at most {limit:g}x", worst <= limit, _list(ratios)
        )


def at_least(subject: str, ratios: Mapping[int, float], limit: float) -> Iterator[Finding]:
    if ratios:
        worst = min(ratios.values())
        yield Finding(
            subject, f"{worst:.2f}x", f"at least {limit:g}x", worst >= limit, _list(ratios)
        )


def _list(ratios: Mapping[int, float]) -> str:
    return "row " + ", ".join(f"{number}: {ratio:.2f}" for number, ratio in ratios.items())
