"""How the default method's shares of the budget follow the noisy count and the schema."""

from collections.abc import Mapping

import numpy as np

from dpgen.queries._signal import signal

# The whole budget's signal for each column. The marginal rounds can afford a round a column at the
# first, and hardly any at the second.
PLENTY, SCARCE = 36, 11
WIDE = (12, 24)  # columns, over which the GAN comes to learn more links than single rounds do
TO_COLUMNS, TO_GAN = 0.3, 0.25
MOST_HANDED_OVER = 0.85  # of the marginal rounds' share


def adapted_shares(
    shares: Mapping[str, float], noisy_rows: int, columns: int, rho: float
) -> dict[str, float]:
    """Where rows are scarce, the marginal rounds hand budget to the columns and to the GAN."""
    scarcity = float(np.interp(signal(noisy_rows, rho) / columns, (SCARCE, PLENTY), (1, 0)))
    width = float(np.interp(columns, WIDE, (0, 1)))
    to_columns, to_gan = scarcity * TO_COLUMNS, scarcity * TO_GAN * width * bool(shares["gan"])
    scale = min(1.0, MOST_HANDED_OVER * shares["marginals"] / (TO_COLUMNS + TO_GAN))
    return {
        **shares,
        "columns": shares["columns"] + scale * to_columns,
        "gan": shares["gan"] + scale * to_gan,
        "marginals": shares["marginals"] - scale * (to_columns + to_gan),
    }
