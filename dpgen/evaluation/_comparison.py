"""A comparison of methods: each variant's releases of one table, scored against its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from dpgen._errors import InputError, quote, suggest
from dpgen._progress import Progress, Watcher
from dpgen.evaluation._marginal_errors import marginal_errors
from dpgen.evaluation._prediction import prediction_scores, regression_scores
from dpgen.evaluation._propensity import pmse_ratio
from dpgen.evaluation._scratch_run import check_run, scratch_run
from dpgen.evaluation._study_config import Comparison, Variant
from dpgen.evaluation._workload_errors import workload_errors
from dpgen.queries._stated_workload import Workload
from dpgen.release._config import Config
from dpgen.release._request import WORKLOAD_METHODS
from dpgen.tables._coding import Coding
from dpgen.tables._features import with_outcome
from dpgen.tables._schema import Category, Number, Schema
from dpgen.tables._table import Table

REAL = "real rows"
KEYS = ["variant", "epsilon"]


@dataclass
class ComparisonRun:
    """Making one checks everything, so that no refusal comes after a long wait."""

    config: Comparison
    table: Table
    public: Table | None = None
    examples: dict[str, Table] = field(default_factory=dict)  # a release of each variant

    def __post_init__(self) -> None:
        if self.config.public:
            self.public, self.table = _split_public(self.table, self.config)
        schema = self.table.schema
        for name in (*self.config.regressions, *(self.config.scatter or ())):
            _column(schema, name, Number)
        if round(self.config.test_share * len(self.table)) >= len(self.table):
            raise InputError("test_share leaves no row to train on.")
        self.workload = self.config.workload.listed(schema, self.config.seed)
        for name, variant in self.config.variants.items():
            try:
                check_run(self.table, *self._settings(variant, self.config.epsilons[0]))
            except InputError as error:
                raise InputError(f"variant {quote(name)}: {error}") from None

    def _settings(self, variant: Variant, epsilon: float) -> tuple[Config, Table | None, bool]:
        own = variant.model_dump(exclude={"public", "non_private"})
        config = Config.model_validate(own | {"epsilon": None if variant.non_private else epsilon})
        if variant.public and self.public is None:
            raise InputError("it uses public rows, and the study names none.")
        if config.method in WORKLOAD_METHODS:
            config = config.model_copy(update={"workload": variant.workload or self.workload})
        return config, self.public if variant.public else None, variant.non_private

    def __call__(self, watch: Watcher) -> Iterator[dict[str, Any]]:
        config, rng = self.config, np.random.default_rng(self.config.seed)
        cells = [
            (name, variant, epsilon)
            for (name, variant), epsilon in product(config.variants.items(), config.epsilons)
            if not variant.non_private or epsilon == config.epsilons[0]
        ]
        for repeat in range(config.repeats):
            held = round(config.test_share * len(self.table))
            test, private = map(self.table.take, np.split(rng.permutation(len(self.table)), [held]))
            self.examples[REAL] = private
            if len(test):
                yield {"variant": REAL, "repeat": repeat} | self._model_scores(private, test)
            for done, (name, variant, epsilon) in enumerate(cells, start=repeat * len(cells)):
                watch(Progress("study", done, config.repeats * len(cells)))
                run = scratch_run(private, *self._settings(variant, epsilon))
                made = self.examples[name] = run.sample(run.noisy_rows, rng)
                cell = {"variant": name, "epsilon": np.inf if variant.non_private else epsilon}
                coding = run.mixture.coding if run.mixture else None
                scores = _table_scores(made, private, self.workload, coding)
                yield cell | {"repeat": repeat} | scores | self._model_scores(made, test)
        watch(Progress("study", 1, 1))

    def _model_scores(self, table: Table, test: Table) -> dict[str, float]:
        scores: dict[str, float] = {}
        if len(test) and table.schema.positive is not None:
            fitted = prediction_scores(
                {"": with_outcome(table, "fitted")}, with_outcome(test, "test")
            )
            for row, name in product(fitted.to_dict("records"), ("accuracy", "auroc", "pr_auc")):
                scores[f"{row['model']}_{name}"] = row[name]
        errors = regression_scores({"": table}, test, self.config.regressions)
        return scores | dict(zip("rmse_" + errors["column"], errors["rmse"], strict=True))


def _table_scores(
    made: Table, real: Table, workload: Workload, coding: Coding | None
) -> dict[str, float]:
    errors = marginal_errors(made, real)
    most_ways = errors[errors["ways"] == errors["ways"].max()]
    overall = {"three_way_error": most_ways["error"].mean(), "pmse_ratio": pmse_ratio(made, real)}
    return workload_errors(made, real, workload, coding) | overall


def _split_public(table: Table, config: Comparison) -> tuple[Table, Table]:
    """The public rows and the private ones, without the column that tells them apart."""
    assert config.public is not None
    name, values = config.public.column, config.public.values
    column = _column(table.schema, name, Category)
    for value in values:
        if value not in column.values:
            raise InputError(f"public: {quote(value)} is not a value of {quote(name)}.")
    chosen = np.isin(table.column(name), [column.values.index(value) for value in values])
    if chosen.all() or not chosen.any() or name == table.schema.target:
        raise InputError("public: must leave rows on both sides, and cannot be by the target.")
    rest = table.narrowed(table.schema.only(set(table.schema.columns) - {name}))
    return rest.take(chosen), rest.take(~chosen)


def _column(schema: Schema, name: str, kind: type[Category | Number]) -> Any:
    if not isinstance(schema.columns.get(name), kind):
        what = "a number" if kind is Number else "a category"
        raise InputError(
            f"the schema has no {quote(name)} that is {what}.{suggest(name, schema.columns)}"
        )
    return schema.columns[name]


def comparison_summary(results: pd.DataFrame) -> pd.DataFrame:
    """The mean over repeats."""
    return (
        results.drop(columns="repeat").groupby(KEYS, sort=False, dropna=False).mean().reset_index()
    )
