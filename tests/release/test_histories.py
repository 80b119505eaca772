from unittest import mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dpgen
from dpgen import InputError
from dpgen.inference.points import Design
from dpgen.inference.scores import Scores
from dpgen.regression.fitting import ordinary_fit, regress
from dpgen.regression.model import Model
from dpgen.synthesizers.links.rounds import TallyRounds
from dpgen.synthesizers.registry import DEFAULT, METHODS
from dpgen.tables.read import read_people, read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from tests.panels import PANEL, STAYS, WAVES, panel, stays, with_history
from tests.support import QUICK, fixed_key, recomputed_epsilon, words

REAL = panel(2000)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out, config = tmp_path_factory.mktemp("histories") / "run", QUICK | {"marginals": {}}
    with fixed_key():
        return dpgen.train(REAL, PANEL, epsilon=3, config=config, seed=0, out=out, progress=False)


def assert_whole_people(rows):
    people = rows.groupby("id", sort=False)
    assert (rows["id"] != rows["id"].shift()).sum() == people.ngroups
    assert (people["year"].diff().dropna() > 0).all() and people.size().max() <= 6
    assert (people["sex"].nunique() == 1).all() and rows["age"].between(20, 70).all()
    assert ((rows["age"] - rows["year"]).groupby(rows["id"]).nunique() == 1).all()


def test_people_keep_their_constants_their_order_and_the_waves(run):
    assert_whole_people(rows := run.synthetic)
    assert rows["id"].nunique() == pytest.approx(2000, abs=100)
    assert set(rows["year"]) == set(WAVES)


def test_columns_move_as_the_real_ones_do(run):
    def facts(rows):
        people, ill = rows.groupby("id"), 1.0 * (rows["ill"] == "yes")
        lengths = people.size().value_counts(normalize=True).sort_index()
        lagged = [ill.corr(ill.groupby(rows["id"]).shift(lag)) for lag in (1, 3)]
        return [*lengths, ill.mean(), *lagged, rows["pay"].corr(people["pay"].shift())]

    # Illness goes with length, so one row a person would give too little of it.
    assert facts(REAL)[6] > 0.04 + (REAL["ill"] == "yes").groupby(REAL["id"]).mean().mean()
    errors = np.abs(np.subtract(facts(run.synthetic), facts(REAL)))
    assert errors[:7].max() < 0.025 and errors[7:].max() < 0.14


def test_the_claim_is_for_a_person_and_verifies(run):
    assert run.privacy["neighbours"] == "add or remove one person"
    assert 2.99 < recomputed_epsilon(run.privacy, [run.privacy["order"]]) <= 3
    assert dpgen.verify(run)["passed"]
    assert "up to 6 rows of each were used" in words(run.path / "report.html")


def test_sample_draws_whole_people_and_just_the_rows_asked_for(run, tmp_path):
    loaded = dpgen.load(run.path)
    assert len(loaded.sample(1, seed=0)) == 1
    rows = dpgen.sample(loaded, 1001, where={"sex": "f"}, seed=0, out=tmp_path / "rows.xlsx")
    assert_whole_people(rows)
    assert len(rows) == 1001 and set(rows["sex"]) == {"f"}
    assert rows.groupby("id").size().mean() == pytest.approx(len(REAL) / 2000, abs=0.3)
    assert pd.read_excel(tmp_path / "rows.xlsx")["id"].tolist() == rows["id"].tolist()
    with pytest.raises(InputError, match="'ill' varies within a unit"):
        loaded.sample(10, where={"ill": "yes"})


def test_dates_with_uneven_gaps_keep_their_rules_and_formulas(train):
    real = stays(1000)
    made = train(real, STAYS, epsilon=10)
    rows = made.synthetic
    gaps = rows.groupby("id")["came"].diff().dt.days

    assert 10 <= load_schema(made.path / "schema.yaml").history.most_rows <= 60
    assert "most_rows" in made.privacy["provenance"]["paid_for"]
    assert gaps.min() >= 1 and gaps.median() == pytest.approx(30, abs=5)
    assert rows["came"].between("2017-10-01", "2022-04-01").mean() > 0.98
    assert (rows["days"] == (rows["went"] - rows["came"]).dt.days).all()
    assert rows["days"].min() >= 0 and rows["days"].median() == pytest.approx(3, abs=1)
    assert (rows["bed"].isna() == (rows["ward"] == "day")).all() and rows["stay"].is_unique
    assert (rows["born"] <= rows["came"]).all() and rows.groupby("id")["born"].nunique().max() == 1


def test_rows_with_no_order_are_alike_within_a_unit(train):
    columns = {name: PANEL["columns"][name] for name in ("id", "sex", "pay")}
    schema = {"unit": "id", "history": {"constant": "sex", "most_rows": 6}, "columns": columns}
    rows = train(panel(500), schema, epsilon=20).synthetic
    assert rows["pay"].corr(rows.groupby("id")["pay"].shift(2)) > 0.6
    assert rows.groupby("id")["sex"].nunique().max() == 1


def test_everyone_starts_at_the_baseline_of_a_long_period(train):
    days = np.random.default_rng(0).integers(20, 200, (500, 5)).cumsum(axis=1)
    real = pd.DataFrame({"id": np.arange(2500) // 5, "day": (days - days[:, :1]).ravel()})
    columns = {"id": {"type": "id"}, "day": {"type": "integer", "min": -100, "max": 5000}}
    schema = {"unit": "id", "history": {"order": "day", "most_rows": 5}, "columns": columns}
    assert (train(real, schema, epsilon=10).synthetic.groupby("id")["day"].min() == 0).mean() > 0.9


def test_times_within_a_day_rise_and_whole_people_may_miss_the_rows_asked_for(train, caplog):
    start = np.random.default_rng(0).integers(0, 300 * 24, 300).repeat(4)
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(start + np.arange(1200) % 4 * 2, "h")
    real = pd.DataFrame({"id": np.arange(1200) // 4, "at": times})
    moment = {"type": "datetime", "min": "2020-01-01", "max": "2020-12-31"}
    columns = {"id": {"type": "id"}, "at": moment | {"format": "%Y-%m-%d %H:%M"}}
    schema = {"unit": "id", "history": {"order": "at", "most_rows": 4}, "columns": columns}
    rows = train(real, schema, epsilon=1000, rows=402).synthetic

    assert rows.groupby("id")["at"].diff().median() == pd.Timedelta("2h")
    assert len(rows) == 400 and "there are 400 rows and not 402" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"method": name}, "cannot release histories") for name in METHODS if name != DEFAULT),
        ({"schema": with_history(PANEL, order="wave")}, "'wave' is not a column"),
    ],
)
def test_what_cannot_work_is_refused_before_spending(options, message, train, tmp_path):
    if options.get("method") == "pmw-pub":
        options = options | {"public": panel(5)}
    with pytest.raises(InputError, match=message):
        train(**{"data": panel(20), "schema": PANEL} | options)
    assert not list(tmp_path.iterdir())


def test_a_dry_run_counts_people_and_dropped_rows(tmp_path, caplog):
    plan = dpgen.dry_run(REAL, with_history(PANEL, most_rows=2), epsilon=1, out=tmp_path / "run")
    kept = REAL.groupby("id").size().clip(upper=2).sum()
    assert f"{kept:,} rows of 2,000 people" in str(plan) and plan.shares["histories"] > 0.2
    assert f"{len(REAL) - kept:,} row(s) past that are dropped" in caplog.text


def test_a_run_stopped_among_its_histories_resumes_within_its_budget(train, tmp_path, caplog):
    options = {"data": panel(100), "out": tmp_path / "run", "insecure_noise_seed": None}
    stop = mock.patch.object(TallyRounds, "memories", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        train(schema=PANEL, **options)
    with pytest.raises(InputError, match="the schema is not as it was"):
        train(schema=with_history(PANEL, most_rows=5), resume=True, **options)

    assert dpgen.verify(train(schema=PANEL, resume=True, **options))["passed"]
    assert "differs from the first" not in caplog.text


def test_the_keepers_page_compares_lengths_transitions_and_trajectories(run, tmp_path):
    found = dpgen.utility(run, data=REAL, out=tmp_path, progress=False).histories
    errors = found.set_index(["statistic", "column"])
    stays_ill = (REAL["ill"] == REAL.groupby("id")["ill"].shift()).sum() / (len(REAL) - 2000)

    assert errors.loc["steps", "ill"]["real_unchanged"] == pytest.approx(stays_ill)
    assert errors["error"].between(1e-4, 0.2).all() and "sex" not in set(found["column"])
    assert "Rows a person" in (page := words(tmp_path / "utility.html")) and "no → yes" in page
    assert (tmp_path / "utility.html").read_text().count("<polyline") == 40


def clustered(rows):
    rows = rows.assign(y=1 * (rows["ill"] == "yes"))
    groups = {"groups": pd.factorize(rows["id"])[0], "use_correction": False}
    return smf.logit("y ~ age", rows).fit(disp=0, cov_type="cluster", cov_kwds=groups)


def test_a_plain_fit_is_clustered_and_a_row_of_people_counts_as_its_history():
    schema, expected = load_schema(PANEL), clustered(REAL)
    model = Model.parse("ill ~ age", None, schema)
    fit = ordinary_fit(model, read_people(REAL, schema, "id", Dialect(), "data"))
    np.testing.assert_allclose(fit[["mean", "sd"]].T, [expected.params, expected.bse], rtol=1e-3)

    first, lengths = REAL.groupby("id").head(1), REAL.groupby("id").size()
    expected = clustered(first.loc[first.index.repeat(lengths)])
    paths = read_table(first, schema.of_people(), Dialect())
    paths.values[:, -1] = lengths
    fitted = regress(model, paths)
    np.testing.assert_allclose(fitted.coefficients, expected.params, rtol=1e-3)
    np.testing.assert_allclose(np.diag(fitted.sandwich) / 2000, expected.bse**2, rtol=1e-2)


def test_intervals_are_for_all_rows_and_allow_for_rows_that_share_a_person(run):
    real = clustered(REAL)
    found = dpgen.fit(run, formula="ill ~ age").coefficients
    assert (found["sd"] > real.bse.to_numpy()).all()
    assert (np.abs(found["mean"] - real.params.to_numpy()) < 2.5 * found["sd"]).all()

    rows = REAL[:1500]
    options = {"predictors": "age", "loss": "naive", "seed": 0, "progress": False}
    found = dpgen.fit(rows, PANEL, **options).coefficients
    np.testing.assert_allclose(found["sd"], clustered(rows).bse, rtol=0.15)


def test_a_trajectorys_folds_and_errors_go_by_person(run):
    persons, none = np.arange(40).repeat(5), np.arange(0)
    design = Design(np.arange(200), none, np.arange(9), 9, np.random.default_rng(0), persons)
    for split in design.splits(2):
        assert len(split.scored) == 40 and not {*persons[split.real]} & {*persons[split.scored]}
    values = np.random.default_rng(0).normal(size=(1, 40))
    by_person = Scores.of(values.repeat(5, axis=1), persons).estimate.se
    assert by_person == pytest.approx(Scores.of(values).estimate.se)

    def stop(design, repeats):
        assert len(set(design.persons[design.scored])) == REAL[:200]["id"].nunique()
        raise KeyboardInterrupt

    with mock.patch.object(Design, "splits", stop), pytest.raises(KeyboardInterrupt):
        dpgen.trajectory(run, real=REAL[:200], max_rows=100, progress=False)
    with pytest.raises(InputError, match="'id'"):
        dpgen.trajectory(run, real=REAL[:200].drop(columns="id"))
