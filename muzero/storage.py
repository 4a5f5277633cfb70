"""Atomic file writes, and the format of all stored tensors: safetensors with a JSON header and a checksum."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from muzero.errors import CorruptFileError, UserError
from muzero.formats import FORMAT_VERSION, Arrays, Json, require_readable_format


def expand_user_path(text: str) -> Path:
    """Return the path `text` with a leading ~ expanded, which shells do not do in `run.dir=~/x`.

    Unlike `Path.expanduser`, this does not raise for an unknown ~name.
    """
    return Path(os.path.expanduser(text))  # noqa: PTH111


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which is flushed to disk and renamed to `path` if the block succeeds."""
    temporary_path = path.with_name(path.name + ".partial")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
        fsync_directory(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def fsync_directory(path: Path) -> None:
    """Flush the entries of the directory `path` to disk, so that they survive a power failure."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    """Replace `path` atomically with `text`, in UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` atomically with `data`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def write_directory(path: Path, files: Mapping[str, bytes]) -> None:
    """Create the directory `path` atomically, with the contents in `files` by file name."""
    with TemporaryDirectory(prefix=".muzero-", dir=path.parent) as temporary_directory:
        # Unlike its parent, this has the umask's permissions.
        staging_directory = Path(temporary_directory, path.name)
        staging_directory.mkdir()
        for name, data in files.items():
            write_bytes(staging_directory / name, data)
        staging_directory.rename(path)
    fsync_directory(path.parent)


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], **header: object) -> None:
    """Replace `path` atomically with a safetensors file of `arrays`. The values in `header` are stored as JSON."""
    metadata = {key: json.dumps(value) for key, value in {**header, "format_version": FORMAT_VERSION}.items()}
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata["checksum"] = _compute_checksum(arrays, metadata)
    with write_atomically(path) as temporary_path:
        temporary_path.touch()
        mode = temporary_path.stat().st_mode  # safetensors makes its files private, whatever the umask
        try:
            save_file(arrays, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        temporary_path.chmod(mode)


def load_arrays(path: Path) -> tuple[Arrays, Json]:
    """Return the arrays and the header of a file from `save_arrays`. Nothing in the file is executed.

    Raises `CorruptFileError` if the file is missing or fails its checksum.
    """
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            require_readable_format(path, int(metadata["format_version"]))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata.pop("checksum") != _compute_checksum(arrays, metadata):
            raise ValueError("its checksum is wrong")
        return arrays, {key: json.loads(value) for key, value in metadata.items()}
    except FileNotFoundError as error:
        raise CorruptFileError(f"{path} is missing.") from error
    except OSError as error:
        raise UserError(f"cannot read {path}: {error}") from error
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CorruptFileError(f"{path} is damaged, or was not written by muzero ({error}).") from error


def is_safetensors(path: Path) -> bool:
    """Return whether the file `path` starts as safetensors does: with an 8-byte length, and then a JSON object."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def load_header(path: Path) -> Json:
    """Return the header of a file from `save_arrays`, without reading the arrays or verifying the checksum.

    The header includes that `checksum`, which identifies the file's contents.
    """
    try:
        with safe_open(path, "numpy") as file:
            return {key: json.loads(value) for key, value in (file.metadata() or {}).items()}
    except (OSError, SafetensorError, ValueError) as error:
        raise CorruptFileError(f"{path} is damaged or missing ({error}).") from error


def _compute_checksum(arrays: Mapping[str, np.ndarray], metadata: dict[str, str]) -> str:
    crc = zlib.crc32(json.dumps([metadata, sorted(arrays)], sort_keys=True).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].data, crc)
    return str(crc)


def add_key_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return `arrays` with each name changed to `prefix/name`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def select_by_key_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the `arrays` whose names start with `prefix/`, without that. This inverts `add_key_prefix`."""
    prefix += "/"
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
