import math

import pytest
from opacus.accountants.analysis.rdp import compute_rdp

from dpgen import InputError
from dpgen.privacy.ledger import BudgetExceededError, Ledger
from dpgen.privacy.mechanisms import Exponential, Gaussian, SubsampledGaussian
from tests.support import recomputed_epsilon


@pytest.mark.parametrize(
    ("epsilon", "delta", "best"), [(1, 1e-5, 0.030557), (6, 1e-5, 0.75463), (1, 1e-9, 0.014973)]
)
def test_the_budget_is_just_under_the_best_over_all_real_orders(epsilon, delta, best):
    assert 0.99 * best < Ledger(epsilon, delta).rho <= best


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 0.15, 1, 6, 50, 1000])
def test_a_fully_spent_ledger_is_within_its_claim_by_dp_accounting(epsilon):
    ledger = Ledger(epsilon, 1e-5)
    third = ledger.rho / 3
    step = SubsampledGaussian.costing(third / 100, 0.05, ledger.order)
    for mechanism in (Gaussian.costing(third / 100), Exponential.costing(third / 100), step):
        for _ in range(100):
            ledger.charge("stage", mechanism)
    assert recomputed_epsilon(ledger.statement()) <= epsilon
    assert recomputed_epsilon(ledger.statement(), [ledger.order]) > 0.9999 * epsilon
    assert ledger.epsilon_so_far == pytest.approx(epsilon, rel=1e-4)


@pytest.mark.parametrize(
    ("noise", "rate", "order"), [(1, 0.01, 18), (30, 0.5, 128), (0.3, 1, 2), (500, 0.02, 1024)]
)
def test_the_cost_of_a_dp_sgd_step_agrees_with_opacus(noise, rate, order):
    expected = compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=float(order))
    assert order * SubsampledGaussian(noise, rate).cost(order) == pytest.approx(expected, rel=1e-6)


def test_a_refused_charge_books_nothing():
    ledger = Ledger(1, 1e-5)
    ledger.charge("first", Gaussian.costing(0.9 * ledger.rho))
    before = ledger.statement(), ledger.spent
    with pytest.raises(BudgetExceededError):
        ledger.charge("second", Gaussian.costing(0.2 * ledger.rho))
    assert (ledger.statement(), ledger.spent) == before


@pytest.mark.parametrize("bad", [0, -1, math.nan, math.inf])
def test_zero_never_means_off(bad):
    with pytest.raises(InputError, match="epsilon"):
        Ledger(bad, 1e-5)
    for mechanism in (Gaussian, Exponential, lambda noise: SubsampledGaussian(noise, 0.5)):
        with pytest.raises(ValueError, match="positive"):
            mechanism(bad)
