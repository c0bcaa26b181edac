"""Opens saved networks, ensembles and trainers."""

import os
from typing import Any

from numpy.typing import ArrayLike

from bpcore import _files
from bpcore._ensemble import Ensemble
from bpcore._network import Network
from bpcore._patterns import as_table
from bpcore._trainers.base import Trainer, restore_trainer


def restore_network(state: dict[str, Any]) -> Network:
    network = Network.__new__(Network)
    network.__setstate__(state)
    return network


def load(path: _files.Path) -> Any:
    """Return the Network or the Ensemble in a file. A trainer's file gives its network.

    Raises:
        ValueError: The file is truncated, damaged, foreign or newer than this bpcore.
    """
    contents = _files.read(path)
    with _files.blaming_damage(path):
        if "ensemble" in contents:
            return Ensemble([restore_network(state) for state in contents["ensemble"]])
        return restore_network(contents["network"])


def load_trainer(path: _files.Path, X: ArrayLike, Y: ArrayLike) -> Trainer:
    """Resume a trainer from `Trainer.save` or a checkpoint, on the patterns that it had.

    The file holds the sample weights, and only a hash of X and Y.

    Raises:
        ValueError: As for `load`, or the file holds no trainer, or the patterns are different.
    """
    contents = _files.read(path)
    if "trainer" not in contents:
        raise ValueError(f"{os.fspath(path)} holds no trainer: open it with bpcore.load")
    with _files.blaming_damage(path):
        network = restore_network(contents["network"])
        data, token = contents["data"], str(contents["token"])
        count, weights, fingerprint = data["patterns"], data["sample_weight"], data["fingerprint"]
        if weights is not None:
            _files.shaped(data, "sample_weight", count)
    refusal = f"X and Y are not the data that the run in {os.fspath(path)} had"
    found = len(as_table("X", X, network.layers[0], "inputs"))
    if found != count:
        raise ValueError(f"{refusal}: it had {count} patterns, got {found}")
    patterns = network._read(X, Y, weights)
    if patterns.fingerprint() != fingerprint:
        raise ValueError(f"{refusal}: the values or their order differ")
    with _files.blaming_damage(path):
        trainer = restore_trainer(network, patterns, contents["trainer"])
    trainer._own_files.add(token)
    return trainer
