"""A run's noisy marginals, as the arrays of a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpgen.marginals.marginal import Axis, Marginal, Measurement


def to_arrays(measurements: Sequence[Measurement]) -> dict[str, Any]:
    arrays = {
        "sd": np.array([measured.sd for measured in measurements]),
        "parity": np.array([measured.marginal.parity for measured in measurements]),
    }
    for at, measured in enumerate(measurements):
        axes = measured.marginal.axes
        arrays[f"{at}.counts"] = measured.counts
        arrays[f"{at}.columns"] = np.array([axis.column for axis in axes])
        arrays[f"{at}.groups"] = np.concatenate([axis.groups for axis in axes])
    return arrays


def from_arrays(arrays: Mapping[str, Any], sizes: Sequence[int]) -> list[Measurement]:
    measurements = []
    for at, (sd, parity) in enumerate(zip(arrays["sd"], arrays["parity"], strict=True)):
        columns = arrays[f"{at}.columns"].tolist()
        groups = np.split(arrays[f"{at}.groups"], np.cumsum([sizes[c] for c in columns])[:-1])
        marginal = Marginal(tuple(map(Axis, columns, groups)), bool(parity))
        counts = arrays[f"{at}.counts"].reshape(marginal.size)
        measurements.append(Measurement(marginal, counts, float(sd)))
    return measurements
