import numpy as np
import pytest
import torch
from scipy import linalg

from dpgen.estimation.calibration import MainEffects, newton_step
from dpgen.estimation.pool import Pool
from dpgen.statistics.counting import CPU, Incidence, by_column
from dpgen.statistics.marginal import Axis, CodedRows, Marginal
from dpgen.statistics.statistic import Measurement
from dpgen.statistics.tabulated import Tabulated
from tests.support import calibrated_to

SIZES = (2, 3, 2)
A, B, C = (Axis.whole(column, size) for column, size in enumerate(SIZES))
MARGINALS = [Marginal(axes) for axes in [(A,), (B,), (C,), (A, B), (C, B, A)]]
MARGINALS.append(Marginal((A, C), parity=True))
CELLS = sum(marginal.size for marginal in MARGINALS)


@pytest.fixture
def problem():
    """Rows, weights, a gradient and a penalty; and the rows' incidence and Hessian, written out."""
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(SIZES, size=(300, 3), dtype=np.int16), rng.dirichlet(np.ones(300))
    dense = np.hstack([np.eye(m.size)[CodedRows(codes).cells(m)] for m in MARGINALS])
    gradient, penalty = rng.normal(0, 0.01, CELLS), rng.uniform(0.02, 0.1, CELLS)
    hessian = np.cov(dense.T, aweights=weights, ddof=0) + np.diag(penalty)
    return codes, weights, gradient, penalty, dense, hessian


def solved(problem, precondition, iterations=30):
    codes, *vectors = problem[:4]
    given = Incidence(MARGINALS, by_column(codes, CPU)), *map(torch.from_numpy, vectors)
    return [each.numpy() for each in newton_step(*given, precondition, iterations)]


def test_the_step_solves_the_dense_system_and_the_log_weights_follow_it(problem):
    _, weights, gradient, _, dense, hessian = problem
    step, logs = solved(problem, lambda residual: residual / torch.tensor(np.diag(hessian)))
    np.testing.assert_allclose(step, np.linalg.solve(hessian, gradient), atol=1e-5)
    np.testing.assert_allclose(logs, dense @ step - weights @ dense @ step, atol=1e-5)


def test_main_effects_are_left_to_each_columns_own_marginal(problem):
    _, weights, gradient, _, dense, hessian = problem
    effects = MainEffects(CPU)
    for marginal in MARGINALS:
        effects.add(marginal)
    diagonal = weights @ dense + 0.05
    precondition = effects.preconditioner(torch.from_numpy(diagonal))
    matrix = np.array([precondition(unit).numpy() for unit in torch.eye(CELLS).double()])
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-12)
    assert np.linalg.eigvalsh(matrix).min() > -1e-12

    # Under a diagonal that is a product, each slice's mean goes in one pass.
    even = effects.preconditioner(torch.ones(CELLS).double())
    step, _ = solved(problem, even)
    pair, triple = step[7:13].reshape(2, 3), step[13:25].reshape(2, 3, 2)
    margins = [pair.sum(0), pair.sum(1), triple.sum((0, 1)), triple.sum((0, 2)), triple.sum((1, 2))]
    np.testing.assert_allclose(np.hstack(margins), 0, atol=1e-9)
    basis = linalg.orth(np.array([even(unit).numpy() for unit in torch.eye(CELLS).double()]))
    best = basis @ np.linalg.solve(basis.T @ hessian @ basis, basis.T @ gradient)
    np.testing.assert_allclose(step, best, atol=1e-5)


def test_no_gradient_gives_no_step(problem):
    problem[2][:] = 0
    step, logs = solved(problem, lambda residual: residual, 4)
    assert not step.any() and not logs.any()


@pytest.mark.parametrize(
    ("surprise", "sd", "moved"), [(1400, 550, (0, 0.04)), (600, 20, (0.17, 0.2))]
)
def test_a_sum_moves_the_rows_only_if_its_noise_is_small_beside_a_likely_error(surprise, sd, moved):
    pool = Pool.of_rows(np.arange(2).repeat(500)[:, None], None, [np.full(2, 0.5)])
    statistic = Tabulated(Marginal((Axis.whole(0, 2),)), np.array([[0.0], [1]]), 1.0)
    fitted = calibrated_to(Measurement(statistic, np.array([1500.0 + surprise]), sd), pool, 3000)
    assert moved[0] <= fitted.weights[500:].sum() - 0.5 + 1e-9 <= moved[1]
