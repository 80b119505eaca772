import numpy as np
import pytest
from scipy import stats

from dpgen.estimation.density import fit_bins
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.table import PrivateTable
from dpgen.synthesizers.private_bins import measure_histograms
from dpgen.tables.coding import Coding
from dpgen.tables.schema import load_schema
from dpgen.tables.table import Table
from tests.support import curator

ROWS = 20_000


def redrawn(values, low, high, rho=1e-3):
    """The values again, drawn from their private histogram alone."""
    schema = load_schema({"columns": {"x": {"type": "integer", "min": low, "max": high}}})
    gate = curator()
    private = PrivateTable(Table(schema, np.round(values)[:, None].astype(float)), gate)
    histograms = measure_histograms(private, "x", len(values), Allowance("b", rho))
    bins = fit_bins(histograms, schema.columns["x"], 20)
    assert gate.ledger.spent == pytest.approx(rho)
    rng, mass = np.random.default_rng(0), np.add.reduceat(bins.mass, bins.starts[:-1])
    codes = rng.choice(len(bins), (50_000, 1), p=mass / mass.sum())
    return Coding(schema, {"x": bins}).decode(codes, rng).column("x")


@pytest.mark.parametrize(
    ("distribution", "low", "high"),
    [
        (stats.lognorm(1, scale=30_000), 0, 10**9),
        (stats.norm(700_000, 500), 0, 10**6),
        (stats.norm(-40, 100), -(10**6), 10**6),
        (stats.uniform(1900, 120), 1900, 2020),
    ],
)
def test_bins_find_the_data_inside_loose_bounds(distribution, low, high):
    values = distribution.rvs(ROWS, random_state=0).round()
    assert stats.ks_2samp(redrawn(values, low, high), values).statistic < 0.03


@pytest.mark.parametrize("spike", [0, 4321, 99_999])
def test_a_spike_survives_at_its_exact_value(spike):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(ROWS) < 0.85, spike, rng.integers(1, 20_000, ROWS))
    assert np.mean(redrawn(values, 0, 99_999) == spike) == pytest.approx(0.85, abs=0.02)


def test_noise_puts_little_mass_in_an_empty_tail():
    values = np.random.default_rng(0).normal(130, 20, 3000)
    assert np.mean(redrawn(values, 0, 1000, rho=5e-4) > 300) < 0.01


def test_noise_in_the_empty_ends_of_loose_bounds_draws_no_far_outliers():
    values = np.random.default_rng(0).normal(170, 10, 3000)
    assert np.mean(abs(redrawn(values, 0, 10**5) - 170) > 300) < 0.001


def test_a_far_spike_that_stands_out_from_the_noise_stays():
    values = np.r_[np.random.default_rng(0).normal(170, 10, 5000), np.full(300, 99_999)]
    assert np.mean(redrawn(values, 0, 99_999) == 99_999) == pytest.approx(300 / 5300, abs=0.02)
