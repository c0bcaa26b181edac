"""Column statistics, and the standardisation that a network stores."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from bpcore._arrays import Array

# Raw units beyond these make a network learn nothing.
_LARGEST_RAW_VALUE = 10
_SMALLEST_RAW_RANGE = 0.01
_LARGEST_RAW_OFFSET = 20  # in ranges, for a column that lies beyond +-1, such as a latitude
_PATTERNS_TO_SHOW_OFFSET = 10
FEW_PATTERNS = 2  # so few say little of a column's spread
# Past this ratio of mean to scale, float32 keeps fewer than four digits of a column's variation.
_FLOAT32_OFFSET = 1024
_FLOAT32_EPSILON = 2.0**-23


class Scaling(NamedTuple):
    """A network sees each column as (value - mean) / scale. Both arrays are read-only float64."""

    mean: Array
    scale: Array


def scaling_key(scaling: Scaling | None) -> bytes | None:
    return None if scaling is None else scaling.mean.tobytes() + scaling.scale.tobytes()


def frozen_scaling(mean: object, scale: object) -> Scaling:
    table = np.array([mean, scale], np.float64)
    table.flags.writeable = False
    return Scaling(table[0], table[1])


def saved_scaling(table: Any, columns: int) -> Scaling | None:
    """Check a file's row of means and row of scales."""
    if table is None:
        return None
    table = np.asarray(table, np.float64)
    if table.shape != (2, columns) or not (np.isfinite(table).all() and (table[1] > 0).all()):
        raise ValueError(f"a scaling must have {columns} finite means and positive scales")
    return frozen_scaling(*table)


def float32_resolves(scaling: Scaling | None) -> bool:
    """Whether values in the user's units survive being held in float32."""
    return scaling is None or all(
        abs(mean) <= _FLOAT32_OFFSET * scale and 1e-30 < scale < 1e30
        for mean, scale in zip(scaling.mean.tolist(), scaling.scale.tolist(), strict=True)
    )


def varying_range(low: float, high: float) -> float:
    """high - low, or 0 if that is only rounding, which scaling would blow up into a signal."""
    width, size = high - low, abs(high)
    if width > 8 * _FLOAT32_EPSILON * size:
        return width if width > 1e-300 else 0
    # Whether it came through float32 is told from the values, so that their dtype does not matter.
    # A range of 1 or more may be a count or a clock.
    is_float32_noise = (
        0 < width < 1 and size < 1e30 and (np.array([low, high], "f4") == [low, high]).all()
    )
    return (
        0 if is_float32_noise or width <= max(8 * sys.float_info.epsilon * size, 1e-300) else width
    )


class Survey(NamedTuple):
    """Figures for each column of a table, over the patterns whose weight is not zero."""

    lowest: list[float]
    highest: list[float]
    mean: list[float]
    variance: list[float]

    def ranges(self) -> list[float]:
        """Each column's range, or 0 if it is constant but for rounding."""
        return list(map(varying_range, self.lowest, self.highest))

    def magnitude(self) -> float:
        return max(max(self.highest), -min(self.lowest))

    def is_large(self) -> bool:
        return self.magnitude() > _LARGEST_RAW_VALUE

    def needs_scaling(self, count: int) -> bool:
        """Among a few patterns, one of many columns is often narrow by chance."""
        varying = [pair for pair in zip(self.ranges(), self.mean, strict=True) if pair[0]]
        narrow = [width < _SMALLEST_RAW_RANGE for width, _ in varying]
        offset = any(width * _LARGEST_RAW_OFFSET < abs(mean) > 1 for width, mean in varying)
        return (
            self.is_large()
            or (any(narrow) and (count > FEW_PATTERNS or all(narrow)))
            or (offset and count >= _PATTERNS_TO_SHOW_OFFSET)
        )

    def standardization(self) -> Scaling:
        # A constant column is only centred. The range stands in if squares left float64's range.
        scales = [
            1 if not width else math.sqrt(variance) if 1e-300 < variance < math.inf else width
            for width, variance in zip(self.ranges(), self.variance, strict=True)
        ]
        return frozen_scaling(self.mean, scales)

    def normalization(self) -> Scaling:
        """Scale without centring, for a rectifier's targets: zero must stay where it bends."""
        mean, deviation = self.standardization()
        sizes = np.hypot(mean, np.where(self.ranges(), deviation, 0))
        return frozen_scaling(np.zeros(len(sizes)), np.where(sizes > 1e-300, sizes, 1))

    def scaled(self, scaling: Scaling | None) -> "Survey":
        if scaling is None:
            return self
        # Plain floats: for the few columns of a sweep's small networks, NumPy's calls cost more.
        means, scales = scaling.mean.tolist(), scaling.scale.tolist()
        lowest, highest, mean = (
            [
                (value - centre) / scale
                for value, centre, scale in zip(row, means, scales, strict=True)
            ]
            for row in self[:3]
        )
        variance = [
            value / scale / scale if math.isfinite(value) else 1
            for value, scale in zip(self.variance, scales, strict=True)
        ]
        return Survey(lowest, highest, mean, variance)
