"""Networks, Lightning modules, checkpoints, Post-GAN Boosting and rejection sampling.

The Lightning modules in `__all__` are public: subclass one, and pass it as `train(module=...)`.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from dpgen.gan.modules import DPGAN, GAN, PATEGAN

__all__ = ["DPGAN", "GAN", "PATEGAN"]

if not _typing.TYPE_CHECKING:
    # Imported on first use, as Lightning takes seconds to load.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.modules"), name)
