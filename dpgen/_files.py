"""Writing that loses nothing: files appear whole, and earlier results stay."""

import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dpgen._errors import OptionError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block ends without an error."""
    scratch = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, content: object) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def check_unused(folder: Path) -> None:
    """Refuse an output folder that holds anything."""
    if folder.exists() and not (folder.is_dir() and next(folder.iterdir(), None) is None):
        raise OptionError("out", f"{folder} already exists and is never overwritten. Name another.")


def make_folder(folder: Path) -> None:
    """Create a folder for output, and prove that it takes files before any work is done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OptionError("out", f"cannot write to {folder}: {error.strerror}.") from None
