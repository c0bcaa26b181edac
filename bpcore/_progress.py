"""The progress bar, which appears only where somebody is watching."""

import contextlib
import os
import sys
import time
import warnings
from typing import Any

from bpcore import _checks

_QUIET_SECONDS = 2


def _is_watched() -> bool:
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return True
    with contextlib.suppress(AttributeError, ValueError):  # it may be None, or closed
        return sys.stderr.isatty()
    return False


def _screen_options() -> dict[str, Any]:
    """tqdm draws nothing on a terminal that reports no size, as a container's may."""
    with contextlib.suppress(AttributeError, ValueError, OSError):
        if 0 in os.get_terminal_size(sys.stderr.fileno()):
            return {"ncols": 100, "nrows": 24}
    return {"dynamic_ncols": True}


class ProgressBar:
    """With `wanted=None`, shows on a terminal or in a notebook once two seconds have passed."""

    def __init__(self, wanted: bool | None, total: int, label: str, unit: str) -> None:
        self._wanted = wanted if wanted is None else _checks.flag("progress", wanted)
        self._total, self._label, self._unit = total, label, unit
        self._started = time.monotonic()
        self._bar: Any = None

    def show(self, done: int, error: float | None = None) -> None:
        if self._wanted is None and time.monotonic() - self._started > _QUIET_SECONDS:
            self._wanted = _is_watched()
        if not self._wanted:
            return
        if self._bar is None:
            self._bar = self._open(done)
        if error is not None:
            self._bar.set_postfix_str(f"error {error:.6g}", refresh=False)
        self._bar.update(done - self._bar.n)

    def _open(self, done: int) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "IProgress")  # tqdm falls back to a text bar
            from tqdm.auto import tqdm
        return tqdm(
            desc=self._label,
            total=self._total,
            unit=self._unit,
            initial=done,
            miniters=0,
            **_screen_options(),
        )

    def __enter__(self) -> "ProgressBar":
        if self._wanted:
            self.show(0)
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
