"""Bayesian additive regression trees (Chipman, George and McCulloch 2010), from stochtree."""

import importlib.util

import numpy as np
from scipy.special import ndtr

from dpgen._errors import InputError
from dpgen._types import Bools, Floats

TREES = 50
WARM_SWEEPS, BURN_IN, DRAWS = 5, 50, 150
LEAST_ROWS = 11  # stochtree needs more than two leaves of five


def require_bart() -> None:
    if importlib.util.find_spec("stochtree") is None:
        raise InputError("BART needs the extra: pip install 'dpgen[bart]'.")


def bart_risks(rows: Floats, outcomes: Bools, new_rows: Floats, seed: int) -> Floats:
    """The posterior predictive of a probit BART. With nothing to split on, the smoothed rate."""
    from stochtree import BARTModel, OutcomeModel

    varying = (rows != rows[:1]).any(axis=0)
    if len(rows) < LEAST_ROWS or outcomes.all() or not outcomes.any() or not varying.any():
        return np.full(len(new_rows), (outcomes.sum() + 1) / (len(outcomes) + 2))
    model = BARTModel()
    model.sample(
        X_train=rows[:, varying],
        y_train=outcomes.astype(float),
        X_test=new_rows[:, varying],
        num_gfr=WARM_SWEEPS,
        num_burnin=BURN_IN,
        num_mcmc=DRAWS,
        general_params={
            "outcome_model": OutcomeModel(outcome="binary", link="probit"),
            "sample_sigma2_global": False,
            "random_seed": seed,
            "num_threads": 1,
        },
        mean_forest_params={"num_trees": TREES},
    )
    return ndtr(model.y_hat_test).mean(axis=1)
