from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import dpgen
from dpgen.learning import _inference
from dpgen.learning._advice import Point, advise
from dpgen.learning._scores import auroc
from tests.support import logistic_rows, logistic_schema

SLOPES = {"a": 1.5, "b": -1.0, "c": 0.5, "d": 1.0}
TEST = logistic_rows(1000, SLOPES, seed=1)


def trajectory(synthetic, real_rows, **options):
    real = logistic_rows(real_rows, SLOPES, seed=2) if real_rows else None
    options = {"test": TEST, "repeats": 3, "seed": 0, "progress": False} | options
    return dpgen.trajectory(synthetic, logistic_schema(*SLOPES), real=real, **options)


def test_good_rows_are_recommended_to_a_learner_with_few():
    result = trajectory(logistic_rows(600, SLOPES, seed=3), real_rows=12)
    assert result.advice["synthetic_rows"] >= 100
    assert 0 < result.advice["gain_lower"] < result.advice["gain"] < result.advice["gain_upper"]
    assert set(result.curves["loss"]) == {"naive", "weighted", "beta"}
    for _, curve in result.curves.groupby("loss"):
        assert curve["synthetic_rows"].iloc[[0, -1]].tolist() == [0, 600]
        assert curve["log_score"].iloc[-1] < curve["log_score"].iloc[0]
    assert (result.curves[["log_score_se", "auroc_se"]] > 0).all(axis=None)


@pytest.mark.parametrize("test", [TEST, None], ids=["test rows", "cross-validation"])
def test_rows_with_an_unrelated_outcome_are_not_recommended(test):
    useless = logistic_rows(300, dict.fromkeys(SLOPES, 0), seed=3)
    result = trajectory(useless, real_rows=300, test=test)
    assert result.advice["synthetic_rows"] == 0
    assert result.curves.query("synthetic_rows == 300")["gain"].max() < 0


def test_without_rows_of_ones_own_the_curve_starts_at_a_coin():
    result = trajectory(logistic_rows(50, SLOPES, seed=3), real_rows=0)
    assert result.curves["log_score"][0] == pytest.approx(np.log(2), abs=0.03)
    assert result.advice["synthetic_rows"] > 0


def test_cross_validation_never_scores_a_row_that_it_fitted():
    # Twelve predictors fit twenty rows of pure noise perfectly, so a leak would score near zero.
    slopes = {f"x{at}": 0 for at in range(12)}
    synthetic, real = logistic_rows(1, slopes, seed=0), logistic_rows(20, slopes, seed=1)
    result = dpgen.trajectory(synthetic, logistic_schema(*slopes), real=real, seed=0)
    assert result.curves["log_score"].min() > 0.6


def test_svi_draws_the_same_curve():
    synthetic = logistic_rows(2, SLOPES, seed=3)
    by_hmc, by_svi = (trajectory(synthetic, 100, engine=e).curves for e in ("hmc", "svi"))
    np.testing.assert_allclose(by_svi["log_score"], by_hmc["log_score"], atol=0.005)


def test_no_advice_comes_from_failed_fits(monkeypatch, caplog, tmp_path):
    def failing(*arguments):
        draws = _inference.hmc(*arguments)
        return replace(draws, converged=draws.converged & False)

    monkeypatch.setitem(_inference.ENGINES, "hmc", failing)
    result = trajectory(logistic_rows(1, SLOPES, seed=3), real_rows=20, out=tmp_path)
    assert (result.advice["synthetic_rows"], result.advice["gain"]) == (0, None)
    assert (result.curves["failed_repeats"] == 3).all()
    assert "failed its diagnostics" in caplog.text


def test_the_best_of_many_useless_points_is_not_mistaken_for_a_gain():
    rng = np.random.default_rng(0)

    def advice():
        gains = {Point("beta", m): np.tile(rng.normal(size=200), (2, 1)) for m in range(1, 40)}
        return advise(gains, rng)["synthetic_rows"]

    assert sum(advice() > 0 for _ in range(100)) <= 10


def test_auroc_matches_scikit_learn_and_its_error_matches_the_spread():
    rng = np.random.default_rng(0)
    estimates = []
    for _ in range(300):
        risks = rng.uniform(0.05, 0.95, 150)
        labels = rng.random(150) < risks
        estimates.append(auroc(-np.log(np.where(labels, risks, 1 - risks))[None], labels))
    assert estimates[-1].mean == pytest.approx(roc_auc_score(labels, risks))
    spread = np.std([estimate.mean for estimate in estimates])
    assert np.mean([estimate.se for estimate in estimates]) == pytest.approx(spread, rel=0.15)
