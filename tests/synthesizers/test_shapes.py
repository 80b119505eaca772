"""Numbers keep their bands, limits and orders, with nothing declared."""

import numpy as np
import pytest

import dpgen
from dpgen.estimation.mixture import Mixture
from dpgen.estimation.thinning import Thinning
from dpgen.statistics.statistic import Measurement
from dpgen.statistics.zones import Zones
from dpgen.tables.coding import Bins, Coding
from dpgen.tables.modelling import Modelling
from dpgen.tables.schema import load_schema
from dpgen.tables.table import Table
from tests.support import BODIES, bodies

ROWS = 8_000
CONFIG = {"boosting": {"pool_rows": 20_000}, "marginals": {"rounds": 12}}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def run(**budget):
        config = CONFIG | {"budget": {"gan": 0, "rejection": 0} | budget}
        options = {"epsilon": 2, "seed": 0, "insecure_noise_seed": 0, "progress": False}
        out = tmp_path_factory.mktemp("shapes") / "run"
        return dpgen.train(bodies(ROWS), BODIES, config=config, out=out, **options)

    return run(), run(shapes=0)


def impossible(rows):
    index = rows.weight / (rows.height / 100) ** 2
    return ((rows.diagnosed > rows.age).fillna(False) | ~index.between(10, 42)).mean()


def test_most_impossible_rows_go_in_the_release_and_in_later_samples(runs):
    shaped, plain = runs
    assert impossible(bodies(ROWS)) == 0
    assert impossible(shaped.synthetic) < impossible(plain.synthetic) / 3
    assert impossible(shaped.sample(ROWS, seed=0)) < impossible(plain.synthetic) / 3


def test_a_pressure_is_blank_for_young_children_though_not_only_for_them(runs):
    rows = runs[0].synthetic
    assert rows.pressure[rows.age < 8].notna().mean() < 0.03
    assert 0.05 < rows.pressure[rows.age >= 8].isna().mean() < 0.15


def test_a_run_with_little_signal_spends_nothing_on_shapes(train):
    assert "shapes" not in {each["stage"] for each in train(bodies(500), BODIES).privacy["spends"]}


def test_a_zone_is_emptied_only_if_its_count_says_so():
    zones = Zones(
        np.array([[0, 1], [1, 0]]), (), np.zeros((0, 2), int), (), np.arange(2), np.ones(2)
    )
    thinning = Thinning.to(Measurement(zones, np.array([-5.0, 310]), 20), np.array([300.0, 300]))
    factors = thinning(np.array([[2.0, 1], [1, 2], [1, 1], [np.nan, 1]]))
    assert factors.tolist() == pytest.approx([0.01, 1, 1, 1])


def test_numbers_follow_each_other_within_their_bins_and_keep_their_own_spread():
    number = {"type": "integer", "min": 0, "max": 999}
    schema, rng = load_schema({"columns": {"a": number, "b": number}}), np.random.default_rng(0)
    cuts = np.r_[0:1001:100], np.r_[0, 50:1000:100, 1000]
    bins = [Bins(edges, 1.0 * np.diff(edges), np.arange(len(edges))) for edges in cuts]
    coding = Coding(schema, dict(zip("ab", bins, strict=True)))
    codes = coding.encode(Table(schema, rng.integers(1000, size=(20_000, 1)).repeat(2, 1) * 1.0))
    mixture = Mixture(coding, codes, np.ones(len(codes)), Modelling(schema))
    coupled, apart = mixture.modelled(codes, rng).values, coding.decode(codes, rng).values
    assert np.diff(coupled).std() < 0.7 * np.diff(apart).std()
    assert np.array_equal(coding.encode(Table(schema, coupled)), codes)
    assert np.sort(coupled[:, 0]) == pytest.approx(np.sort(apart[:, 0]), abs=2)
