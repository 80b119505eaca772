"""Stored files: writing them whole, locking them, and naming one that is damaged."""

import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import SoftFileLock, Timeout
from safetensors import SafetensorError

from dpgen.common.errors import InputError, OptionError, quote

LOCK_SECONDS = 60
_PARSING_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    SafetensorError,
)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block ends without an error."""
    scratch = path.with_name(f"{_scratch_prefix(path)}{secrets.token_hex(8)}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
        _sync_folder(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def _scratch_prefix(path: Path) -> str:
    """A hash, because the file's own name may be too long to extend."""
    return f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]}-"


def remove_scratch(path: Path) -> None:
    """Remove what a killed write of `path` left. No other process may be writing it."""
    for scratch in path.parent.glob(f"{_scratch_prefix(path)}*.partial"):
        scratch.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Without this a power cut can undo a rename, and bring back a ledger from before a spend."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_bytes(path: Path, content: bytes, secret: bool = False) -> None:
    """A secret file is for its owner alone, and no copy from a killed write outlasts it."""
    if secret:
        remove_scratch(path)
    with atomic(path) as scratch:
        scratch.touch(0o600 if secret else 0o666)
        scratch.write_bytes(content)


def write_json(path: Path, content: object) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


@contextmanager
def exclusive(path: Path, option: str) -> Iterator[None]:
    """Hold a short lock on `path`, against other processes, accounts and machines.

    The lock is a file that only one of them can create. The system's own locks may reach no
    further than one machine on a network file system, and do not say so.
    """
    marker = path.with_name(f".{path.name}.in-use")
    try:
        lock = SoftFileLock(marker).acquire(timeout=LOCK_SECONDS)
    except Timeout:
        raise OptionError(
            option, f"{path} is in use. If no other command is using it, delete {marker}."
        ) from None
    except OSError as error:
        raise OptionError(option, f"cannot lock {path}: {error.strerror}.") from None
    with lock:
        yield


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_sha256(path: Path, expected: str | None) -> Path:
    """A checkout on Windows may have changed a text file's line ends, which does no harm."""
    with reading(path):
        if expected is None or sha256(path) == expected:
            return path
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block.replace(b"\r", b""))
        if path.suffix == ".safetensors" or digest.hexdigest() != expected:
            raise ValueError("it has changed since the run ended. Restore it, and edit a copy.")
    return path


def check_unused(folder: Path) -> None:
    """Refuse an output folder that holds anything."""
    if folder.exists() and not (folder.is_dir() and next(folder.iterdir(), None) is None):
        raise OptionError("out", f"{folder} already exists and is never overwritten. Name another.")


def check_writable(path: Path, option: str) -> None:
    """Refuse a path in a folder that takes no files, without writing anything."""
    nearest = next(folder for folder in path.resolve().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise OptionError(option, f"cannot write to {nearest}.")


def make_folder(folder: Path, option: str = "out") -> None:
    """Create a folder for output, and prove that it takes files before any work is done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OptionError(option, f"cannot write to {folder}: {error.strerror}.") from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a stored file's parser raises into a message that names the file."""
    try:
        yield
    except InputError:
        raise
    except _PARSING_ERRORS as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None


def check_version(path: Path, found: object, known: int) -> None:
    if found not in range(1, known + 1):
        raise InputError(
            f"{path} has format version {quote(found)}, and this dpgen reads versions up to "
            f"{known}. Upgrade dpgen."
        )
