"""Turns what users bring into arrays that the kernels can read, without changing the original."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Names = tuple[str, ...] | None

_READABLE = (np.dtype(np.float32), np.dtype(np.float64))
_REFUSED_KINDS = {"U": "text", "S": "text", "T": "text", "c": "complex numbers", "M": "dates"}
_NO_NUMBERS = (str, bytes, complex, np.complexfloating, type(None))
_CHUNK_CELLS = 1 << 16

# The latest conversion of each shape, so that a sweep's trainers share one copy of their data.
_conversions: "weakref.WeakValueDictionary[object, Array]" = weakref.WeakValueDictionary()


def as_floats(name: str, value: Any) -> Array:
    """Return a float32 or float64 array: the user's own memory, where that can be read."""
    if type(value) is np.ndarray and _is_readable(value):
        return value
    array = _as_array(name, value)
    # A list has no memory to borrow. A frame's is column-major, which is slow to gather rows from.
    if _is_readable(array) and hasattr(value, "shape") and not hasattr(value, "columns"):
        return array
    if array.dtype.kind == "O":
        array = _from_objects(name, array, column_names(value))
    elif array.dtype.kind not in "biuf":
        found = _REFUSED_KINDS.get(array.dtype.kind, f"values of type {array.dtype}")
        raise TypeError(f"{name} holds {found}, but must hold real numbers")
    with np.errstate(over="ignore"):
        copy = np.array(array, _READABLE[not np.can_cast(array.dtype, np.float32)], order="C")
    key = (name, copy.shape, copy.dtype)
    earlier = _conversions.get(key)
    if earlier is not None and (earlier == copy).all():
        return earlier
    _conversions[key] = copy
    return copy


def _is_readable(array: Array) -> bool:
    return array.dtype in _READABLE and array.flags.aligned


def plain(array: Array) -> Array:
    """Undo what transport does to an array: joblib maps it, and Dask may leave it unaligned."""
    return np.require(array, array.dtype.newbyteorder("="), ["ALIGNED", "ENSUREARRAY"])


def _as_array(name: str, value: Any) -> Array:
    if value is None:
        raise TypeError(f"{name} must be an array of numbers, got None")
    kind = type(value)  # pandas is slow to deny an attribute, and grants one for each column
    if hasattr(kind, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix, but must be dense: pass {name}.toarray()")
    # polars would turn them into counts of days or microseconds.
    if kind.__module__.startswith("polars") and any(
        column.is_temporal() for column in getattr(value, "dtypes", ())
    ):
        raise TypeError(f"{name} holds dates, but must hold real numbers")
    rows = value if isinstance(value, list | tuple) else ()
    if any(hasattr(row, "recordmask") for row in set(map(type, rows))):
        value = np.ma.array(value)  # asarray would drop the rows' masks
    if hasattr(type(value), "recordmask") and np.ma.is_masked(value):
        place = describe_place(np.argwhere(value.mask)[0])
        raise ValueError(f"{name} has a masked cell at {place}: fill it in or drop the row")
    try:
        return np.asarray(value.to_numpy() if hasattr(kind, "iloc") else value)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from error


def _from_objects(name: str, array: Array, names: Names) -> Array:
    """Mixed frames arrive as objects. NumPy would also convert text, None and complex numbers."""
    if not any(issubclass(kind, _NO_NUMBERS) for kind in set(map(type, array.flat))):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return array.astype(np.float64)
    for position, cell in np.ndenumerate(array):
        _check_cell(name, cell, position, names)
    raise TypeError(f"{name} must hold real numbers")


def _check_cell(name: str, cell: Any, position: tuple[int, ...], names: Names) -> None:
    place = f" at {describe_place(position, names)}" if position else ""
    if cell is None or type(cell).__name__ == "NAType":
        raise ValueError(f"{name} has a missing value{place}")
    if isinstance(cell, str | bytes):
        found = f"text ({cell!r})"
    elif isinstance(cell, complex | np.complexfloating):
        found = "a complex number"
    else:
        try:
            float(cell)
        except OverflowError:
            raise ValueError(f"{name} has a number too large for float64{place}") from None
        except (TypeError, ValueError):
            found = f"a value of type {type(cell).__name__}"
        else:
            return
    raise TypeError(f"{name} holds {found}{place}, but must hold real numbers")


def saved_names(names: Any, columns: int) -> Names:
    if names is not None and len(names) != columns:
        raise ValueError(f"there are {len(names)} column names for {columns} columns")
    return None if names is None else tuple(map(str, names))


def column_names(value: Any) -> Names:
    """The column names of a pandas or polars frame."""
    columns = getattr(value, "columns", None)
    return None if columns is None else tuple(map(str, columns))


def check_names(name: str, value: Any, learned: Names) -> None:
    """Refuse a frame, or a pandas row, whose columns are not the ones that a network learned."""
    if learned is None:
        return
    found = column_names(value)
    if found is None and hasattr(value, "iloc") and len(value) == len(learned):
        labels = tuple(map(str, value.index))
        found = labels if set(labels) & set(learned) else None
    if found is None or found == learned:
        return
    missing = [column for column in learned if column not in found]
    unknown = [column for column in found if column not in learned]
    if missing or unknown:
        raise ValueError(
            f"{name} does not have the columns that the network learned from: "
            f"missing {missing}, unexpected {unknown}"
        )
    raise ValueError(
        f"{name} has its columns in the order {list(found)}, "
        f"but the network learned {list(learned)}"
    )


def describe_place(position: Any, names: Names = None) -> str:
    if len(position) < 2:
        return f"row {position[0]}" if len(position) else "its only value"
    column = position[1]
    return f"row {position[0]}, column {column}" + (f" ({names[column]!r})" if names else "")


def chunks(table: Array) -> Iterator[tuple[int, Array]]:
    """Yield (first row, rows), so that temporaries stay small however large the table is."""
    step = max(1, _CHUNK_CELLS // table.shape[1])
    for start in range(0, len(table), step):
        yield start, table[start : start + step]
