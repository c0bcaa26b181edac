"""Saves a running trainer now and then, and never over another run's file."""

import errno
import os
import time
from typing import TYPE_CHECKING

from bpcore import _files
from bpcore._interrupts import deferred_interrupt

if TYPE_CHECKING:
    from bpcore._trainers.base import Trainer

CHECKPOINT_SECONDS = 60


class Checkpoint:
    """With `path=None` it does nothing."""

    def __init__(self, trainer: "Trainer", path: _files.Path | None) -> None:
        self._trainer = trainer
        # Resolved now, in case a callback changes the working directory.
        self._path = None if path is None else _files.resolve("checkpoint", path)
        self._due = 0.0

    def save(self) -> None:
        if self._path is None:
            return
        trainer = self._trainer
        trainer._patterns.fingerprint()  # slow the first time, so Ctrl-C may cut it short
        with deferred_interrupt():
            if os.path.exists(self._path) and _files.token_of(self._path) not in trainer._own_files:
                raise FileExistsError(
                    errno.EEXIST,
                    "checkpoint is a file that this trainer neither wrote nor was loaded from. "
                    "Resume it with bpcore.load_trainer, delete it or choose another path",
                    self._path,
                )
            trainer.save(self._path)
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def save_if_due(self) -> None:
        if self._path is not None and time.monotonic() >= self._due:
            self.save()
