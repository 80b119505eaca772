"""Anyone's check of a published run."""

from pathlib import Path
from typing import Any

from dpgen._api._run import Run
from dpgen._errors import InputError
from dpgen._types import PathLike
from dpgen.evaluation._verification import verification
from dpgen.release._folder import MANIFEST, PRIVACY


def verify(run: Run | PathLike) -> dict[str, Any]:
    """Recompute a run's epsilon with dp-accounting, and check its files against their hashes.

    A failed check raises nothing: read `passed`, and `problems` for what failed. The hashes lie
    in the folder, so they show damage and not forgery.
    """
    path = run.path if isinstance(run, Run) else Path(run)
    if not any((path / name).is_file() for name in (PRIVACY, MANIFEST)):
        raise InputError(f"{path} is not a run folder: it has neither {PRIVACY} nor {MANIFEST}.")
    return verification(path)
