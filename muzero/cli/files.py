"""Creation of output files that never overwrite an existing file."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from muzero.errors import UserError
from muzero.storage import expand_user_path


def validate_output_path(text: str, option: str, suffix: str = "") -> Path:
    """Return the path in `text`, which must be unused, be in an existing directory, and end in `suffix`.

    `option` names the source of `text` in error messages, such as --out.
    """
    path = expand_user_path(text)
    if path.exists():
        raise UserError(f"{option} needs a new file in an existing directory, but {path} already exists.")
    if not path.parent.is_dir():
        raise UserError(f"{option} needs a new file in an existing directory, but {path} is not in one.")
    if not path.name.lower().endswith(suffix):
        raise UserError(f"{option} needs a file name that ends in {suffix}, got {path.name}.")
    return path


def find_unused_path(stem: Path, *suffixes: str) -> Path:
    """Return `stem` with the first of `suffixes`, numbered if necessary so that it is unused with every one of them."""
    name = str(stem)
    number = 1
    while any(Path(name + suffix).exists() for suffix in suffixes):
        number += 1
        name = f"{stem}-{number}"
    return Path(name + suffixes[0])


def reserve_path(path: Path) -> Path:
    """Create an empty file at `path` or, if another process has created that, at a numbered path. Return its path."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        numbered_path = reserve_path(find_unused_path(path.with_name(f"{path.stem}-2"), path.suffix))
        print(f"muzero: warning: {path} has appeared meanwhile, so the output is in {numbered_path}.", file=sys.stderr)
        return numbered_path
    return path


@dataclass
class OutputFile:
    """A file that `create_output_file` renames once it is complete."""

    temporary_path: Path  # where the caller writes
    path: Path  # the destination, which is final only after the context has exited


@contextmanager
def create_output_file(path: Path) -> Iterator[OutputFile]:
    """Yield a temporary file, and on success rename it to `path`, or to a numbered path if that exists by then.

    An unwritable directory raises `UserError` on entry, before any work. A file that stays empty is deleted.
    """
    output = OutputFile(path.with_name(f".muzero-{secrets.token_hex(4)}{path.suffix}"), path)
    try:
        output.temporary_path.touch(exist_ok=False)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}.") from error
    try:
        yield output
        if output.temporary_path.exists() and output.temporary_path.stat().st_size:
            output.path = output.temporary_path.replace(reserve_path(path))
    finally:
        output.temporary_path.unlink(missing_ok=True)


def write_new_file(path: Path, data: bytes) -> Path:
    """Write `data` atomically to `path` or, if that has been created meanwhile, to a numbered name. Return the path."""
    with create_output_file(path) as output:
        output.temporary_path.write_bytes(data)
    return output.path
