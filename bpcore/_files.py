"""The container behind every saved file: an .npz with a JSON header and no pickle.

docs/file-format.md describes it.
"""

import contextlib
import io
import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from bpcore._arrays import Array

if TYPE_CHECKING:
    import zipfile

FORMAT = "bpcore"
VERSION = 1

Path = str | os.PathLike[str]


def checked_path(name: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be a str or a Path, got {path!r}")
    return os.fsdecode(path)


def resolve(name: str, path: object) -> str:
    """The absolute path. A symbolic link is followed, so that writing does not replace it."""
    return os.path.realpath(checked_path(name, path))


def new_token() -> str:
    return os.urandom(8).hex()


def write(path: Path, contents: dict[str, Any]) -> None:
    """Write nested dicts of JSON values and arrays. An old file stays whole if this fails."""
    import json
    import shutil

    target = resolve("path", path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise ValueError(f"path must name a regular file, got {os.fspath(path)!r}")
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": VERSION, **_detach(contents, "", arrays)}
    temporary = os.path.join(os.path.dirname(target), f".bpcore-{new_token()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if os.path.exists(target):
                shutil.copymode(target, temporary)
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.remove(temporary)
        if isinstance(error, OSError):
            error.filename = os.fspath(path)
        raise


def _detach(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """Move the arrays out of a nested value, and leave a reference in the place of each."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        return {"array": name}
    if isinstance(value, dict):
        return {
            key: _detach(item, f"{name}.{key}".lstrip("."), arrays) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_detach(item, f"{name}.{place}", arrays) for place, item in enumerate(value)]
    return value


class _Refusal(ValueError):
    """Already says what is wrong with the file."""


@contextlib.contextmanager
def blaming_damage(path: Path) -> Iterator[None]:
    """Report any failure to make sense of a file's contents as damage to it."""
    try:
        yield
    except (_Refusal, MemoryError):
        raise
    except Exception as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise _Refusal(f"{os.fspath(path)} is damaged: {detail}") from error


def read(path: Path, *, with_arrays: bool = True) -> dict[str, Any]:
    """Return what `write` was given."""
    import json
    import zipfile

    name = checked_path("path", path)
    with open(name, "rb") as file, blaming_damage(name):
        start = file.read(4)
        if not zipfile.is_zipfile(file):
            if b"PK\x03\x04".startswith(start):
                raise _Refusal(f"{name} is truncated: the end of the archive is missing")
            raise _Refusal(f"{name} is not a bpcore file: it is no .npz archive")
        archive = _Archive(zipfile.ZipFile(file), os.fstat(file.fileno()).st_size)
        header = None
        if archive.has_text("header"):
            text = archive.read("header").tobytes()
            with contextlib.suppress(ValueError):
                header = json.loads(text)
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise _Refusal(f"{name} is not a bpcore file: it has no bpcore header")
        if header["version"] > VERSION:
            raise _Refusal(
                f"{name} has format version {header['version']}, which is newer than version "
                f"{VERSION} that this bpcore reads: upgrade bpcore"
            )
        if header["version"] != VERSION:
            raise ValueError(f"there is no format version {header['version']!r}")
        contents: dict[str, Any] = archive.attach(header) if with_arrays else header
        return contents


def token_of(path: Path) -> str | None:
    """What tells one save of a trainer from all others. None for any other file."""
    try:
        return str(read(path, with_arrays=False)["token"]) if os.path.isfile(path) else None
    except (ValueError, KeyError):
        return None


class _Archive:
    """Reads arrays, never more bytes in all than the file holds."""

    def __init__(self, archive: "zipfile.ZipFile", size: int) -> None:
        self._archive, self._unread = archive, size

    def has_text(self, name: str) -> bool:
        """Whether a member is there, and looks like a JSON object held in bytes."""
        if f"{name}.npy" not in self._archive.namelist():
            return False
        with self._archive.open(f"{name}.npy") as member:
            description, _, text = member.read(256).partition(b"\n")
        return b"u1'" in description and text.startswith(b"{")

    def read(self, name: str) -> Array:
        member = self._archive.getinfo(f"{name}.npy")
        self._unread -= member.file_size
        if self._unread < 0:
            raise ValueError(f"{name} claims more bytes than the file holds, or is compressed")
        with self._archive.open(member) as source:
            content = source.read(member.file_size)
        stream = io.BytesIO(content)
        np.lib.format.read_magic(stream)
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
        if (
            dtype.kind not in "fu"
            or math.prod(shape) * dtype.itemsize != len(content) - stream.tell()
        ):
            raise ValueError(
                f"{name} claims {dtype} values of shape {shape}, which it does not hold"
            )
        flat = np.frombuffer(content, dtype, offset=stream.tell())
        return flat.reshape(shape, order="F" if by_column else "C")

    def attach(self, value: Any) -> Any:
        """Undo `_detach`."""
        if isinstance(value, list):
            return [self.attach(item) for item in value]
        if not isinstance(value, dict):
            return value
        if set(value) == {"array"}:
            return self.read(value["array"])
        return {key: self.attach(item) for key, item in value.items()}


def shaped(state: dict[str, Any], name: str, *shape: int) -> Array:
    """Return a saved array, after checking its shape."""
    array = state[name]
    if not isinstance(array, np.ndarray) or array.shape != shape:
        raise ValueError(f"{name} should have shape {shape}, got {np.shape(array)}")
    return array
