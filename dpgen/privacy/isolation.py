"""PyTorch's global settings, set aside while private rows are worked on.

A bound on one row's effect is computed in floating point. In bfloat16 or TF32 it can be a fifth
too low, and a global hook could change a row's arithmetic or keep a copy of it.
"""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

# PyTorch has no call that suspends these, and keeps them in dictionaries of two modules.
_GLOBAL_HOOKS = [
    hooks
    for home in ("torch.nn.modules.module", "torch.optim.optimizer")
    for name, hooks in vars(importlib.import_module(home)).items()
    if name.startswith("_global_") and isinstance(hooks, dict)
]


@contextmanager
def full_precision() -> Iterator[None]:
    """IEEE single precision, whatever the caller or the environment has chosen."""
    backends: Any = torch.backends
    with ExitStack() as undo:
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                undo.enter_context(torch.autocast(device, enabled=False))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        # All reduced precision on a CPU comes from oneDNN, which has its own variables too.
        undo.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch._C._set_mkldnn_enabled(False)
        for kernels in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
            if kernels.fp32_precision == "tf32":
                undo.callback(setattr, kernels, "fp32_precision", "tf32")
                kernels.fp32_precision = "ieee"
        yield


@contextmanager
def isolated() -> Iterator[None]:
    """Full precision, and no global hook or mode."""
    with ExitStack() as undo:
        undo.enter_context(full_precision())
        for hooks in filter(None, _GLOBAL_HOOKS):
            undo.callback(hooks.update, hooks.copy())
            hooks.clear()
        undo.enter_context(torch._C.DisableTorchFunction())
        if torch._C._len_torch_dispatch_stack():
            undo.enter_context(_disable_current_modes())
        # Only the innermost pair applies, so the caller's cannot compress what autograd saves.
        undo.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda x: x))
        yield
