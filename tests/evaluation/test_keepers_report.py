from itertools import combinations

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm

import dpgen
from dpgen.evaluation.assessment import Tables
from dpgen.evaluation.matches import exact_matches
from dpgen.report.utility_page import _pair_maps
from dpgen.tables.read import read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from tests.support import SCHEMA, logistic_rows, logistic_schema, patients, words


def categories(**values):
    return {"columns": {name: {"type": "category", "values": v} for name, v in values.items()}}


def table(frame, schema):
    return read_table(frame, load_schema(schema), Dialect(), "data")


def test_the_floor_is_the_independent_method_at_the_runs_epsilon(train, tmp_path):
    real, bare = patients(2000), {"columns": SCHEMA["columns"]}

    def floor(synthetic, *schema, **options):
        errors = dpgen.utility(synthetic, *schema, data=real, **options).marginals
        return errors.set_index("columns")["independent_error"]

    noiseless = floor(real, bare)
    assert noiseless["age"] < 1e-9
    assert noiseless["smokes × packs"] == pytest.approx(2 * 0.4 * 0.6, abs=0.03)
    run = train(real, bare, method="independent", epsilon=0.1)
    noisy = floor(run, out=tmp_path / "out")
    assert noisy["age"] > 0.02
    assert "at ε = 0.1" in words(tmp_path / "out/utility.html")
    assert noisy.equals(floor(run.path / "synthetic.csv", bare))


def test_the_heat_map_puts_a_broken_link_in_its_own_cell():
    schema = categories(**dict.fromkeys("abcd", (0, 1)))
    rows = pd.DataFrame(np.indices((2,) * 4).reshape(4, -1).T, columns=[*"abcd"])
    real, made = table(rows.assign(d=rows["b"]), schema), table(rows, schema)
    maps = _pair_maps(Tables(real, made, real, None), [*"abcd"])["errors"]
    assert np.argwhere(maps["synthetic"] > 1e-9).tolist() == [[3, 1]]
    assert maps["independent"].max() < 1e-9


def test_a_small_group_has_its_size_and_rate_in_each_table():
    schema = categories(ward=["big", "small", "tiny"], y=[0, 1]) | {"target": "y", "positive": 1}
    real = pd.DataFrame({"ward": ["big"] * 95 + ["small"] * 4 + ["tiny"], "y": [0, 1] * 50})
    made = pd.DataFrame({"ward": ["big"] * 197 + ["small"] * 3, "y": [0] * 197 + [1] * 3})
    groups = dpgen.utility(made, schema, data=real).subgroups.set_index("group")
    figures = groups[["real_rows", "synthetic_rows", "real_rate", "synthetic_rate"]].fillna(-1)
    assert figures.T.to_dict("list") == {"ward=small": [4, 1.5, 0.5, 1], "ward=tiny": [1, 0, 1, -1]}


def test_the_coefficients_are_those_that_an_analyst_would_get(tmp_path):
    real, flipped = (logistic_rows(2000, {"x": slope, "z": 0.5}, 0) for slope in (1, -1))
    real["x"] *= 100
    flipped["x"] *= 100
    effects = dpgen.utility(flipped, logistic_schema("x", "z"), data=real, out=tmp_path).effects
    for role, rows in {"real": real, "synthetic": flipped}.items():
        fit = sm.Logit(rows["y"], sm.add_constant(rows[["x", "z"]])).fit(disp=False)
        found = effects[effects["trained_on"] == role]
        assert found["mean"].tolist() == pytest.approx(fit.params[1:].tolist(), rel=0.01)
        assert found["sd"].tolist() == pytest.approx(fit.bse[1:].tolist(), rel=0.01)
    page = words(tmp_path / "utility.html")
    assert "clear sign to 2 of its 2 terms, and the synthetic rows agree on 1 of those" in page
    assert page.index("Not private") < page.index("2,000 synthetic rows")
    assert "no proof of privacy" in page


def test_matches_are_compared_on_tables_of_one_size():
    schema = {"columns": {"x": {"type": "float", "min": 0, "max": 9, "nullable": True}}}
    made, real, test = [1, 2, 3, np.nan, 9], [1, 1, 1, 1, 2, np.nan], [2, 7, 8]
    tables = (table(pd.DataFrame({"x": x}), schema) for x in (made, real, test))
    found = exact_matches({"synthetic": next(tables)}, *tables).set_index("rows")
    parts = [pd.Series(made).isin(part).mean() for part in combinations(real, len(test))]
    assert found.loc["synthetic"].tolist() == pytest.approx([0.6, np.mean(parts), 0.2, 3])
    assert found.loc["held-out", "all_training"] == pytest.approx(1 / 3)


def test_the_review_sheet_is_blind_holds_text_and_has_a_true_key(tmp_path):
    schema = categories(code=["=1+1"])
    schema["columns"]["x"] = {"type": "float", "min": 0, "max": 999, "decimals": 1}
    made = pd.DataFrame({"code": "=1+1", "x": np.arange(200.0)})
    dpgen.utility(made, schema, data=made.assign(x=made["x"] + 500.123), out=tmp_path)
    book = openpyxl.load_workbook(tmp_path / "review.xlsx")
    (sheet,) = book
    assert {cell.data_type for row in sheet for cell in row if cell.value} == {"s"}
    _, *rows = sheet.values
    assert {(row[1], row[3]) for row in rows} == {(None, "=1+1")}
    assert {len(row[4].partition(".")[2]) for row in rows} == {1}, "decimals would give rows away"
    key = pd.read_csv(tmp_path / "review_key.csv")
    assert key["row"].tolist() == [int(row[0]) for row in rows]
    assert (key["answer"] == "real").tolist() == [float(row[4]) > 500 for row in rows]
    assert 15 < (key["answer"][:50] == "real").sum() < 35
    assert key["answer"].value_counts().tolist() == [50, 50]


@pytest.mark.parametrize(
    ("made", "real"),
    [
        (patients(1), patients(1, 1)),
        (patients(40).assign(ill="no", packs=np.nan), patients(40)),
        (patients(40), patients(40).assign(ill="no", packs=np.nan, age=7)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_tables_still_get_a_page(tmp_path, made, real):
    dpgen.utility(made, SCHEMA, data=real, test=real, out=tmp_path)
    page = words(tmp_path / "utility.html")
    assert "A blind review" in page
    assert "nan" not in page.split()
