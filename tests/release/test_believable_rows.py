"""Rows that an expert would accept, from whole runs at ε = 1 with the default settings."""

import numpy as np
import pandas as pd
import pytest

import dpgen

ROWS = 10_000
DAY = {"type": "date", "min": "2015-01-01", "max": "2024-12-31"}
YES_NO = {"type": "category", "values": ["no", "yes"]}


def integer(low, high, **more):
    return {"type": "integer", "min": low, "max": high, **more}


def decimal(low, high, decimals, **more):
    return {"type": "float", "min": low, "max": high, "decimals": decimals, **more}


def days(offsets, unit="D"):
    return pd.Timestamp("2015-01-01") + pd.to_timedelta(offsets, unit)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def release(train):
    def rows(real, columns, rules=(), **options):
        schema = {"columns": columns, "rules": list(rules)}
        run = train(pd.DataFrame(real), schema, **{"config": {}} | options)
        return pd.read_csv(run.path / "synthetic.csv")

    return rows


def test_short_stays_and_ties_survive_an_order(release, rng):
    admitted, followed = rng.integers(0, 3500, ROWS), rng.integers(0, 4000, ROWS)
    relapsed = rng.random(ROWS) < 0.4
    real = {
        "admitted": days(admitted),
        "left": days(admitted + rng.poisson(rng.gamma(2, 1.8, ROWS))),
        "relapsed": np.where(relapsed, "yes", "no"),
        "to_relapse": np.where(relapsed, followed * rng.random(ROWS), followed).astype(int),
        "followed": followed,
    }
    columns = {"admitted": DAY, "left": DAY, "relapsed": YES_NO}
    columns |= dict.fromkeys(["to_relapse", "followed"], integer(0, 5000))
    orders = [{"order": ["admitted", "left"]}, {"order": ["to_relapse", "followed"]}]
    made = release(real, columns, orders)

    stays = (pd.to_datetime(made.left) - pd.to_datetime(made.admitted)).dt.days
    assert stays.median() == pytest.approx(3, abs=1) and stays.min() == 0
    well = made[made.relapsed == "no"]
    assert (well.to_relapse == well.followed).all()
    assert made.followed.mean() == pytest.approx(2000, rel=0.05)


def test_an_order_holds_across_a_blank(release, rng):
    first = rng.integers(0, 60, 3000)
    middle = first + rng.integers(0, 5, 3000)
    real = {"a": first, "b": np.where(rng.random(3000) < 0.5, middle, np.nan), "c": middle + 2}
    columns = {"a": integer(0, 99), "b": integer(0, 99, nullable=True), "c": integer(0, 99)}
    made = release(real, columns, [{"order": ["a", "b"]}, {"order": ["b", "c"]}])

    assert not ((made.a > made.b) | (made.b > made.c) | (made.a > made.c)).any()
    assert made.b.isna().mean() == pytest.approx(0.5, abs=0.05)
    assert (made.c - made.a).median() == pytest.approx(4, abs=1)


def test_a_column_with_a_formula_is_exact(release, rng):
    height = np.where(rng.random(3000) < 0.2, np.nan, rng.normal(170, 9, 3000).round())
    real = {"height": height, "weight": rng.normal(78, 12, 3000).round(1)}
    real |= {name: rng.integers(0, 100, 3000) for name in ("age", "verbal", "spatial")}
    columns = {
        "height": integer(120, 220, nullable=True),
        "weight": decimal(20, 200, 1),
        "bmi": decimal(5, 99, 1, formula="weight / (height / 100) ** 2"),
        **dict.fromkeys(["age", "verbal", "spatial"], integer(0, 100)),
        "total": integer(0, 200, formula="verbal + spatial"),
        "band": {"type": "category", "values": ["child", "adult"], "formula": "cut(age, 18)"},
    }
    made = release(real, columns)

    exact = made.weight / (made.height / 100) ** 2
    assert (made.bmi - exact).abs().max() <= 0.0501
    assert made.bmi.isna().equals(made.height.isna()) and made.bmi.isna().any()
    assert made.total.equals(made.verbal + made.spatial)
    assert (made.band == "child").equals(made.age < 18)


def test_numbers_and_dates_keep_to_grids_that_nobody_declared(release, rng):
    incomes = [5000, 12_500, 20_000, 30_000, 42_500, 60_000, 87_500, 125_000]
    real = {
        "salary": 500 * rng.gamma(5, 18, ROWS).astype(int),
        "price": rng.gamma(2, 12, ROWS).clip(0, 198).astype(int) + 0.99,
        "clinic": rng.choice(pd.bdate_range("2021-03-01", "2023-09-30"), ROWS),
        "billed": rng.choice(pd.date_range("2018-01-01", "2023-06-01", freq="MS"), ROWS),
        "income": rng.choice(incomes, ROWS),
        "distance": rng.gamma(2, 400, ROWS).astype(int),
    }
    columns = {"salary": integer(0, 250_000), "price": decimal(0, 200, 2), "clinic": DAY}
    columns |= {"billed": DAY, "income": decimal(0, 200_000, 2), "distance": integer(0, 9000)}
    made = release(real, columns)

    on_grid = [
        made.salary % 500 == 0,
        (100 * made.price).round() % 100 == 99,
        pd.to_datetime(made.clinic).dt.day_of_week < 5,
        pd.to_datetime(made.billed).dt.day == 1,
    ]
    assert min(each.mean() for each in on_grid) >= 0.99
    assert sorted(made.income.unique()) == incomes
    assert (made.distance % 2).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("with_rules", [True, False])
def test_districts_stay_in_their_regions(release, rng, with_rules):
    regions = [f"r{at}" for at in range(20)]
    region_of = {f"d{at}": regions[at % 20] for at in range(300)}
    sizes = rng.lognormal(0, 0.8, 300)
    real = pd.DataFrame({"district": rng.choice(list(region_of), ROWS, p=sizes / sizes.sum())})
    real["region"] = real.district.map(region_of)
    columns = {
        "district": {"type": "category", "values": list(region_of)},
        "region": {"type": "category", "values": regions},
    }
    rules = [
        {"never": {"region": region, "district": [d for d, r in region_of.items() if r != region]}}
        for region in regions
    ]
    made = release(real, columns, rules if with_rules else ())

    misplaced = (made.district.map(region_of) != made.region).mean()
    assert misplaced == 0 if with_rules else misplaced < 0.12
    proportions = [table.region.value_counts(normalize=True) for table in (made, real)]
    assert pd.Series.sub(*proportions, fill_value=0).abs().sum() / 2 <= 0.02


@pytest.mark.parametrize("form", ["never", "exactly_when"])
def test_skip_rules_leave_as_many_answers_as_there_were(release, rng, form):
    real, columns, rules = {}, {}, []
    for at in range(24):
        gate, age, asked = f"had{at}", f"age{at}", rng.permutation(2000) < 600
        real[gate] = np.where(asked, "yes", "no")
        real[age] = np.where(asked, rng.integers(10, 80, 2000), np.nan)
        columns |= {gate: YES_NO, age: integer(0, 100, nullable=True)}
        never = {"never": {gate: "no", age: "0..100"}}
        rules.append(never if form == "never" else {"blank": age, "exactly_when": {gate: "no"}})
    made = release(real, columns, rules)

    filled, asked = (made.filter(like="age").notna(), made.filter(like="had") == "yes")
    assert filled.to_numpy().mean() == pytest.approx(0.3, abs=0.025)
    assert not (filled.to_numpy() & ~asked.to_numpy()).any()
    assert form == "never" or (filled.to_numpy() == asked.to_numpy()).all()


def test_skip_patterns_that_nobody_declared_are_learnt_and_reported(train, rng):
    age = rng.integers(0, 90, ROWS)
    works = (age >= 15) & (rng.random(ROWS) < 0.6)
    real = {
        "age": age,
        "married": np.where(age >= 15, rng.choice(["no", "yes"], ROWS), ""),
        "job": np.where(works, rng.choice(list("abc"), ROWS), ""),
        "hours": np.where(works, rng.integers(1, 60, ROWS), np.nan),
    }
    columns = {"age": integer(0, 100), "married": YES_NO | {"nullable": True}}
    columns["job"] = {"type": "category", "values": list("abc"), "nullable": True}
    columns["hours"] = integer(0, 99, nullable=True)
    run = train(pd.DataFrame(real), {"columns": columns}, config={})

    for made in (pd.read_csv(run.path / "synthetic.csv"), dpgen.load(run.path).sample(2000)):
        assert made.married.isna().equals(made.age < 15)
        assert made.job.isna().equals(made.hours.isna())
        assert made.job[made.age < 15].isna().all()
    assert (
        "married is blank exactly when age is up to 14." in (run.path / "report.html").read_text()
    )
    assert dpgen.verify(run.path)["misfit"] is None


def test_a_pattern_with_many_exceptions_is_not_made_a_rule(release, rng):
    smokes = rng.random(ROWS) < 0.4
    answered = np.where(smokes, rng.random(ROWS) < 0.9, rng.random(ROWS) < 0.1)
    real = {
        "smokes": np.where(smokes, "yes", "no"),
        "packs": np.where(answered, rng.integers(1, 9, ROWS), np.nan),
    }
    made = release(real, {"smokes": YES_NO, "packs": integer(0, 9, nullable=True)})
    filled = made.packs.notna().groupby(made.smokes).mean()
    assert filled.tolist() == pytest.approx([0.1, 0.9], abs=0.02)


@pytest.mark.parametrize("kind", ["date", "datetime"])
def test_times_of_day_are_kept(release, rng, kind):
    minutes = 1440 * rng.integers(0, 3000, 4000) + rng.normal(600, 90, 4000).astype(int)
    spelt = "%d/%m/%Y %H:%M"
    real = {
        "arrived": days(minutes, "min").strftime(spelt),
        "seen": days(minutes + rng.exponential(40, 4000).astype(int), "min").strftime(spelt),
    }
    columns = dict.fromkeys(real, DAY | {"type": kind, "format": spelt})
    made = release(real, columns, [{"order": ["arrived", "seen"]}])

    arrived, seen = (pd.to_datetime(made[name], format=spelt) for name in real)
    assert arrived.dt.hour.between(7, 12).mean() == pytest.approx(0.954, abs=0.04)
    assert arrived.dt.minute.nunique() == 60
    assert (seen - arrived).median().total_seconds() / 60 == pytest.approx(27, abs=6)
