"""Differentially private synthetic tables, and advice on how far to trust them.

The names in `__all__` are the whole public API. Every module below is internal.
"""

import importlib as _importlib
import typing as _typing

from dpgen._errors import InputError
from dpgen._version import VERSION as _VERSION

if _typing.TYPE_CHECKING:
    from dpgen._api._audit import audit
    from dpgen._api._draft import draft_schema
    from dpgen._api._fit import Fit, fit
    from dpgen._api._run import Run, load, sample
    from dpgen._api._score import score
    from dpgen._api._study import Study, study
    from dpgen._api._train import dry_run, train
    from dpgen._api._trajectory import Trajectory, trajectory
    from dpgen._api._utility import Utility, utility
    from dpgen._api._verify import verify
    from dpgen.evaluation._plan import Plan

__version__ = _VERSION
__all__ = [
    "Fit",
    "InputError",
    "Plan",
    "Run",
    "Study",
    "Trajectory",
    "Utility",
    "audit",
    "draft_schema",
    "dry_run",
    "fit",
    "load",
    "sample",
    "score",
    "study",
    "train",
    "trajectory",
    "utility",
    "verify",
]

# Imported on first use: PyTorch and Lightning take seconds, and `--help` needs neither.
_HOMES = {
    **dict.fromkeys(["Fit", "fit"], "_fit"),
    **dict.fromkeys(["Trajectory", "trajectory"], "_trajectory"),
    **dict.fromkeys(["Run", "load", "sample"], "_run"),
    **dict.fromkeys(["Utility", "utility"], "_utility"),
    **dict.fromkeys(["Study", "study"], "_study"),
    "audit": "_audit",
    "score": "_score",
    "draft_schema": "_draft",
    "verify": "_verify",
    **dict.fromkeys(["Plan", "dry_run", "train"], "_train"),
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'dpgen' has no attribute {name!r}")
        return getattr(_importlib.import_module(f"dpgen._api.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
