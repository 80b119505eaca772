import numpy as np
import pandas as pd
import pytest

import dpgen
from dpgen.evaluation.descriptives import correlations, table_one
from dpgen.tables.read import read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from tests.support import SCHEMA, VISITS, patients, visits, words

COST = {"columns": {"cost": {"type": "float", "min": 0, "max": 1e9, "decimals": 1}}}


def tables(schema, *frames):
    return [read_table(frame, load_schema(schema), Dialect(), "data") for frame in frames]


def marked(made, real):
    lines = table_one(*tables(COST, *(pd.DataFrame({"cost": x}) for x in (made, real))))
    return set(lines.loc[lines["marked"], "statistic"])


def test_the_figures_are_those_of_pandas_and_two_samples_of_one_population_agree():
    made, real = patients(9000, 1), patients(8000)
    lines = table_one(*tables(SCHEMA, made, real))
    assert not lines["marked"].any()
    for role, rows in {"real": real, "synthetic": made}.items():
        packs = rows["packs"]
        quantiles = packs.quantile([0.01, 0.25, 0.5, 0.75, 0.99])
        expected = [packs.mean(), packs.std(), *quantiles, packs.isna().mean()]
        assert lines.loc[lines["column"] == "packs", role].tolist() == pytest.approx(expected)
        wards = lines[lines["column"] == "ward"].set_index("value")[role].to_dict()
        assert wards == pytest.approx({"NA": 0, **rows["ward"].value_counts(normalize=True)})


def test_a_fifty_fold_error_in_a_mean_is_marked_whichever_table_has_the_long_tail():
    plain = np.arange(1000.0)
    tailed = np.r_[plain[:-1], 49 * plain.sum()]
    assert abs(tailed.mean() - plain.mean()) < 0.1 * tailed.std(), (
        "a standardised difference hides it"
    )
    assert marked(tailed, plain) == marked(plain, tailed) == {"mean", "sd"}
    assert marked(np.full(7, 0.1), np.full(1000, 0.1)) == set()


def test_a_rare_category_that_vanishes_and_lost_missing_values_are_marked():
    real = patients(5000)
    real.loc[:14, "ward"] = "NA"
    made = real.replace({"ward": {"NA": "North"}}).assign(packs=real["packs"].bfill().ffill())
    lines = table_one(*tables(SCHEMA, made, real)).fillna("")
    found = lines.loc[lines["marked"], ["column", "statistic", "value"]].to_numpy().tolist()
    assert found == [["packs", "missing", ""], ["ward", "proportion", "NA"]]


def test_correlations_take_numbers_and_two_valued_categories():
    real = patients(500)
    made = real.assign(age=110 - real["age"])
    found = correlations(*tables(SCHEMA, made, real)).set_index(["first", "second"])
    assert len(found) == 6
    for method in ("pearson", "spearman"):
        expected = real["age"].corr((real["ill"] == "yes").astype(int), method)
        both = found.loc[("age", "ill"), [f"real_{method}", f"synthetic_{method}"]]
        assert both.tolist() == pytest.approx([expected, -expected])
    assert found.loc[("smokes", "packs")].isna().all()


def test_the_page_and_the_files_show_an_error_that_the_deciles_hide(tmp_path):
    real = pd.DataFrame({"cost": np.arange(1000.0)})
    found = dpgen.utility(real.replace(999, 25e6), COST, data=real, out=tmp_path)
    assert found.marginals["error"].max() < 1e-9
    assert "1 of 1 columns have a large discrepancy" in words(tmp_path / "utility.html")
    assert "<mark>25,499</mark>" in (tmp_path / "utility.html").read_text()
    assert pd.read_csv(tmp_path / "table_one.csv")["marked"].equals(found.table_one["marked"])
    assert pd.read_csv(tmp_path / "correlations.csv").empty


def test_the_page_writes_dates_as_dates(tmp_path):
    real = visits(201)
    dpgen.utility(real, VISITS, data=real, out=tmp_path)
    page, middle = words(tmp_path / "utility.html"), sorted(real["admitted"])[100]
    assert f"Median {middle} {middle}" in page
    assert "No discrepancy is large enough to mark" in page
    assert "correlation is off by 0.000" in page
