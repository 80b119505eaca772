import numpy as np
import pytest
import torch

from dpgen.privacy.one_pass import Waves

SIZES, ORDERED = (5, 2, 3), (4, 0, 3)  # the first number has a code for missing values
SHARES = [np.array([0.4, 0.2, 0.1, 0.1, 0.2]), np.array([0.5, 0.5]), np.array([0.2, 0.5, 0.3])]


def matrix(smoothness):
    waves = Waves(SIZES, ORDERED)
    waves.shape(SHARES, smoothness)
    torch.testing.assert_close(waves.to_codes(torch.eye(10)).T, waves.of_codes(torch.eye(10)))
    return waves.of_codes(torch.eye(10)).numpy()


def test_only_the_bins_of_one_number_are_mixed():
    rest = matrix(1)
    rest[:4, :4], rest[7:, 7:] = np.eye(4), np.eye(3)
    np.testing.assert_array_equal(rest, np.eye(10))


@pytest.mark.parametrize(("smoothness", "least", "most"), [(1, 0.5, 0.85), (3, 0.97, 1)])
def test_smoothness_moves_a_numbers_variance_to_the_wave_that_follows_its_order(
    smoothness, least, most
):
    waves, shares = matrix(smoothness)[:4, :4], SHARES[0][:4] / 0.8
    np.testing.assert_allclose(shares @ waves, 0, atol=1e-6)
    variances = shares @ waves**2
    assert variances.sum() == pytest.approx(1)
    assert least < variances[0] < most
    assert (np.diff(waves[:, 0]) < 0).all()
    assert np.linalg.matrix_rank(waves, tol=1e-5) == 3  # so any link can still be learnt
