"""Threads, processes and the inputs' memory."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from support import (
    CLASSIFIERS,
    NETWORKS,
    loss,
    output_of,
    over,
    quick,
    run_python,
    scores,
    small,
    start_python,
)
from threadpoolctl import threadpool_info, threadpool_limits

import skctr


@over(CLASSIFIERS)
def test_a_seed_gives_identical_bits(kind, log):
    first = scores(quick(kind).fit(*log), log[0])
    other = scores(quick(kind, random_state=1).fit(*log), log[0])
    assert_array_equal(scores(quick(kind).fit(*log), log[0]), first)
    assert (other != first).any()


@over(NETWORKS)
def test_networks_leave_blas_alone(kind, split_log):
    X, y, _, _ = split_log
    with threadpool_limits(2):
        before = threadpool_info()
        scores(quick(kind, n_jobs=2, dropout=0.1).fit(X, y), X)
        assert threadpool_info() == before


def test_a_whole_fit_holds_blas_to_one_thread(log):
    n_threads = set()

    def note_threads(checkpoint):
        libraries = [found for found in threadpool_info() if found["user_api"] == "blas"]
        n_threads.update(library["num_threads"] for library in libraries)

    with threadpool_limits(2):
        skctr.CTRBoostClassifier(max_trees=10).fit(*log, callback=note_threads)
    assert n_threads == {1}


@over(CLASSIFIERS)
def test_two_threads_learn_as_well_as_one(kind, split_log):
    X, y, X_test, y_test = split_log

    def mean_loss(n_jobs):  # two threads are like another seed, which moves the loss by 0.001
        models = (small(kind, n_jobs=n_jobs, max_iter=15, random_state=seed) for seed in range(3))
        return np.mean([loss(model.fit(X, y), X_test, y_test) for model in models])

    assert mean_loss(2) < mean_loss(1) + 0.003


@over(CLASSIFIERS)
def test_predicting_from_eight_threads(kind, split_log):
    X, y, _, _ = split_log
    model = quick(kind).fit(X[:2000], y[:2000])
    expected = scores(model, X)
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(scores, [model.set_params(n_jobs=2)] * 8, [X] * 8):
            assert_array_equal(result, expected)


def test_read_only_and_unsorted_input_is_left_as_it_was():
    X = sparse.random(200, 30, 0.2, "csr", random_state=0)
    y, expected = np.arange(200) % 2, None
    backwards = np.lexsort((-X.indices, np.repeat(np.arange(200), np.diff(X.indptr))))
    for order in np.arange(X.nnz), backwards:
        given = sparse.csr_matrix((X.data[order], X.indices[order], X.indptr.copy()), X.shape)
        for array in given.data, given.indices, given.indptr:
            array.setflags(write=False)
        result = scores(quick(skctr.FMClassifier).fit(given, y), given)
        expected = result if expected is None else expected
        assert_array_equal(result, expected)
        assert_array_equal(given.indices, X.indices[order])


def peak_memory(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_epochs(split_log):
    X, y, _, _ = split_log
    _, few, many = (
        peak_memory(
            lambda n=n: small(skctr.FMClassifier, max_iter=n, n_iter_no_change=99).fit(X, y)
        )
        for n in (4, 4, 24)
    )
    assert many < 1.1 * few


@over([skctr.FMClassifier, skctr.DeepFMClassifier])
def test_untouched_features_cost_a_step_nothing(kind):
    """Any work on the whole table would show as a table-sized temporary or a changed weight."""
    n = 400_000
    X, y = sparse.eye(n, format="csr"), np.arange(n) % 2
    model = small(kind, hidden_layer_sizes=(4,)) if kind in NETWORKS else small(kind)
    model.partial_fit(X, y).partial_fit(X[:64], y[:64])
    before = model.factors_
    chunk = X[:64]
    assert peak_memory(lambda: model.partial_fit(chunk, y[:64])) < n
    assert_array_equal(model.factors_[64:], before[64:])


def test_fit_fork_and_fit_again():
    out = run_python("""
        import os, skctr
        X, y = skctr.datasets.make_click_log(20_000, random_state=0)
        def fit():
            model = skctr.DeepFMClassifier(max_iter=1, n_jobs=2, random_state=0).fit(X, y)
            print(model.predict_proba(X)[:, 1].mean() / y.mean(), flush=True)
        fit()
        child = os.fork()
        fit()
        if child:
            os.wait()
    """)
    assert list(map(float, out.split())) == pytest.approx([1, 1, 1], abs=0.05)


@pytest.mark.parametrize("name", ["FFMClassifier", "DeepFMClassifier"])
def test_ctrl_c_stops_a_fit_within_a_second_of_work(name):
    process = start_python(f"""
        import signal, skctr, time
        X, y = skctr.datasets.make_click_log(100_000, shape="criteo", random_state=0)
        model = skctr.{name}(max_iter=2).fit(X[:2000], y[:2000])
        model = skctr.{name}(max_iter=10_000, early_stopping=False)
        # Processor time, which a busy machine does not stretch.
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, 2)
        try:
            model.fit(X, y)
        except KeyboardInterrupt:
            print(time.process_time() - start < 3, hasattr(model, "encoder_"))
    """)
    assert output_of(process) == "True False"
