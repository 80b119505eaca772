import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dpgen
from tests.support import SCHEMA, logistic_rows, logistic_schema, patients


def fit(synthetic, schema, **options):
    result = dpgen.fit(synthetic, schema, **{"engine": "hmc", "seed": 0} | options)
    return result.coefficients.set_index("term"), result.diagnostics


@pytest.mark.parametrize("engine", ["nuts", "svi", "hmc"])
def test_the_naive_fit_matches_maximum_likelihood_on_the_columns_own_scale(engine):
    rows = patients(3000)
    schema = SCHEMA | {"columns": {n: SCHEMA["columns"][n] for n in ("age", "smokes", "ill")}}
    expected = smf.logit("y ~ smokes + age", rows.assign(y=1 * (rows["ill"] == "yes"))).fit(disp=0)
    table, diagnostics = fit(rows, schema, loss="weighted", weight=1, engine=engine)
    table = table.loc[["intercept", "smokes=yes", "age"]]
    assert diagnostics["converged"]
    assert (np.abs(table["mean"] - expected.params.to_numpy()) < 0.3 * table["sd"]).all()
    np.testing.assert_allclose(table["sd"], expected.bse, rtol=0.15)
    np.testing.assert_allclose(table["upper"] - table["lower"], 3.92 * expected.bse, rtol=0.15)


def test_weight_zero_ignores_the_synthetic_rows():
    real, wrong = logistic_rows(1000, {"x": 1}, 0), logistic_rows(1000, {"x": -1}, 1)
    table, _ = fit(wrong, logistic_schema("x"), real=real, loss="weighted", weight=0)
    assert table.loc["x", "mean"] == pytest.approx(1, abs=0.2)


def with_far_mislabelled_rows(count, place):
    far = logistic_rows(count, {"a": 0, "b": 0}, 1).assign(y=0)
    rows = logistic_rows(2000, {"a": 2, "b": -1}, 0)
    return pd.concat([rows, far.assign(a=place + far["a"] / 3)])


@pytest.mark.parametrize(("count", "place"), [(100, 10), (120, 5), (60, 20)])
def test_the_beta_fit_finds_the_deep_mode_where_the_naive_fit_is_ruined(count, place):
    rows, schema = with_far_mislabelled_rows(count, place), logistic_schema("a", "b")
    naive, _ = fit(rows, schema, loss="weighted", weight=1)
    robust, diagnostics = fit(rows, schema)
    assert naive.loc["a", "mean"] < 0.5
    np.testing.assert_allclose(robust["mean"], [0, 2, -1], atol=0.25)
    assert diagnostics["converged"]


def test_close_modes_are_reported(caplog):
    # With more far rows the deeper mode is the one that fits them. This many is the turning point.
    _, diagnostics = fit(with_far_mislabelled_rows(160, 8), logistic_schema("a", "b"))
    assert 0 < diagnostics["second_mode_gap"] < 5
    assert "second mode" in caplog.text


def test_clean_rows_have_one_mode():
    _, diagnostics = fit(with_far_mislabelled_rows(0, 0), logistic_schema("a", "b"))
    assert diagnostics["second_mode_gap"] is None


def test_separable_rows_with_a_huge_and_a_constant_feature_end_with_diagnostics():
    rows = pd.DataFrame({"huge": 1e6 + np.arange(30), "same": 3.0, "y": [0] * 15 + [1] * 15})
    table, diagnostics = fit(rows, logistic_schema("huge", "same"), engine="nuts")
    assert np.isfinite(table).all(axis=None)
    assert table.loc["huge", "lower"] > 0
    assert table.loc["same", "lower"] < 0 < table.loc["same", "upper"]
    assert diagnostics["r_hat"] < 1.05


def test_categories_and_missing_values_become_terms():
    table, _ = fit(patients(200), SCHEMA)
    assert " ".join(table.index) == (
        "intercept age smokes=yes packs packs=(missing) ward=South ward=007 ward=NA"
    )


def test_a_schema_without_an_outcome_is_refused():
    with pytest.raises(dpgen.InputError, match="'target'"):
        dpgen.fit(patients(10), {"columns": SCHEMA["columns"]})
