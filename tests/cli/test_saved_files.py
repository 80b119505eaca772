"""Every command gives the clean files' output from the files as they are really saved."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
import yaml

import dpgen
from dpgen.cli.main import main
from dpgen.tables.read import read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from tests.support import QUICK, SHARED, VISITS, needs_shared, visits

DOSE = {"dose": {"type": "float", "min": 0, "max": 5000, "decimals": 3}}
COMMANDS = {
    "train --data real.csv --public made.csv --method pmw-pub --epsilon 1 --config quick.yaml "
    "--seed 0 --insecure-noise-seed 0": "synthetic.csv",
    "evaluate utility --synthetic made.csv --data real.csv --test real.csv": "marginals.csv",
    "evaluate fit --synthetic made.csv --real real.csv --predict real.csv --engine hmc "
    "--loss naive --seed 0": "predictions.csv",
    "evaluate trajectory --synthetic made.csv --test real.csv --losses naive --repeats 2 "
    "--max-rows 20 --seed 0": "trajectory.csv",
}


def saved_abroad(rows):
    """Semicolons, decimal commas, a title, CRLF, and other case, order, spaces and dates."""
    admitted = pd.to_datetime(rows["admitted"]).dt.strftime("%d.%m.%Y")
    rows = rows.assign(admitted=admitted, smokes=rows["smokes"].str.upper() + " ").iloc[:, ::-1]
    table = rows.rename(columns=str.title).to_csv(index=False, sep=";", decimal=",")
    return f"Visites réelles\n\n{table};;;\n".replace("\n", "\r\n")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.partition(" -")[0])
def test_a_command_gives_the_clean_files_output(workdir, command):
    schema = VISITS | {"columns": VISITS["columns"] | DOSE}
    Path("schema.yaml").write_text(yaml.safe_dump(schema))
    Path("quick.yaml").write_text(yaml.safe_dump(QUICK))
    tables = {"real.csv": visits(60), "made.csv": visits(60, seed=1)}
    tables = {name: rows.assign(dose=1.001 + rows["age"]).round(3) for name, rows in tables.items()}
    words = [*shlex.split(command), "--schema", "schema.yaml", "--out"]

    for name, rows in tables.items():
        rows.to_csv(name, index=False)
    assert main([*words, "clean"]) == 0
    for name, rows in tables.items():
        is_release = name == "made.csv" and command.startswith("evaluate")
        Path(name).write_bytes(saved_abroad(rows).encode("utf-8-sig" if is_release else "cp1252"))
    assert main([*words, "saved", "--encoding", "cp1252", "--decimal", ","]) == 0

    clean, saved = (Path(out, COMMANDS[command]).read_bytes() for out in ("clean", "saved"))
    assert clean == saved


def test_a_release_in_another_encoding_is_not_sent_to_a_flag_that_cannot_help(workdir):
    Path("made.csv").write_bytes(Path("data.csv").read_text().encode("utf-16"))
    with pytest.raises(dpgen.InputError, match="--encoding is for the real rows"):
        dpgen.utility("made.csv", "schema.yaml", data="made.csv", encoding="utf-16")


def spaced(rows):
    return rows.map(" {} ".format).rename(columns=" {} ".format)


FORMS = {
    "semicolons": lambda rows: rows.replace(r"^(-?\d+)\.(\d+)$", r"\1,\2", regex=True).to_csv(
        sep=";", index=False
    ),
    "tabs": lambda rows: "\ufeff" + rows.to_csv(sep="\t", index=False, lineterminator="\r"),
    "title": lambda rows: "A title\n\n" + rows.to_csv(index=False).replace("\n", "\r\n\r\n"),
    "typed": lambda rows: spaced(rows.iloc[:, ::-1]).to_csv(index=False).swapcase(),
}


@needs_shared
@pytest.mark.parametrize("name", ["acs", "adult", "framingham", "gaussians25", "heart", "titanic"])
def test_a_reference_table_reads_alike_in_every_form(tmp_path, name):
    folder, path = SHARED / "data" / name, tmp_path / "saved.csv"
    schema = load_schema(folder / "schema.yaml")
    rows = pd.read_csv(folder / "train.csv", dtype=str, keep_default_na=False, nrows=3000)
    clean = read_table(folder / "train.csv", schema, Dialect()).values[: len(rows)]
    for form, save in FORMS.items():
        path.write_bytes(save(rows).encode())
        assert read_table(path, schema, Dialect()).values.tobytes() == clean.tobytes(), form
