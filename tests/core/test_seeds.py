import numpy as np
import pytest

from metabelief.core.seeds import dirichlet, generator


def test_seeds_that_differ_above_32_bits_differ():
    assert generator(1).random() != generator(1 + 2**32).random()


@pytest.mark.parametrize("concentration", [1e-6, 1e-3, 0.2, 50])
def test_dirichlet_has_the_right_variance_at_any_concentration(concentration):
    squares = (dirichlet(np.full((20_000, 2), concentration), generator(0))[:, 0] - 0.5) ** 2
    assert squares.mean() == pytest.approx(0.25 / (2 * concentration + 1), abs=4 * squares.std() / 141 + 1e-5)
