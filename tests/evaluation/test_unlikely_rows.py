"""The keeper's list of groups whose synthetic rows hold what their real ones do not."""

import numpy as np
import pandas as pd

import dpgen
from dpgen.evaluation.unlikely_rows import unlikely_rows
from dpgen.tables.read import read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from tests.support import BODIES, SCHEMA, bodies, patients, words


def with_nursery(seed):
    rows = patients(2000, seed)
    rows.loc[:59, ["ward", "age"]] = pd.DataFrame({"ward": "NA", "age": np.arange(60) % 2})
    return rows


def lines(synthetic, real, schema=SCHEMA):
    schema = load_schema(schema)
    return unlikely_rows(*(read_table(rows, schema, Dialect()) for rows in (synthetic, real)))


def test_another_sample_of_the_same_people_has_no_unlikely_rows():
    assert all(lines(with_nursery(seed), with_nursery(0)).empty for seed in range(1, 6))


def test_adults_in_a_nursery_and_answers_to_a_skipped_question_are_counted():
    made = with_nursery(1)
    made.loc[:39, "age"] = 50
    made.loc[made.index[made.smokes == "no"][:25], "packs"] = 1.0
    found = lines(made, with_nursery(0)).set_index(["group", "column"])
    assert found.loc["ward: NA", "age"].tolist() == ["0 to 1", 60, 60, 40]
    assert found.loc["smokes: no", "packs"][["real_values", "synthetic_outside"]].tolist() == [
        *("blank", 25)
    ]


def test_the_keepers_page_shows_a_pattern_that_the_budget_could_not_buy(train, tmp_path):
    run = train(real := with_nursery(0), method="independent")
    result = dpgen.utility(synthetic=run.path, data=real, out=tmp_path / "page")
    assert "ward: NA" in result.unlikely["group"].tolist()
    assert "ward: NA age 0 to 1" in words(tmp_path / "page" / "utility.html")


def test_impossible_rows_are_found_by_ranges_of_numbers_and_by_orders():
    made = bodies(4000, seed=1)
    adults, children = made.index[made.age > 30], made.index[made.age < 8]
    made.loc[adults[:20], "weight"] = 9
    made.loc[children[:40], "pressure"] = 100
    made.loc[adults[-30:], "diagnosed"] = made.age[adults[-30:]] + 1
    found = lines(made, bodies(4000), BODIES)
    by_age = found[found["group"].str.startswith("age")].set_index(["column", "real_values"])
    outside = by_age["synthetic_outside"]
    assert 20 <= outside["weight"].item() < 30
    assert outside["pressure", "blank"] >= 30
    assert outside["diagnosed", "at most age"] == 30
    assert all(lines(bodies(4000, seed), bodies(4000), BODIES).empty for seed in range(1, 4))
