"""The interface for synthesizers, the built-in methods, and their registry.

The names in `__all__` are public: they are all that your own synthesizer needs. The modules are
internal.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from dpgen.synthesizers.interface import (
        Budget,
        NoisyCounts,
        PrivateData,
        Synthesizer,
        WeightedRows,
    )

__all__ = ["Budget", "NoisyCounts", "PrivateData", "Synthesizer", "WeightedRows"]

if not _typing.TYPE_CHECKING:
    # Imported on first use, so that `--help` can read the registry without PyTorch.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.interface"), name)
