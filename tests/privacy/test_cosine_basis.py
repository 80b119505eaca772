import numpy as np
import pytest
import torch

from dpgen.privacy.default_discriminator import CosineBasis

SIZES, ORDERED = (5, 2, 3), (4, 0, 3)  # the first number has a code for missing values
PROPORTIONS = [np.array([0.4, 0.2, 0.1, 0.1, 0.2]), np.array([0.5, 0.5]), np.array([0.2, 0.5, 0.3])]


def matrix(smoothness):
    basis = CosineBasis(SIZES, ORDERED)
    basis.shape(PROPORTIONS, smoothness)
    torch.testing.assert_close(basis.to_codes(torch.eye(10)).T, basis.of_codes(torch.eye(10)))
    rows = torch.arange(30.0).reshape(3, 10)
    torch.testing.assert_close(basis.squared_norms(rows), basis.of_codes(rows.T).square().sum(0))
    return basis.of_codes(torch.eye(10)).T.numpy()


def test_only_the_bins_of_one_number_are_mixed():
    rest = matrix(1)
    rest[:4, :4], rest[7:, 7:] = np.eye(4), np.eye(3)
    np.testing.assert_array_equal(rest, np.eye(10))


@pytest.mark.parametrize(("smoothness", "least", "most"), [(1, 0.5, 0.85), (3, 0.97, 1)])
def test_smoothness_moves_a_numbers_variance_to_the_cosine_that_follows_its_order(
    smoothness, least, most
):
    basis, proportions = matrix(smoothness)[:4, :4], PROPORTIONS[0][:4] / 0.8
    np.testing.assert_allclose(proportions @ basis, 0, atol=1e-6)
    variances = proportions @ basis**2
    assert variances.sum() == pytest.approx(1)
    assert least < variances[0] < most
    assert (np.diff(basis[:, 0]) < 0).all()
    assert np.linalg.matrix_rank(basis, tol=1e-5) == 3  # so any interaction can still be learnt
