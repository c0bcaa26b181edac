"""The progress bar, which appears only where somebody is watching."""

import sys
import time
import warnings
from typing import Any

from bpcore import _checks

_QUIET_SECONDS = 2


def _is_watched() -> bool:
    stream = sys.stderr
    in_notebook = type(stream).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(stream, "isatty") and stream.isatty())


class ProgressBar:
    """With `wanted=None`, shows on a terminal or in a notebook once two seconds have passed."""

    def __init__(self, wanted: bool | None, total: int, label: str, unit: str) -> None:
        self._wanted = wanted if wanted is None else _checks.flag("progress", wanted)
        self._options = {"total": total, "desc": label, "unit": unit}
        self._started = time.monotonic()
        self._bar: Any = None

    def show(self, done: int, error: float | None = None) -> None:
        if self._wanted is None and time.monotonic() - self._started > _QUIET_SECONDS:
            self._wanted = _is_watched()
        if not self._wanted:
            return
        note = "" if error is None else f"error {error:.6g}"
        if self._bar is None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "IProgress")  # tqdm falls back to a text bar
                from tqdm.auto import tqdm
            options: dict[str, Any] = {"initial": done, "postfix": note, "miniters": 0}
            self._bar = tqdm(**self._options, **options, dynamic_ncols=True)
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(done - self._bar.n)

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
