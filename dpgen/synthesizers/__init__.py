"""The interface for your own methods, the built-in methods, and their registry.

The names in `__all__` are public, and the built-in methods use nothing else of a run. The modules
are internal.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from dpgen.privacy.ledger import Budget
    from dpgen.synthesizers.boosted_gan import BoostedGan
    from dpgen.synthesizers.gan_steps import Boosting, Gan
    from dpgen.synthesizers.interface import NoisyCounts, PrivateData, Synthesizer, WeightedRows
    from dpgen.synthesizers.marginal_rounds import MarginalRounds
    from dpgen.synthesizers.means import Means
    from dpgen.synthesizers.method import Method
    from dpgen.synthesizers.moments import SecondMoments
    from dpgen.synthesizers.public import PublicMix, PublicStart
    from dpgen.synthesizers.rejection import Rejection
    from dpgen.synthesizers.shapes import Shapes
    from dpgen.synthesizers.steps import Step, Synthesis
    from dpgen.synthesizers.structure import Patterns

__all__ = [
    "BoostedGan",
    "Boosting",
    "Budget",
    "Gan",
    "MarginalRounds",
    "Means",
    "Method",
    "NoisyCounts",
    "Patterns",
    "PrivateData",
    "PublicMix",
    "PublicStart",
    "Rejection",
    "SecondMoments",
    "Shapes",
    "Step",
    "Synthesis",
    "Synthesizer",
    "WeightedRows",
]

if not _typing.TYPE_CHECKING:
    # Imported on first use, so that `--help` can read the registry without PyTorch.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = (f"{__name__}.{home}" for home in ("interface", "steps", "method", "boosted_gan"))
        modules = map(_importlib.import_module, homes)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
