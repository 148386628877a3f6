"""How the workers' steps are merged. No cluster is started."""

import numpy as np
import pandas as pd
import pytest
from lockstep import workers_in_lockstep
from numpy.testing import assert_allclose, assert_array_equal
from support import loss, small

from skctr import FMClassifier, LRClassifier
from skctr._cluster.shards import LAST_LEVEL, Piece, Shard, Subscription
from skctr._data.dataset import MemoryDataset
from skctr._kernels.factors.merging import Dynamics, Usage
from skctr._kernels.factors.optimisers import RECORD, SUMS, WEIGHT, Optimiser


def shard_of(n_replicas):
    """Return a shard of two features, whose parameters are 1 and whose step size is 0.001."""
    records = np.zeros((2, RECORD), np.float32)
    records[:, WEIGHT], records[:, SUMS] = 1, 1e6
    piece = Piece(records[:1].copy(), records, np.ones((2, 4), np.float32), np.zeros(0, np.float32))
    shard = Shard([Subscription.to(np.ones(2, bool), np.zeros(2, int))] * n_replicas)
    shard.load([piece])
    return shard


def merge(shard, steps, increments, level=0, coupling=1):
    """Let each replica move the first feature, and return that feature's weight and factors."""
    pieces = shard.pieces(level)
    for (piece,), step, increment in zip(pieces, steps, increments, strict=True):
        piece.records[0, WEIGHT] += step
        piece.records[0, SUMS] += increment
        piece.factors[0] += step
    usage = Usage(np.zeros(2, np.uint32), np.zeros(2, np.float32))
    optimiser, ones = Optimiser.build((1, 1), True, 0), np.ones((1, 4), np.float32)
    dynamics = Dynamics(optimiser, ones, np.float32(coupling), np.float32(1))
    shard.merge(pieces, level, (usage, usage), [dynamics])
    (value,) = shard.values
    assert_array_equal([value.records[1, WEIGHT], *value.factors[1]], 1)
    return np.append(value.records[0, WEIGHT], value.factors[0])


def test_a_lone_step_is_taken_whole():
    assert_array_equal(merge(shard_of(3), [0, 0.5, 0], [0, 9, 0]), 1.5)


@pytest.mark.parametrize("reach", [0.001, 0.03, 0.3, 3])
def test_one_merge_lands_near_where_one_machine_would(reach):
    """On a parabola, a step leaves `exp(-reach)` of the way to the goal, which is 1 further on."""
    merged = merge(shard_of(8), [-np.expm1(-reach)] * 8, [1000 * reach] * 8, LAST_LEVEL)
    assert_allclose(merged - 1, -np.expm1(-8 * reach), rtol=0.25)


def test_steps_add_up_in_the_end_whatever_their_increments():
    shard = shard_of(4)
    merge(shard, [0.01] * 4, [5, 1, 0.01, 0], coupling=1e6)
    for _ in range(60):
        merged = merge(shard, [0] * 4, [1] * 4, coupling=1e6)
    assert_allclose(merged, 1.04, rtol=1e-4)


@pytest.mark.parametrize("n_workers", [2, 8, 32])
@pytest.mark.parametrize("reach", [0.01, 0.3, 1])
def test_workers_that_each_go_part_of_the_way_settle_at_the_goal(n_workers, reach):
    shard, merged = shard_of(n_workers), [1]
    for _ in range(300):
        steps = [reach * (3 - merged[0])] * n_workers
        merged = merge(shard, steps, [1] * n_workers, coupling=2000 * reach)
    assert_allclose(merged, 3, atol=0.02)


@pytest.mark.parametrize(
    "model",
    [small(FMClassifier, max_iter=5), small(LRClassifier, solver="ftrl", l1=3, max_iter=5)],
    ids=["FM", "FTRL"],
)
def test_eight_workers_learn_wide_rows_as_one_does(model, monkeypatch):
    """Thirty features that each correct a row's whole error would overshoot thirty times."""
    rng = np.random.default_rng(0)
    ids = (1000 ** rng.random((24_000, 30))).astype(int)
    y = rng.logistic(size=len(ids)) < rng.normal(0, 0.3, (1000, 30))[ids, np.arange(30)].sum(axis=1)
    X = pd.DataFrame(ids).astype("category")
    alone = loss(model.fit(X[:16_000], y[:16_000]), X[16_000:], y[16_000:])
    zeros = np.mean(model.encoded_coef_ == 0)
    monkeypatch.setattr(MemoryDataset, "trainer", workers_in_lockstep(8))
    assert loss(model.fit(X[:16_000], y[:16_000]), X[16_000:], y[16_000:]) < alone + 0.003
    assert np.mean(model.encoded_coef_ == 0) == pytest.approx(zeros, abs=0.05)
