"""The built-in methods by name. To add one, write its file and give it a line here."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dpgen.synthesizers.method import Method

DEFAULT = "boosted-gan"
# Each is MODULE.CLASS in this folder, imported on first use as PyTorch takes seconds to load.
METHODS = {
    DEFAULT: "boosted_gan.BoostedGan",
    "dpgan": "gans.DpGan",
    "dpgan-drs": "gans.DpGanWithRejection",
    "pgb": "gans.PostGanBoosting",
    "pgb-drs": "gans.PostGanBoostingWithRejection",
    "pategan": "gans.PateGan",
    "mwem": "mwem.Mwem",
    "pmw-pub": "mwem.PmwPub",
    "dualquery": "best_response.DualQuery",
    "fem": "best_response.Fem",
    "hdmm": "hdmm.Hdmm",
    "privbayes": "privbayes.PrivBayes",
    "independent": "baselines.Independent",
    "laplace": "baselines.Laplace",
}
CUSTOM = "custom"  # what a run's config calls a user's own synthesizer


def method_class(name: str) -> type["Method"]:
    module, _, member = ("method.Custom" if name == CUSTOM else METHODS[name]).partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), member)
