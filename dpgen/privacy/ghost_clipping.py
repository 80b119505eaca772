"""The clipped gradient sum of any network but the built-in one, by Opacus ghost clipping.

Import this only when it is needed: Opacus is slow to load, and configures the root logger.
"""

import copy
import warnings

import torch
from opacus import GradSampleModuleFastGradientClipping
from opacus.validators import ModuleValidator
from opacus.validators.errors import UnsupportedModuleError
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


def private_copy(network: nn.Module) -> nn.Module:
    """A copy, refused if it has a layer known to let one row affect another's output."""
    twin = copy.deepcopy(network).train()
    ModuleValidator.validate(twin, strict=True)
    # Opacus looks only at layers that have weights, and a batch norm may have none.
    if any(isinstance(layer, _BatchNorm) for layer in twin.modules()):
        raise UnsupportedModuleError("a batch norm lets one row affect the others' outputs")
    return twin


class GhostSum:
    """Works on a private copy, as Opacus leaves activations and norms on the network."""

    def __init__(self, network: nn.Module, clip: float) -> None:
        self._public = list(network.parameters())
        self._twin = GradSampleModuleFastGradientClipping(
            private_copy(network), max_grad_norm=clip, loss_reduction="sum"
        )
        self._class_losses = getattr(self._twin._module, "class_losses", None)
        self._weights = list(self._twin.parameters())

    def __call__(self, rows: torch.Tensor, signs: torch.Tensor) -> torch.Tensor:
        """The sum of the rows' clipped gradients. Signs are 1 for real rows and -1 for fakes."""
        with torch.no_grad():
            for private, public in zip(self._weights, self._public, strict=True):
                private.copy_(public)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            return self._clipped_sum(rows, signs)

    @torch.enable_grad()
    def _clipped_sum(self, rows: torch.Tensor, signs: torch.Tensor) -> torch.Tensor:
        if len(rows) == 0:
            return rows.new_zeros(sum(weight.numel() for weight in self._weights))
        self._twin.enable_hooks()
        # One loss for each row, of shape [B]: any other shape would break clipping silently.
        losses = nn.functional.softplus(-signs * self._twin(rows).reshape(len(rows)))
        if self._class_losses:
            losses = losses + (signs > 0) * self._class_losses(rows).reshape(len(rows))
        torch.autograd.grad(losses.sum(), self._weights, retain_graph=True)
        self._twin.disable_hooks()

        finite = self._twin.get_norm_sample().isfinite()
        if not finite.all():
            # Zero times NaN is NaN, so such a row must leave the batch or it would show in the sum.
            return self._clipped_sum(rows[finite], signs[finite])
        clipped = (self._twin.get_clipping_coef() * losses).sum()
        return torch.cat([part.flatten() for part in torch.autograd.grad(clipped, self._weights)])
