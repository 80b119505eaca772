"""Public rows help where they are like the private ones, and do no harm where they are not."""

import re

import numpy as np
import pandas as pd
import pytest

import dpgen
from dpgen.estimation.public import fused
from tests.linked_tables import hospital_frames, hospital_schema
from tests.panels import PANEL, panel
from tests.support import QUICK, SCHEMA, fixed_key, patients, words

REAL, PUBLIC = patients(3000), patients(3000, seed=1)
OPTIONS = {"epsilon": 0.15, "config": QUICK | {"boosting": {"pool_rows": 10_000}}}


def error(run):
    def table(rows):
        cells = [rows.age // 10, rows.smokes.astype(str), rows.ill.astype(str)]
        return pd.concat(cells, axis=1).value_counts(normalize=True)

    return table(REAL).sub(table(run.synthetic), fill_value=0).abs().sum() / 2


def share(run):
    return int(re.search(r"(\d+)% of the model is the public", words(run.path / "report.html"))[1])


def test_counts_move_to_public_shares_only_as_far_as_they_agree():
    rng = np.random.default_rng(0)
    truth, other = rng.dirichlet(np.ones(200), 2)
    noisy, noise = 10_000 * truth + rng.normal(0, 30, 200), np.full(200, 900.0)
    alike = rng.multinomial(5000, truth) / 5000
    (near, _, worth), (far, _, little) = (
        fused(noisy, noise, s, 5000, 10_000) for s in (alike, other)
    )
    errors = [np.abs(counts - 10_000 * truth).mean() for counts in (near, far, noisy)]
    assert errors[0] < errors[2] / 2 and errors[1] < 1.05 * errors[2]
    assert worth > 2500 and little < 500


def test_a_like_table_helps_and_a_refit_keeps_its_help(train, tmp_path):
    alone, helped = train(REAL, **OPTIONS), train(REAL, public=PUBLIC, **OPTIONS)
    assert error(helped) < 0.6 * error(alone) and share(helped) > 10
    assert error(dpgen.refit(helped.path, out=tmp_path / "refit", seed=0)) < 0.6 * error(alone)
    assert "public rows" not in words(alone.path / "report.html").lower()


def test_a_table_with_the_opposite_dependence_is_not_believed(train):
    wrong = PUBLIC.assign(age=(110 - PUBLIC.age))
    run = train(REAL, public=wrong, **OPTIONS | {"epsilon": 1})
    ages = run.synthetic.groupby("ill", observed=True).age.mean()
    assert ages["yes"] - ages["no"] > 10 and share(run) < 20


def test_public_weights_undo_an_uneven_sample_that_lacks_a_column(train):
    uneven = pd.concat([PUBLIC, *[PUBLIC[PUBLIC.ill == "yes"]] * 4]).drop(columns="ward")
    uneven["w"] = np.where(uneven.ill == "yes", 0.2, 1)
    run = train(REAL, public=uneven, public_weight="w", **OPTIONS)
    assert error(run) < 0.08 and share(run) > 10
    assert "not used for ward" in words(run.path / "report.html")
    assert run.synthetic.ward.value_counts(normalize=True)["North"] == pytest.approx(0.33, abs=0.1)


def test_an_earlier_release_serves_only_if_it_is_private(train):
    with fixed_key():
        earlier = train(PUBLIC, epsilon=10, insecure_noise_seed=None)
    later = train(REAL, public=earlier.path, **OPTIONS)
    assert share(later) > 10
    with pytest.raises(dpgen.InputError, match="NOT PRIVATE"):
        train(REAL, public=later)


@pytest.mark.parametrize(
    ("make", "schema"),
    [(panel, PANEL), (hospital_frames, hospital_schema())],
    ids=["panel", "linked"],
)
def test_units_with_many_rows_may_be_public(train, make, schema):
    run = train(make(300), schema, public=make(400, seed=1))
    assert re.search("gave 400 (people|units) as public", words(run.path / "report.html"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"public_weight": "w"}, "needs a public table"),
        ({"public": PUBLIC, "public_weight": "w"}, "no column 'w'"),
        ({"public": PUBLIC, "public_weight": "age"}, "is a column of the schema"),
        ({"public": PUBLIC.assign(w=-1), "public_weight": "w"}, "row 1 is '-1'"),
        ({"public": pd.DataFrame({"other": [1]})}, "no column"),
    ],
)
def test_a_bad_public_table_is_refused_before_anything_is_spent(train, tmp_path, options, message):
    with pytest.raises(dpgen.InputError, match=message):
        train(REAL, SCHEMA, **options)
    assert not list(tmp_path.iterdir())
