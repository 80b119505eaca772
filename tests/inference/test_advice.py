import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from dpgen.inference.advice import advise, shape
from dpgen.inference.options import Updating
from dpgen.inference.points import Point
from dpgen.inference.scores import Scores, auroc

NAIVE = Updating(loss="naive", prior_sd=1)


def noisy_curve(rng, level):
    points = [Point(NAIVE, 10, rows) for rows in range(1, 40)]
    scores = {point: Scores.of(np.tile(rng.normal(level, size=200), (2, 1))) for point in points}
    return {points[0].root: Scores.of(np.zeros((2, 200)))} | scores


def test_the_best_of_many_useless_points_is_not_mistaken_for_a_gain():
    rng = np.random.default_rng(0)
    advised = [advise(noisy_curve(rng, 0), True, rng)["synthetic_rows"] for _ in range(100)]
    assert np.count_nonzero(advised) <= 10


@pytest.mark.parametrize("informative", [True, False])
def test_a_clear_gain_is_advised_only_if_the_rows_predict_the_outcome(informative):
    rng = np.random.default_rng(0)
    advice = advise(noisy_curve(rng, -1), informative, rng)
    assert advice["gain_lower"] < 1 < advice["gain_upper"]
    assert bool(advice["synthetic_rows"]) == informative


@pytest.mark.parametrize(
    ("means", "expected"),
    [([3, 2, 1], "always_helps"), ([3, 1, 2], "turns"), ([1, 3, 2], "only_hurts")],
)
def test_shapes(means, expected):
    assert shape([Scores.of(np.full((2, 5), float(mean))) for mean in means]) == expected


def test_the_standard_error_covers_both_the_rows_and_the_repeats():
    rng = np.random.default_rng(0)
    estimates = [
        Scores.of(rng.normal(size=(10, 1)) + 3 * rng.normal(size=90)).estimate for _ in range(500)
    ]
    spread = np.std([estimate.mean for estimate in estimates])
    assert np.mean([estimate.se for estimate in estimates]) == pytest.approx(spread, rel=0.1)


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
