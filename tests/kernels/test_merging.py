import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skctr._kernels.optimisers import SUMS, WEIGHT
from skctr._training.merging import Change, Merger
from skctr._training.weights import Weights


def change(features, step, lesson):
    """Return a worker's change, which moves its features' weights and factors alike."""
    records = np.zeros((len(features), 4), np.float32)
    records[:, WEIGHT], records[:, SUMS] = step, lesson
    factors = np.full((len(features), 4), step, np.float32)
    return Change(np.array(features), np.zeros((1, 4), np.float32), records, factors)


@pytest.fixture
def weights():
    weights = Weights.create("fm", 4, 1, 3)
    weights.records[:, WEIGHT] = weights.factors[:] = 1
    weights.records[:, SUMS] = 1e6  # so that the lessons below hardly shorten the steps
    return weights


@pytest.fixture
def merge(weights):
    merger = Merger(*weights.factors.shape)
    return lambda changes: merger.merge(weights.bias, weights.records, weights.factors, changes)


def test_a_lone_step_is_taken_whole_and_untouched_rows_stay(weights, merge):
    merge([change([0], 0.5, 1), change([2], -0.25, 9)])
    assert_array_equal(weights.records[:, WEIGHT], [1.5, 1, 0.75])
    assert_array_equal(weights.factors[:, 0], [1.5, 1, 0.75])


def test_the_worker_that_learned_more_counts_more(weights, merge):
    merge([change([0], 0.5, 9), change([0], -0.5, 1)])
    assert 1.1 < weights.factors[0, 0] < 1.5


def test_steps_add_up_in_the_end_whatever_their_lessons(weights, merge):
    merge([change([0], 0.01, lesson) for lesson in (5, 1, 0.01, 0)])
    for _ in range(60):
        merge([change([0], 0, 1)] * 4)
    assert_allclose([weights.records[0, WEIGHT], *weights.factors[0]], 1.04, rtol=1e-4)


@pytest.mark.parametrize("n_workers", [2, 8, 64])
@pytest.mark.parametrize("reach", [0.01, 0.3, 1])
def test_workers_that_each_go_part_of_the_way_settle_at_the_goal(weights, merge, n_workers, reach):
    for _ in range(600):
        merge([change([0], reach * (3 - weights.factors[0, 0]), 1)] * n_workers)
    assert_allclose(weights.factors[0], 3, atol=0.01)


def test_a_weight_that_every_worker_zeroes_is_zero(weights, merge):
    merge([change([1], -1, lesson) for lesson in (0.3, 0.7, 2)])
    assert weights.records[1, WEIGHT] == 0
