"""Where tensors live. One run stays on one device, in one process."""

import logging
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator

from dpgen.common.errors import InputError, OptionError, quote

log = logging.getLogger(__name__)

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
# How a launcher tells each process how many copies of it there are.
LAUNCHER_COUNTS = (
    "WORLD_SIZE",  # torchrun, DeepSpeed and Accelerate
    "SLURM_STEP_NUM_TASKS",  # srun
    "OMPI_COMM_WORLD_SIZE",  # Open MPI
    "PMI_SIZE",  # MPICH and Intel MPI
    "MV2_COMM_WORLD_SIZE",  # MVAPICH
    "JSM_NAMESPACE_SIZE",  # jsrun
    "HOROVOD_SIZE",
)
# Some launchers give each copy only its number, from 0. The first copy then runs alone.
LAUNCHER_RANKS = ("PMIX_RANK", "PMI_RANK", "PALS_RANKID", "ALPS_APP_PE")

_ONE_DEVICE = (
    f"one run stays on one device. Set the device to auto, cpu or cuda, and pick a GPU with "
    f"{VISIBLE_GPUS}. `dpgen study` can use several, one to a worker."
)


def _one_device(name: object) -> object:
    if re.search(r"[\d,]", str(name)):
        raise InputError(f"cannot be {quote(name)}: {_ONE_DEVICE}")
    return name


DeviceName: TypeAlias = Annotated[Literal["auto", "cpu", "cuda"], BeforeValidator(_one_device)]


def without_device_counts(entries: Any) -> Any:
    """For a config's validator: refuse the entries with which Lightning spreads a run."""
    for name in ("devices", "gpus", "num_nodes", "strategy"):
        if isinstance(entries, Mapping) and name in entries:
            raise InputError(f"{name} is not an option: {_ONE_DEVICE}")
    return entries


def check_one_process() -> None:
    """Refuse a launcher, whose every copy of a run would spend the budget."""
    for variable in (*LAUNCHER_COUNTS, *LAUNCHER_RANKS):
        value = os.environ.get(variable, "").strip()
        is_count = variable in LAUNCHER_COUNTS
        if value.isdecimal() and int(value) > is_count:
            raise InputError(
                f"{variable} is {value}, so a launcher has started "
                f"{value if is_count else 'several'} copies of this command. One run stays on one "
                "device: each copy would repeat the work, and spend any budget again. Start one "
                "process, without torchrun, mpirun or several srun tasks."
            )


def chosen_device(name: DeviceName) -> Literal["cpu", "cuda"]:
    import torch  # here, so that a config can be read without it

    check_one_process()
    if name != "cpu" and torch.cuda.is_available():
        return "cuda"
    if name == "cuda":
        raise OptionError("device", "cuda was asked for, but PyTorch finds no GPU.")
    return "cpu"


def working_device(name: DeviceName) -> Literal["cpu", "cuda"]:
    """As `chosen_device`, once it has computed something: a GPU can be listed and still fail."""
    import torch

    if chosen_device(name) == "cpu":
        return "cpu"
    try:
        weights = torch.ones(2, 2, device="cuda", requires_grad=True)
        with torch.enable_grad():
            (weights @ weights).sum().backward()
        torch.cuda.synchronize()
    except (RuntimeError, AssertionError) as error:  # the second is from a build without CUDA
        problem = f"PyTorch lists a GPU, but it fails with {quote(error, 200)}."
        if name == "cuda":
            raise OptionError("device", problem) from None
        log.warning(f"{problem} The run uses the CPU.")
        return "cpu"
    return "cuda"


def visible_gpus() -> list[str]:
    """This process's GPUs, as CUDA_VISIBLE_DEVICES names them. It does not start CUDA."""
    import torch

    count = torch.cuda.device_count()
    if VISIBLE_GPUS not in os.environ:
        return [str(number) for number in range(count)]
    return [name.strip() for name in os.environ[VISIBLE_GPUS].split(",")][:count]
