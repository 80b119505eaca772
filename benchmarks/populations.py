"""Real tables that stand as populations, and releases of bootstrap samples of their units.

    python benchmarks/populations.py RUNS POPULATION... [--epsilon E] [--releases N] [--declare]
                                     [--public shifted|shuffled]

This only makes the releases, which the benchmarks of coverage would otherwise make and keep in
RUNS. A POPULATION is a name here or in tables.py, or a folder with schema.yaml and either train.csv
or a file for each linked table. Each sample of one table has a column `chance` that is independent
of the others. With --declare a release declares the first three models of its population. With
--public, a release of one table gets another sample as its public rows. Either that favours the
rows that are high in random sums of columns, or each of its columns is shuffled.
"""

import argparse
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from models import DECLARED, MODELS
from tables import declared, rdataset, table_folder

import dpgen
from dpgen.common.settings import read_yaml
from dpgen.release.stored import MANIFEST, StoredRun, read_run
from dpgen.tables.linked import Linked
from dpgen.tables.linked_read import read_linked
from dpgen.tables.read import read_people, read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from dpgen.tables.table import Table

RDATASETS = {
    "flchain": ("survival", "flchain"),
    "doctor-visits": ("AER", "DoctorVisits"),
    "pensions": ("wooldridge", "k401ksubs"),
    "rotterdam": ("survival", "rotterdam"),
    "nmes": ("AER", "NMES1988"),
}
LEFT_OUT = ["chapter", "pid", "incsq", "agesq"]
CHANCE = {"chance": {"type": "float", "min": -5, "max": 5, "decimals": 2}}

Rows = pd.DataFrame | dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Population:
    name: str
    rows: Rows
    schema: dict[str, Any]

    @classmethod
    def named(cls, name: str) -> Self:
        if name in RDATASETS:
            frame = rdataset(*RDATASETS[name]).drop(columns=LEFT_OUT, errors="ignore").round(2)
            columns = {column: declared(cells) for column, cells in frame.items()}
            return cls(name, frame, {"columns": columns | CHANCE})
        folder = Path(name) if Path(name, "schema.yaml").exists() else table_folder(name)
        schema = read_yaml(folder / "schema.yaml")

        def read(table: str) -> pd.DataFrame:
            return pd.read_csv(folder / f"{table}.csv", dtype=str, keep_default_na=False)

        if "tables" in schema:
            return cls(folder.name, {table: read(table) for table in schema["tables"]}, schema)
        return cls(folder.name, read("train"), schema | {"columns": schema["columns"] | CHANCE})

    @property
    def whole(self) -> Rows:
        """Each row stands once with each sign of `chance`, whose effects are then exactly 0."""
        if isinstance(self.rows, dict):
            return self.rows
        return pd.concat([self.rows.assign(chance=1), self.rows.assign(chance=-1)])

    def read(self, rows: Rows) -> Table | Linked:
        schema = load_schema(self.schema)
        if isinstance(rows, dict):
            return read_linked(rows, schema, Dialect()).in_order()
        if schema.history and schema.unit:
            return Linked.of_history(
                read_people(rows, schema, schema.unit, Dialect(), "data")
            ).in_order()
        return read_table(rows, schema, Dialect())

    def sample(self, seed: int) -> Rows:
        rng = np.random.default_rng(seed)
        if isinstance(self.rows, dict):
            return _linked_sample(self.rows, self.schema, rng)
        if "history" in self.schema:
            people = list(self.rows.groupby(self.schema["unit"]).indices.values())
            drawn = [people[at] for at in rng.integers(len(people), size=len(people))]
            ids = np.arange(len(drawn)).repeat([len(own) for own in drawn])
            rows = self.rows.iloc[np.concatenate(drawn)].assign(**{self.schema["unit"]: ids})
        else:
            rows = self.rows.sample(frac=1, replace=True, random_state=rng, ignore_index=True)
        return rows.assign(chance=rng.normal(size=len(rows)).round(2))

    def public(self, kind: str, seed: int) -> pd.DataFrame:
        rows, rng = self.sample(10_000 + seed), np.random.default_rng(seed)
        assert isinstance(rows, pd.DataFrame)
        if kind == "shuffled":
            return pd.DataFrame({name: rng.permutation(rows[name].to_numpy()) for name in rows})
        ranks = np.nan_to_num(rows.rank(pct=True).to_numpy(float) - 0.5)
        a, b = (own / own.std() for own in rng.normal(size=(2, ranks.shape[1])) @ ranks.T)
        weights = np.exp(0.4 * (a + a * b).clip(-4, 4))
        return rows.iloc[rng.choice(len(rows), len(rows), p=weights / weights.sum())]

    def releases(self, given: argparse.Namespace) -> Iterator[tuple[Rows, StoredRun]]:
        """Each private sample, beside its release."""
        models = MODELS[self.name][:DECLARED] if given.declare else []
        config = {"analyses": [{"family": f, "formula": t} for f, t in models]} if models else {}
        for seed in range(given.releases):
            kind = "-declared" * given.declare + (f"-{given.public}" if given.public else "")
            out, rows = (
                given.runs / f"{self.name}-{given.epsilon:g}{kind}-{seed}",
                self.sample(seed),
            )
            if not (out / MANIFEST).exists():
                shutil.rmtree(out, ignore_errors=True)
                public = self.public(given.public, seed) if given.public else None
                options: Any = {"config": config, "public": public, "out": out, "progress": False}
                dpgen.train(rows, self.schema, epsilon=given.epsilon, **options)
            yield rows, read_run(out)


def _linked_sample(
    tables: dict[str, pd.DataFrame], schema: dict[str, Any], rng: np.random.Generator
) -> dict[str, pd.DataFrame]:
    """Each draw of a row gets a new key. Parents come first in the schema, with one-column keys."""
    drawn: dict[str, pd.DataFrame] = {}
    for name, entry in schema["tables"].items():
        rows = tables[name]
        if name == schema["unit"]:
            rows = rows.sample(frac=1, replace=True, random_state=rng, ignore_index=True)
        for column, parent in entry.get("references", {}).items():
            if not schema["tables"][parent].get("public"):
                keys = drawn[parent][["_old", key := schema["tables"][parent]["key"]]]
                keys = keys.rename(columns={key: "_new"}).rename(columns={"_old": column})
                rows = rows.merge(keys, on=column)
                rows[column] = rows.pop("_new")
        if "key" in entry and not entry.get("public"):
            rows = rows.assign(_old=rows[entry["key"]], **{entry["key"]: np.arange(len(rows))})
        drawn[name] = rows
    return {name: rows.drop(columns="_old", errors="ignore") for name, rows in drawn.items()}


def parser_for(usage: str | None) -> argparse.ArgumentParser:
    logging.getLogger("dpgen").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("runs", type=Path)
    parser.add_argument("populations", nargs="+", type=Population.named)
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--releases", type=int, default=20)
    parser.add_argument("--declare", action="store_true")
    parser.add_argument("--public", choices=["shifted", "shuffled"])
    return parser


def main() -> None:
    given = parser_for(__doc__).parse_args()
    for population in given.populations:
        for _, run in population.releases(given):
            print(run.path, flush=True)


if __name__ == "__main__":
    main()
