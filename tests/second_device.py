"""Whole runs on a simulated second device. It prints the counts of a GAN's usual step.

    python -m tests.second_device COLUMNS...

The device's tensors hold CPU tensors. As on a GPU, it is an error to mix them with the host's,
and NumPy cannot read them. A device stays registered until a process ends, so this is a script.
"""

import json
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import dpgen
from dpgen.privacy import journal
from dpgen.release import spending
from dpgen.synthesizers import gan_steps
from tests.linked_tables import hospital_frames, hospital_schema
from tests.privacy.replayed_runs import small_links
from tests.support import QUICK, SCHEMA, patients

_setup_privateuseone_for_python_backend("second")
DEVICE, HOST, aten = torch.device("second", 0), torch.device("cpu"), torch.ops.aten
COPIES = {aten.copy_, aten._to_copy, aten._copy_from}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host must read their results, or the sizes of their results, before it can go on.
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.bincount, aten.equal}
tally = Counter()


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        made.held = held
        return made

    def __deepcopy__(self, memo):
        made = OnDevice(self.held.clone())
        return torch.nn.Parameter(made) if isinstance(self, torch.nn.Parameter) else made

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return simulate(operation, *args, **kwargs or {})


class Generator(torch.Generator):
    def __new__(cls, device=HOST):
        return super().__new__(cls)

    def __init__(self, device=HOST):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


def simulate(operation, *args, **kwargs):
    kind, leaves = operation.overloadpacket, tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    on_host = [each for each in tensors if not isinstance(each, OnDevice) and each.ndim]
    if kind in INDEXING:  # indices may lie on the host
        on_host = [each for each in on_host if not any(each is index for index in args[1])]
    on_host += [each for each in leaves if isinstance(each, Generator) and each.device == HOST]
    if on_host and kind not in COPIES:
        raise RuntimeError(f"{operation} mixes the device with the host")

    leaves_device = kwargs.get("device") == HOST or (
        kind is aten.copy_ and not isinstance(args[0], OnDevice)
    )
    masked = kind in INDEXING and any(each.dtype == torch.bool for each in tensors[1:])
    tally["operations"] += not (operation.is_view or kind in (aten.empty, aten.empty_strided))
    tally["waits"] += kind in WAITING or masked or (kind in COPIES and leaves_device)
    tally["uploads"] += kind in COPIES and bool(on_host) and not leaves_device

    def on_the_host(leaf):
        if isinstance(leaf, torch.device):
            return HOST
        return leaf.held if isinstance(leaf, OnDevice) else leaf

    if kind is aten._copy_from:
        args[1].held.copy_(args[0])
        return args[1]
    held_args, held_kwargs = tree_map(on_the_host, (args, kwargs))
    result = operation(*held_args, **held_kwargs)
    given = {id(each.held): each for each in tensors if isinstance(each, OnDevice)}
    if leaves_device:
        return result
    return tree_map_only(
        torch.Tensor, lambda made: given[id(made)] if id(made) in given else OnDevice(made), result
    )


# These two catch the operations that make a tensor on the device from none that is there.
fallback, library = (torch.library.Library(name, "IMPL") for name in ("_", "aten"))
fallback.fallback(simulate, "PrivateUse1")
for each in (aten.empty.memory_format, aten.empty_strided.default, aten._copy_from.default):
    library.impl(each, partial(simulate, each), "PrivateUse1")


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer_on_device(trainer, **options):
    assert options.pop("accelerator") == DEVICE.type
    return trainer(accelerator=Accelerator(), strategy=SingleDeviceStrategy(DEVICE), **options)


class StepTally(lightning.Callback):
    """The median of each count over the steps, as a few also copy noise or write the journal."""

    def __init__(self):
        self.steps = []

    def on_train_batch_start(self, *_):
        self._before = tally.copy()

    def on_train_batch_end(self, *_):
        self.steps.append(tally - self._before)

    def usual(self):
        return {name: int(np.median([step[name] for step in self.steps])) for name in tally}


def own_discriminator(sizes):
    nn = torch.nn
    return nn.Sequential(nn.Linear(sum(sizes), 4), nn.Tanh(), nn.Linear(4, 1), nn.Flatten(0))


def run(columns, gan=(), budget=None, **options):
    """A whole run on numbers and categories that move together. It gives a usual step's counts."""
    rng = np.random.default_rng(0)
    cells = (rng.normal(size=(2_000, 1)) + rng.normal(size=(2_000, columns)) + 3).clip(0, 5)
    table = pd.DataFrame(cells.astype(int)).add_prefix("c")
    kinds = {"type": "integer", "min": 0, "max": 5}, {"type": "category", "values": [*range(6)]}
    schema = {"columns": {name: kinds[at % 2] for at, name in enumerate(table)}}
    config, steps = QUICK | {"gan": QUICK["gan"] | dict(gan), "budget": budget or {}}, StepTally()
    options |= {"epsilon": 100, "seed": 0, "insecure_noise_seed": 0, "progress": False}
    with tempfile.TemporaryDirectory() as folder:
        made = dpgen.train(
            table, schema, config=config, callbacks=[steps], out=Path(folder, "run"), **options
        )
        assert not made._stored.left_out
        assert len(dpgen.sample(made, 5)) == 5
    return steps.usual()


CASES = {
    "boosted-gan": {},
    "dpgan": {"method": "dpgan"},
    "dpgan, by Opacus": {"method": "dpgan", "gan": {"clipping": "opacus"}},
    "dpgan-drs, own discriminator": {"method": "dpgan-drs", "discriminator": own_discriminator},
    "pategan": {"method": "pategan"},
}
OTHER_PATHS = [
    {"method": "pgb-drs", "generator": lambda sizes, latent: torch.nn.Linear(latent, sum(sizes))},
    {"gan": {"rejection": "published"}},
    {"budget": {"rejection": 10}},
]


def check_other_kinds_of_table():
    options = {"epsilon": 20, "seed": 0, "insecure_noise_seed": 0, "progress": False}
    public = patients(300, seed=1).drop(columns="ward")
    for data, schema, more in [
        (hospital_frames(200), hospital_schema(), {"config": QUICK}),
        (patients(1000), SCHEMA, {"config": QUICK, "public": public}),
    ]:
        with tempfile.TemporaryDirectory() as folder, small_links():
            made = dpgen.train(data, schema, out=Path(folder, "run"), **options, **more)
            assert not made._stored.left_out


def check_that_mixing_fails():
    with pytest.raises(RuntimeError, match="mixes"):
        torch.ones(2, device=DEVICE) + torch.ones(2)


class WithHostTensor(torch.nn.Linear):
    def forward(self, given):
        return super().forward(given) + torch.zeros(self.out_features)


def check_that_host_tensors_are_found_before_a_row_is_read():
    schema = {"columns": {"a": {"type": "category", "values": [0, 1]}}}
    own = {
        "generator": lambda sizes, latent: WithHostTensor(latent, sum(sizes)),
        "discriminator": lambda sizes: WithHostTensor(sum(sizes), 1),
    }
    for option, make in own.items():
        with pytest.raises(dpgen.InputError, match=f"^{option}: .* on the device second"):
            dpgen.dry_run("absent.csv", schema, epsilon=1, **{option: make})


def main(widths):
    check_that_mixing_fails()
    try_networks = gan_steps.try_networks

    with (
        mock.patch.object(torch, "Generator", Generator),
        # A write to the journal waits for the device. In these short runs each step would make one.
        mock.patch.object(journal, "RESERVED_FRACTION", 0.99),
        mock.patch.object(spending, "torch", SimpleNamespace(device=lambda _: DEVICE)),
        mock.patch.object(
            gan_steps, "try_networks", lambda *given: try_networks(*given[:-1], DEVICE)
        ),
        mock.patch.object(lightning, "Trainer", partial(trainer_on_device, lightning.Trainer)),
    ):
        check_that_host_tensors_are_found_before_a_row_is_read()
        counts = {name: [run(width, **case) for width in widths] for name, case in CASES.items()}
        for case in OTHER_PATHS:
            run(4, **case)
        check_other_kinds_of_table()
    print(json.dumps(counts, indent=1))


if __name__ == "__main__":
    main([int(width) for width in sys.argv[1:]])
