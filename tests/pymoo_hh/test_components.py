"""The front, the model and the line search, against brute force and closed forms."""

import numpy as np
import pytest

from pymoo_hh.mchh.archive import NO_PARENT, Archive
from pymoo_hh.mchh.front import CAPACITY, ParetoFront
from pymoo_hh.mchh.operators.interpolation import interpolate_minimum
from pymoo_hh.mchh.surrogates.radial_basis import LocalRBFModel
from tests.pymoo_hh.problems import find_non_dominated


def create_front(F):
    front = ParetoFront(F.shape[1])
    for row, f in enumerate(F):
        front.insert(row, f)
    return front


@pytest.mark.parametrize("n_obj", [1, 2, 5])
def test_gains_and_members_of_the_front_by_brute_force(n_obj):
    F = np.random.default_rng(0).random((200, n_obj)).round(2)
    front = create_front(F[:1])
    for row in range(1, len(F)):
        gain = np.linalg.norm(np.maximum(F[:row] - F[row], 0), axis=1).min()
        assert front.insert(row, F[row]) == pytest.approx(gain)
    assert set(map(tuple, front.F)) == find_non_dominated(F)


def test_a_full_front_is_truncated():
    fractions = np.random.default_rng(0).random(CAPACITY + 10)
    front = create_front(np.column_stack([fractions, 1 - fractions]))
    assert CAPACITY / 2 < front.size < CAPACITY
    assert np.array_equal(front.F[:, 0], fractions[front.rows])


def test_a_collapsed_scale_recovers():
    directions = np.abs(np.random.default_rng(0).standard_normal((300, 3)))
    front = create_front(directions / np.linalg.norm(directions, axis=1, keepdims=True))
    front.scale = np.array([1, 1, 1e-50])
    for _ in range(10):
        front.update_scale(front.scale)
    assert np.allclose(front.scale, 1, atol=0.2)


def test_the_rbf_model_finds_the_minimum_of_a_quadratic():
    archive, best = Archive(3, 1, 0), np.array([0.3, 0.5, 0.6])
    for point in np.random.default_rng(0).random((40, 3)):
        archive.add(point, np.array([np.sum((point - best) ** 2)]), 0.0, NO_PARENT, None)
    model = LocalRBFModel(archive, archive.find_optimum()[0])
    assert model.predict(best[None]).item() == pytest.approx(0, abs=1e-3)
    assert np.allclose(model.minimize_maximum(np.zeros(1), 1.0), best, atol=0.01)


@pytest.mark.parametrize("power", [2, 1, 0.3])
def test_interpolation_finds_the_minimum_of_a_parabola_a_v_and_a_cusp(power):
    positions = [0.0, 0.2, 0.4, 0.7, 1.0]
    values = [abs(position - 0.43) ** power for position in positions]
    assert interpolate_minimum(positions, values, 2, assume_kink=False) == pytest.approx(
        (0.43, 0), abs=1e-4
    )
