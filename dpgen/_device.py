"""Where tensors live."""

from typing import Literal, TypeAlias

import torch

from dpgen._errors import OptionError

DeviceName: TypeAlias = Literal["auto", "cpu", "cuda"]


def chosen_device(name: DeviceName) -> Literal["cpu", "cuda"]:
    if name != "cpu" and torch.cuda.is_available():
        return "cuda"
    if name == "cuda":
        raise OptionError("device", "cuda was asked for, but PyTorch finds no GPU.")
    return "cpu"
