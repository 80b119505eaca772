"""Simulated tables and small helpers that the tests share."""

import html
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from dp_accounting import dp_event
from dp_accounting.rdp import RdpAccountant

from dpgen.estimation.calibration import calibrated_weights
from dpgen.estimation.columns import Columns
from dpgen.estimation.denoising import of_sum
from dpgen.privacy.curator import Curator
from dpgen.privacy.handle import PrivateUnits
from dpgen.privacy.ledger import Ledger
from dpgen.release.opening import measure_columns
from dpgen.statistics.counting import CPU
from dpgen.statistics.units import Units
from dpgen.synthesizers.interface import Stages
from dpgen.synthesizers.registry import METHODS, method_class
from dpgen.tables.modelling import Modelling

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the reference tables and their scorer are not beside the checkout"
)
FITTED_METHODS = [name for name in METHODS if not method_class(name).perturbs_rows]

SCHEMA = {
    "target": "ill",
    "positive": "yes",
    "columns": {
        "age": {"type": "integer", "min": 0, "max": 110},
        "smokes": {"type": "category", "values": ["no", "yes"]},
        "packs": {"type": "float", "min": 0, "max": 5, "decimals": 1, "nullable": True},
        "ward": {"type": "category", "values": ["North", "South", "007", "NA"]},
        "ill": {"type": "category", "values": ["no", "yes"]},
    },
}

QUICK = {
    "gan": {
        "steps": 12,
        "matching_steps": 8,
        "checkpoints": 3,
        "batch_size": 32,
        "generator_width": 8,
    },
    "boosting": {"pool_rows": 2000, "rounds": 5},
    "marginals": {"rounds": 3},
    "queries": {"rounds": 3, "draws": 2},
}


def patients(rows, seed=0):
    """`packs` is blank exactly where `smokes` is no, and illness follows age and smoking."""
    rng = np.random.default_rng(seed)
    age = rng.normal(55, 15, rows).clip(0, 110).round().astype(int)
    smokes = rng.random(rows) < 0.4
    risk = 1 / (1 + np.exp(-((age - 55) / 10 + 1.5 * smokes - 1)))
    return pd.DataFrame(
        {
            "age": age,
            "smokes": np.where(smokes, "yes", "no"),
            "packs": np.where(smokes, rng.uniform(0.1, 3, rows).round(1), np.nan),
            "ward": rng.choice(["North", "South", "007"], rows),
            "ill": np.where(rng.random(rows) < risk, "yes", "no"),
        }
    )


FOLLOWED = SCHEMA | {
    "columns": SCHEMA["columns"]
    | {
        "days": {"type": "integer", "min": 0, "max": 2000},
        "died": {"type": "category", "values": [0, 1]},
    }
}
COX = "Surv(days, died) ~ smokes + age"


def followed(rows, seed=0):
    """As `patients`, followed until death, whose hazard rises with age and smoking."""
    people, rng = patients(rows, seed), np.random.default_rng(seed + 1)
    hazard = np.exp((people["age"] - 55) / 30 + (people["smokes"] == "yes")) / 3000
    death, censoring = rng.exponential(1 / hazard), rng.uniform(0, 2000, rows)
    return people.assign(
        days=np.minimum(death, censoring).astype(int), died=1 * (death < censoring)
    )


def logistic_schema(*predictors):
    columns = {name: {"type": "float", "min": -1e7, "max": 1e7} for name in predictors}
    outcome = {"y": {"type": "category", "values": [0, 1]}}
    return {"target": "y", "positive": 1, "columns": columns | outcome}


def logistic_rows(rows, slopes, seed, intercept=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.normal(size=rows) for name in slopes})
    log_odds = intercept + frame.to_numpy() @ np.array(list(slopes.values()))
    return frame.assign(y=(rng.logistic(size=rows) < log_odds).astype(int))


def words(page):
    """What an HTML file says, on one line."""
    body = page.read_text().partition("<body>")[2]
    inline = re.sub("</?code>", "", body)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", inline)).split())


def fixed_key():
    """Within this, a run that calls itself private draws the same noise every time."""
    return mock.patch("secrets.randbits", lambda bits: 0)


def curator(epsilon=1e6, seed=0):
    return Curator(Ledger(epsilon, 1e-5), seed)


def handle(codes, sizes, gate=None):
    codes = np.array(codes, dtype=np.int16).reshape(-1, len(sizes))
    return PrivateUnits(Units.of_codes(codes, sizes), gate or curator())


def columns_of(table, rows, rho, gate):
    """The stage `columns` alone, on a PrivateTable."""
    stages = Stages(gate.ledger, {"columns": rho, "rest": gate.ledger.rho - rho}, lambda _: None)
    return measure_columns(table.handle(), Modelling(table.schema), rows, stages)


def calibrated_to(measured, pool, rows):
    """The pool, weighted to one measurement of so many rows."""
    weights, units = torch.tensor(pool.weights), Units.of_codes(pool.codes, pool.sizes)
    operator = measured.statistic.operator(units, CPU)
    if (target := of_sum(measured, operator, weights, rows)) is None:
        return pool
    return pool.reweighted(calibrated_weights([(operator, target)], weights).numpy())


def joint_marginals(run):
    """Those that a Run or a StoredRun measured after each column's own."""
    return Columns.joint(getattr(run, "_stored", run).measurements)


def spends(gate):
    return gate.statement()["spends"]


def recomputed_epsilon(statement, orders=None):
    """ε from a privacy.json alone, by dp-accounting with its default orders or these."""
    accountant = RdpAccountant(orders)
    for spend in statement["spends"]:
        if spend["mechanism"] == "exponential":
            event = dp_event.ZCDpEvent(spend["epsilon"] ** 2 / 8)
        elif spend["mechanism"] == "zcdp":
            event = dp_event.ZCDpEvent(spend["rho"])
        else:
            event = dp_event.GaussianDpEvent(spend["noise_multiplier"])
        if spend["mechanism"] == "subsampled_gaussian":
            event = dp_event.PoissonSampledDpEvent(spend["sample_rate"], event)
        accountant.compose(event, spend["count"])
    own = sum(spend["count"] * spend.get("delta", 0) for spend in statement["spends"])
    return accountant.get_epsilon(statement["delta"] - own)


VISITS = {
    "target": "ill",
    "columns": {
        "patient": {"type": "id"},
        "age": {"type": "integer", "min": 0, "max": 110},
        "admitted": {"type": "date", "min": "2015-01-01", "max": "2024-12-31"},
        "left": {
            "type": "date",
            "min": "2015-01-01",
            "max": "2024-12-31",
            "format": "%d/%m/%Y",
            "nullable": True,
        },
        "smokes": {"type": "boolean", "values": ["no", "yes"]},
        "ill": {"type": "boolean"},
    },
}


def visits(rows, seed=0):
    """As `patients`, with an id, booleans and dates. A stay lasts up to two years."""
    rng, people = np.random.default_rng(seed), patients(rows, seed)
    admitted = pd.Series(
        pd.Timestamp("2016-03-01") + pd.to_timedelta(rng.integers(0, 2000, rows), "D")
    )
    left = admitted + pd.to_timedelta(rng.integers(0, 730, rows), "D")
    return pd.DataFrame(
        {
            "patient": [f"P{7000 + row}" for row in range(rows)],
            "age": people["age"],
            "admitted": admitted.dt.strftime("%Y-%m-%d"),
            "left": left.dt.strftime("%d/%m/%Y").where(rng.random(rows) < 0.9),
            "smokes": people["smokes"],
            "ill": people["ill"] == "yes",
        }
    )


BODIES = {
    "columns": {
        "age": {"type": "integer", "min": 0, "max": 80},
        "height": {"type": "float", "min": 30, "max": 220, "decimals": 1},
        "weight": {"type": "float", "min": 1, "max": 250, "decimals": 1},
        "pressure": {"type": "integer", "min": 50, "max": 250, "nullable": True},
        "diagnosed": {"type": "integer", "min": 0, "max": 80, "nullable": True},
    }
}


def bodies(rows, seed=0):
    """On a thin, curved band. No child under 8 has a pressure, and a diagnosis lies in the past."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(0, 80, rows)
    height = np.interp(age, (0, 2, 16), (55, 87, 168)) * rng.normal(1, 0.04, rows)
    weight = np.interp(age, (8, 25), (16, 26)) * (height / 100) ** 2 * rng.lognormal(0, 0.1, rows)
    has_pressure, is_diagnosed = (age >= 8) & (rng.random(rows) < 0.9), rng.random(rows) < 0.3
    return pd.DataFrame(
        {
            "age": age.astype(int),
            "height": height.round(1),
            "weight": weight.round(1),
            "pressure": np.where(has_pressure, rng.normal(120, 12, rows).round(), np.nan),
            "diagnosed": np.where(is_diagnosed, np.floor(age * rng.beta(4, 1, rows)), np.nan),
        }
    )
