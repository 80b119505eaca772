import numpy as np
import pytest

import dpgen
from dpgen import InputError
from dpgen.tables.modelling import Modelling
from dpgen.tables.schema import load_schema
from tests.panels import PANEL, STAYS, panel, stays, with_history
from tests.support import patients


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"order": "yaer"}, "order: 'yaer' is not a column that is modelled. Did you mean 'year'"),
        ({"order": "id"}, "'id' is not a column"),
        ({"order": "pay"}, "'pay' is nullable"),
        ({"constant": ["sexx"]}, "'sexx' is not a column. Did you mean 'sex'"),
        ({"constant": ["age - yr"]}, "'yr' is not a column"),
        ({"constant": ["year"]}, "'year' cannot be both"),
        ({"constant": ["age * year"]}, "straight line"),
        ({"constant": ["age - pay"]}, "straight line"),
        ({"constant": ["age - year", "age + year"]}, "straight line"),
        ({"constant": ["3"]}, "names no column"),
        ({"order": None}, "'age - year' should be a column"),
        ({"most_rows": 0}, "most_rows"),
        ({"most_rows": 1001}, "most_rows"),
        ({"constants": []}, "Did you mean 'constant'"),
    ],
)
def test_a_bad_history_is_refused_by_name(entries, message):
    with pytest.raises(InputError, match=message):
        load_schema(with_history(PANEL, **entries))


def test_a_history_needs_a_unit():
    with pytest.raises(InputError, match="needs a 'unit'"):
        load_schema(PANEL | {"unit": None})


@pytest.mark.parametrize("history", [{}, PANEL["history"]])
def test_a_history_survives_being_written(history):
    schema = load_schema(PANEL | {"history": history})
    assert schema.history is not None and load_schema(schema.entries()) == schema


def test_a_constant_gives_the_rate_at_which_a_number_follows_the_order():
    born = {"type": "integer", "min": 1900, "max": 2000, "formula": "year - age"}
    computed = with_history(PANEL, constant="born") | {"columns": PANEL["columns"] | {"born": born}}
    assert load_schema(computed).roles().rates == {"age": 1}
    schema = load_schema(with_history(PANEL, constant=["(pay + year / 4) * 2"]))
    assert schema.roles().rates == {"pay": -0.25}


def test_the_order_and_the_constants_are_never_gaps_from_what_varies():
    gaps = Modelling.of(load_schema(STAYS).of_people()).gaps
    assert [(gap.name, "came" in gap.references) for gap in gaps] == [("went", True)]


@pytest.mark.parametrize("unit", ["id", "nr"])
def test_the_draft_proposes_a_history_with_its_constants(unit, tmp_path):
    rows = panel(300).rename(columns={"id": unit})
    drafted = dpgen.draft_schema(rows, out=tmp_path / "schema.yaml")

    assert drafted["unit"] == unit
    assert drafted["history"] == {"order": "year", "constant": ["sex", "age - year"]}
    assert load_schema(tmp_path / "schema.yaml").roles().rates == {"age": 1}


def test_the_draft_finds_the_order_of_shuffled_rows_and_an_age_beside_a_date():
    rows = panel(300).sample(frac=1, random_state=0)
    assert dpgen.draft_schema(rows)["history"]["order"] == "year"
    rows = rows.assign(seen=rows["year"].astype(str) + "-06-01").drop(columns="year")
    expected = {"order": "seen", "constant": ["sex", "age - seen / 365.25"]}
    assert dpgen.draft_schema(rows)["history"] == expected
    assert dpgen.draft_schema(stays(300))["history"] == {"order": "came", "constant": ["born"]}


def test_the_draft_proposes_no_order_for_households_and_no_history_for_a_sorted_table():
    homes = patients(600).assign(home_id=np.arange(600) // 3, rooms=np.arange(600) // 3 % 5)
    assert dpgen.draft_schema(homes)["history"] == {"constant": ["rooms"]}
    assert "history" not in dpgen.draft_schema(patients(600).sort_values(["age", "packs"]))
