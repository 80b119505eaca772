"""Replicate weights, Table 1 and a user's own estimates, from whole releases."""

import json
import os
import re
import shutil
import subprocess
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import dpgen
from dpgen.cli.main import main
from dpgen.release import stored
from tests.linked_tables import HOSPITAL_PATIENTS, hospital_frames
from tests.panels import PANEL, panel
from tests.support import FOLLOWED, QUICK, ROOT, fixed_key, followed, words
from tests.surveys import SURVEY, respondents

REAL, COUNT = followed(2_000), 20
MANUAL = (ROOT / "docs/estimates.md").read_text()


def trained(folder, data, schema, **options):
    options = {"epsilon": 4, "config": QUICK, "seed": 0, "progress": False} | options
    with fixed_key():
        return dpgen.train(data, schema, out=folder / "run", **options)


def few_units(run, out):
    with mock.patch.object(stored, "WHOLE_UNITS", (1_500, 1_500)):
        return dpgen.replicates(run.path, count=COUNT, out=out)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("followed"), REAL, FOLLOWED)


@pytest.fixture(scope="module")
def design(run):
    return dpgen.replicates(run, count=COUNT, out=run.path.parent / "replicates")


def estimates(design, **options):
    found = dpgen.describe(design, **options).estimates
    return found.set_index(["group", "column", "statistic"]).sort_index()


def is_near(line, truth):
    """Within twice the interval's reach, which a right one all but never fails."""
    estimate, lower, upper = line[["estimate", "lower", "upper"]]
    return 2 * lower - estimate <= truth <= 2 * upper - estimate


def from_file(path, column):
    """A mean and its standard error, by the rule of design.json."""
    rows = pd.read_csv(path).dropna(subset=column)
    weights = rows.filter(regex=r"^(base_weight|rep_\d+)$")
    means = (rows[column] @ weights / weights.sum()).to_numpy()
    scale = json.loads((path.parent / "design.json").read_text())["scale"]
    assert weights.shape[1] == COUNT + 1
    assert (weights > 0).all(axis=None)
    return pytest.approx([means[0], np.sqrt(scale * np.square(means - means[0]).sum())], rel=1e-4)


def mean_of(column):
    def mean(rows, weights):
        known = rows[column].notna()
        return np.average(rows[column][known].astype(float), weights=weights[known])

    return mean


def test_the_file_the_function_and_table_one_agree(run, design):
    own = dpgen.estimate(design, mean_of("packs")).iloc[0]
    path = run.path.parent / "replicates/replicates.csv"
    assert [own["estimate"], own["sd"]] == from_file(path, "packs")
    line = estimates(design).loc["(all)", "packs", "mean"]
    assert line.tolist() == pytest.approx(own[line.index].tolist())
    assert 0.8 < own["sd"] / REAL["packs"].sem() < 4


def test_a_description_is_near_the_real_rows_own(design, tmp_path):
    asked = {"by": "smokes", "where": "age >= 50", "survival": "Surv(days, died)", "times": 500}
    found = estimates(design, **asked, out=tmp_path)
    for group, real in REAL.query("age >= 50").groupby("smokes"):
        assert is_near(found.loc[group, "(rows)", "count"], len(real))
        assert is_near(found.loc[group, "age", "mean"], real["age"].mean())
        assert is_near(found.loc[group, "days", "p75"], real["days"].quantile(0.75))
        assert is_near(found.loc[group, "ill", "proportion=yes"], real["ill"].eq("yes").mean())
        assert is_near(found.loc[group, "packs", "missing"], real["packs"].isna().mean())

    assert pd.read_csv(tmp_path / "estimates.csv").columns.tolist() == [
        *("group", "column", "statistic", "estimate", "lower", "upper")
    ]
    crossed = pd.read_csv(tmp_path / "cross_tables.csv").query("column == 'ill'")
    cells = crossed.set_index(["statistic", "group", "level"])["estimate"].sort_index()
    counts = cells["count"].unstack()
    assert cells["of_group"].unstack().to_numpy() == pytest.approx(
        counts.div(counts.sum(axis=1), axis=0)
    )
    assert cells["of_level"].unstack().to_numpy() == pytest.approx(counts / counts.sum())
    assert counts.loc["no", "yes"] == pytest.approx(found.loc["no", "ill", "count=yes"]["estimate"])

    curve = pd.read_csv(tmp_path / "survival.csv").query("group == 'yes' and time <= 500").iloc[-1]
    at_500 = found.loc["yes", "Surv(days, died)", "survival=500"]
    assert curve["estimate"] == pytest.approx(at_500["estimate"])
    page = words(tmp_path / "describe.html")
    assert "Estimates for the rows with age >= 50, by smokes" in page
    assert f"{at_500['estimate']:.1%} {at_500['lower']:.1%} to {at_500['upper']:.1%}" in page


@pytest.mark.parametrize(
    "asked", [{"by": "ward"}, {"by": "ill", "where": ["age > 60", "days > age + 99999"]}]
)
def test_an_empty_group_says_so_and_no_interval_is_a_point(design, asked, tmp_path, caplog):
    found = dpgen.describe(design, **asked, survival="Surv(days, died)", out=tmp_path)
    empty = "NA" if asked["by"] == "ward" else "(all)"
    assert f"Too few rows stand behind the group '{empty}'" in caplog.text
    assert "Too few rows" in words(tmp_path / "describe.html")
    assert found.table_one[empty].str.fullmatch(r"(.* \*)?").all()
    lines = found.estimates
    age = lines.query("group == @empty and column == 'age' and statistic == 'mean'").iloc[0]
    assert [age["lower"], age["upper"]] == [FOLLOWED["columns"]["age"][e] for e in ("min", "max")]
    assert np.isnan(age["estimate"]) or empty == "NA"  # noise may have given that ward a row
    smooth = lines[~lines["statistic"].str.fullmatch(r"p\d+|median")]
    assert (smooth["lower"] < smooth["upper"]).all()
    shares = lines[lines["statistic"].str.match("proportion|missing|survival")]
    assert shares[["lower", "upper"]].stack().between(0, 1).all()


def test_a_number_groups_by_its_quartiles_or_by_the_values_that_rows_have(design):
    def counts(**asked):
        lines = dpgen.describe(design, columns="ill", **asked).estimates
        return lines.query("column == '(rows)'").set_index("group")["estimate"]

    bands = counts(by="days")
    assert (bands[1:] / bands["(all)"]).tolist() == pytest.approx([0.25] * 4, abs=0.01)
    assert counts(by="age", where=["age >= 50", "age <= 52"]).index[1:].tolist() == [
        "50",
        "51",
        "52",
    ]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"by": "wart"}, "ward"),
        ({"where": "ward=Nort"}, "North"),
        ({"quantiles": 50}, "quantiles"),
        ({"survival": "days"}, r"Surv\(time, event\)"),
        ({"survival": "Surv(ward, died)"}, "should be a number"),
        ({"times": 5}, "none was asked for"),
        ({"table": "people"}, "one table"),
    ],
)
def test_a_bad_request_names_its_cause_and_writes_nothing(design, asked, cause, tmp_path):
    with pytest.raises(dpgen.InputError, match=cause):
        dpgen.describe(design, **asked, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_rows_without_their_run_are_refused(run):
    for rows in run.synthetic, run.path / "synthetic.csv":
        with pytest.raises(dpgen.InputError, match="run's folder"):
            dpgen.describe(rows)


def test_the_command_prints_table_one_and_the_releases_page_names_it(run, tmp_path, capsys):
    flags = ["--by", "ill", "--where", "smokes=yes", "--columns", "age", "packs > 1"]
    assert (
        main(["evaluate", "describe", "--synthetic", str(run.path), *flags, "--out", str(tmp_path)])
        == 0
    )
    assert re.search(r"age +mean +5\d\.\d+ \(5\d\.\d+ to 5\d\.\d+\)", capsys.readouterr().out)
    page = words(run.path / "report.html")
    assert "dpgen evaluate describe --synthetic RUN" in page
    assert "dpgen replicates RUN" in page


def test_the_manuals_function_runs(run, design, monkeypatch):
    (code,), names = re.findall(r"```python\n(.*?)```", MANUAL, re.S), {}
    monkeypatch.chdir(run.path.parent)
    exec(code, names)
    means = REAL.groupby("smokes")["age"].mean()
    assert is_near(names["gap"].loc["difference"], means["yes"] - means["no"])
    assert names["gap"]["caution"].tolist() == ["", ""]
    assert is_near(names["medians"].loc["(all)", 0.5], REAL["age"].median())


def has_r_survey():
    check = ["Rscript", "-e", 'quit(status = system.file(package = "survey") == "")']
    return shutil.which("Rscript") and subprocess.run(check, capture_output=True).returncode == 0


def test_r_gets_the_same_standard_errors_from_the_printed_lines(run, design, tmp_path, capsys):
    if not has_r_survey():
        reason = "R's survey package is not installed. On Debian: apt-get install r-cran-survey"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    out = tmp_path / 'a "b" \\ c'
    assert main(["replicates", str(run.path), "--count", str(COUNT), "--out", str(out)]) == 0
    (printed,) = re.findall(r"In R:\n(.*)In Stata:", capsys.readouterr().out, re.S)
    (quantile,) = re.findall(r"svyquantile.*", printed)
    script = f"""{printed}
        show <- function(found) cat(sprintf("%.10g", c(coef(found), SE(found))), "\\n")
        show(svymean(~packs, design, na.rm = TRUE))
        show(svyglm(days ~ age + smokes, design))
        show({quantile.replace("~x", "~days")})
        cat(degf(design))
    """
    (tmp_path / "script.R").write_text(script)
    done = subprocess.run(["Rscript", tmp_path / "script.R"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    mean, model, median, df = (np.array(line.split(), float) for line in done.stdout.splitlines())

    def fitted(rows, weights):
        x = np.c_[np.ones(len(rows)), rows["age"], rows["smokes"] == "yes"].astype(float)
        return sm.WLS(rows["days"].to_numpy(float), x, weights.to_numpy()).fit().params

    def figures(found):
        return [*found["estimate"], *found["sd"]]

    assert mean == pytest.approx(figures(dpgen.estimate(design, mean_of("packs"))), rel=1e-4)
    assert model == pytest.approx(figures(dpgen.estimate(design, fitted)), rel=1e-4)
    # R centres its interval a little otherwise, which may move an end by a day.
    assert median == pytest.approx(figures(dpgen.quantile(design, "days")), abs=1)
    assert df == COUNT - 1


def test_the_manual_shows_the_lines_that_are_printed(run, design):
    for lines in design.loading_lines.values():
        lines = lines.replace(str(run.path.parent.resolve() / "replicates"), "DIR")
        lines = lines.replace(f"{design.scale:.15g}", "SCALE")
        assert lines.replace(f"rep_{COUNT}", "rep_80").replace(f"({COUNT - 1})", "(79)") in MANUAL


def test_a_survey_is_weighted_once_and_no_column_passes_for_a_weight(tmp_path):
    real = respondents(3_000).rename(columns={"age": "rep_1"})
    columns = dict(zip(real.columns, SURVEY["columns"].values(), strict=True))
    run = trained(tmp_path, real, SURVEY | {"columns": columns})
    design = dpgen.replicates(run, count=COUNT, out=tmp_path / "out")
    found = estimates(design).loc["(all)"]
    assert "w" not in {*design.rows, *found.index.unique("column")}
    assert is_near(found.loc["(rows)", "count"], real["w"].sum())
    poor = found.loc["poor", "proportion=yes"]
    assert is_near(poor, np.average(real["poor"] == "yes", weights=real["w"]))
    assert poor["upper"] < 0.3

    renamed = json.loads((tmp_path / "out/design.json").read_text())["renamed"]
    assert renamed == {"replicates.csv": {"rep_1": "rep1"}}
    own = dpgen.estimate(design, mean_of("rep_1")).iloc[0]
    assert [own["estimate"], own["sd"]] == from_file(tmp_path / "out/replicates.csv", "rep1")


def test_a_history_counts_rows_or_people(tmp_path):
    real = panel(600)
    design = few_units(trained(tmp_path, real, PANEL), tmp_path / "out")
    rows, people = (estimates(design, table=table).loc["(all)"] for table in (None, "people"))
    assert is_near(rows.loc["(rows)", "count"], len(real))
    assert people.loc["(rows)", "count"]["estimate"] == pytest.approx(600, rel=0.1)
    assert is_near(rows.loc["pay", "mean"], real["pay"].mean())

    path = tmp_path / "out/replicates.csv"
    assert (pd.read_csv(path).groupby("id")[["base_weight", "rep_1"]].nunique() == 1).all(axis=None)
    own = dpgen.estimate(design, mean_of("pay")).iloc[0]
    assert [own["estimate"], own["sd"]] == from_file(path, "pay")
    assert own["upper"] == pytest.approx(rows.loc["pay", "mean"]["upper"])
    women = dpgen.estimate(design, lambda rows, w: w[rows["sex"] == "f"].sum(), table="people")
    assert women["estimate"][0] == pytest.approx(people.loc["sex", "count=f"]["estimate"])


def test_linked_tables_share_their_units_weights(linked_run, tmp_path):
    design, real = few_units(linked_run, tmp_path), hospital_frames(HOSPITAL_PATIENTS)
    patients = pd.read_csv(tmp_path / "replicates.csv", index_col="id")
    for table in "stays", "diagnoses", "labs":
        rows = pd.read_csv(tmp_path / f"{table}.csv")
        assert rows["rep_2"].tolist() == patients["rep_2"][rows["id"]].tolist()
    assert pd.read_csv(tmp_path / "codes.csv").columns.tolist() == ["code", "chapter", "cost"]

    nights = estimates(design, table="stays", by="patients.sex").loc[
        "(all)", "stays.nights", "mean"
    ]
    assert is_near(nights, real["stays"]["nights"].mean())
    own = dpgen.estimate(design, lambda t, w: mean_of("nights")(t["stays"], w), table="stays").iloc[
        0
    ]
    assert [own["estimate"], own["sd"]] == from_file(tmp_path / "stays.csv", "nights")
    assert nights.tolist() == pytest.approx(own[nights.index].tolist())

    def in_care(tables, weights):
        cared = tables["stays"].query("outcome == 'care'")["id"]
        return weights[tables["patients"]["id"].isin(cared)].sum()

    found = estimates(design, columns="age", by="any(stays.outcome == care)")
    count = dpgen.estimate(design, in_care)["estimate"][0]
    assert found.loc["true", "(rows)", "count"]["estimate"] == pytest.approx(count)
