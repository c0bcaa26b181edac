"""Checks of single arguments. Each error names the argument, what it found and what it expects."""

import math
import numbers
import operator
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import numpy as np

from bpcore._threads import MAX_THREADS

T = TypeVar("T")

_BOOLEANS = (bool, np.bool_)


def whole_number(name: str, value: Any, lowest: int, highest: int = 2**62) -> int:
    try:
        number = None if isinstance(value, _BOOLEANS) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if number < lowest:
        raise ValueError(f"{name} must be at least {lowest}, got {number}")
    if number > highest:
        raise ValueError(f"{name} must be at most {highest:,}, got {number:,}")
    return number


def number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return a finite float within the given bounds."""
    if type(value) is not float and (
        isinstance(value, _BOOLEANS) or not isinstance(value, numbers.Real)
    ):
        raise TypeError(f"{name} must be a number, got {value!r}")
    try:
        result = float(value)
    except OverflowError:
        result = math.inf
    if not math.isfinite(result):
        expected = "finite"
    elif above is not None and result <= above:
        expected = "positive" if above == 0 else f"above {above:g}"
    elif at_least is not None and result < at_least:
        expected = f"at least {at_least:g}"
    elif below is not None and result >= below:
        expected = f"below {below:g}"
    elif at_most is not None and result > at_most:
        expected = f"at most {at_most:g}"
    else:
        return result
    raise ValueError(f"{name} must be {expected}, got {value!r}")


def positive(name: str, value: Any) -> float:
    return number(name, value, above=0)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, _BOOLEANS):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: T, choices: Collection[str | None]) -> T:
    if (value is None or isinstance(value, str)) and value in choices:
        return value
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def list_of(name: str, values: Iterable[T], kind: type) -> list[T]:
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list of {kind.__name__}, got {type(values).__name__}")
    listed = list(values)
    for place, value in enumerate(listed):
        if not isinstance(value, kind):
            raise TypeError(
                f"{name}[{place}] must be a {kind.__name__}, got {type(value).__name__}"
            )
    return listed


def seed(value: object) -> int:
    return whole_number("seed", value, 0, 2**64 - 1)


def threads(value: object) -> int | None:
    return None if value is None else whole_number("threads", value, 1, MAX_THREADS)
