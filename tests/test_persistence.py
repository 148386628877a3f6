import contextlib
import io
import json
import os
import signal
import zipfile

import numpy as np
import pytest
from golden.make import CLICKS, FOLDER, ROWS
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from support import CLASSIFIERS, RANKERS, REGRESSORS, over, quick, scores, start_python

from skctr import DeepFMClassifier, FFMClassifier, FieldEncoder, FMClassifier, load, save

pytestmark = pytest.mark.bounds

GOLDEN = sorted(FOLDER.glob("format*/*.skctr"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skctr"


def test_every_model_has_a_golden_file():
    assert {file.stem for file in GOLDEN} == {
        kind.__name__ for kind in CLASSIFIERS + REGRESSORS + RANKERS
    }


@pytest.mark.parametrize("file", GOLDEN, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_released_files_open_with_the_same_scores_and_train_on(file):
    model, expected = load(file), json.loads((file.parent / "scores.json").read_text())[file.stem]
    assert_allclose(scores(model, ROWS[:12]), expected, atol=1e-5)
    assert (scores(model.partial_fit(ROWS, CLICKS), ROWS[:12]) != expected).any()


@pytest.mark.parametrize("mmap", [False, True])
@over(CLASSIFIERS + REGRESSORS[1:2] + RANKERS)
def test_saving_between_chunks_changes_no_bit(kind, mmap, log, path):
    X, y = log
    model = quick(kind, **{"query": "user"} if kind in RANKERS else {}).partial_fit(
        X[:800], y[:800]
    )
    save(model, path)
    loaded = load(path, mmap=mmap)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(*(scores(own.partial_fit(X[800:], y[800:]), X) for own in (loaded, model)))
    assert_array_equal(loaded.history_["train_loss"], model.history_["train_loss"])


def test_parameters_labels_and_sparse_models_survive(path):
    X, y = (
        sparse.random(90, 12, 0.3, "csr", random_state=0) * 50,
        np.array(["a", "b", "ç"] * 30, object),
    )
    model = FFMClassifier(
        max_iter=2,
        fields=np.arange(12) // 4,
        class_weight={"a": 2},
        random_state=np.random.RandomState(0),
        encoder=FieldEncoder(min_count=3),
    )
    save(model.fit(X, y), path)
    assert_array_equal(load(path).predict(X), model.predict(X))
    assert repr(load(path).encoder) == "FieldEncoder(min_count=3)"
    save(model.encoder_, path)
    assert (load(path).transform(X) != model.encoder_.transform(X)).nnz == 0


@over([FFMClassifier, DeepFMClassifier])
def test_serving_files_are_smaller_and_shared(kind, split_log, path):
    X, y, _, _ = split_log
    model = quick(kind).fit(X, y)
    save(model, path)
    size = path.stat().st_size
    save(model, path, training_state=False)
    loaded = load(path, mmap=True)
    assert path.stat().st_size < size
    assert isinstance(loaded._heads[0].factors.base, np.memmap)
    assert_array_equal(scores(loaded, X), scores(model, X))
    with pytest.raises(ValueError, match="without its training state"):
        loaded.partial_fit(X, y)


def test_only_fitted_models_of_this_library_are_saved(path):
    with pytest.raises(NotFittedError):
        save(FMClassifier(), path)
    with pytest.raises(TypeError, match="got a Pipeline"):
        save(make_pipeline(FMClassifier()), path)


@pytest.mark.parametrize("action", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk full"])
def test_a_failed_save_leaves_the_old_file(action, path):
    path.write_bytes(b"old")
    process = start_python(f"""
        import resource, signal, skctr
        model = skctr.load({str(GOLDEN[0])!r})
        signal.signal(signal.SIGXFSZ, signal.{action})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        skctr.save(model, {str(path)!r})
    """)
    process.communicate()
    assert process.returncode == (-signal.SIGXFSZ if action == "SIG_DFL" else 1)
    assert path.read_bytes() == b"old"
    assert action == "SIG_DFL" or os.listdir(path.parent) == [path.name]


def members_of(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(members, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def test_newer_cut_and_foreign_files(path):
    members = members_of(GOLDEN[0])
    write(members | {"model.json": json.dumps({"skctr_format": 99})}, path)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        load(path)
    whole = GOLDEN[0].read_bytes()
    for contents in (
        b"",
        whole[:-1],
        whole[: len(whole) // 2],
        whole[:5000] + b"\x55" + whole[5001:],
    ):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="damaged"):
            load(path)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("The file's code was run.",)


def test_a_pickle_in_the_file_is_not_run(path):
    np.save(pickled := io.BytesIO(), np.array([Trap()]))
    write(members_of(GOLDEN[0]) | {"0.npy": pickled.getvalue()}, path)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: model.encoder_._vocabulary.fields.put(0, model.encoder_._crosses[0].group),
        lambda model: setattr(model.encoder_._layout, "n_buckets", -1),
        lambda model: setattr(model.encoder_._layout.fields[1], "group", 0),
        lambda model: setattr(model.encoder_._crosses[0], "sources", [True, 3]),
        lambda model: setattr(model._heads[0].network, "n_steps", -1),
    ],
)
def test_inconsistencies_that_fuzzing_found_are_refused(spoil, path):
    spoil(model := load(next(file for file in GOLDEN if file.stem == "WideDeepRegressor")))
    save(model, path)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def slots_of(tree):
    for key in (
        range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ()
    ):
        yield tree, key
        yield from slots_of(tree[key])


@given(file=st.sampled_from(GOLDEN), random=st.randoms(use_true_random=True))
def test_an_inconsistent_file_never_leads_a_kernel_out_of_bounds(file, random, path):
    """With numba's bounds checks on, such a read is an IndexError that says "out of bounds"."""
    members = members_of(file)
    if random.random() < 0.5:
        document = json.loads(members["model.json"])
        parent, key = random.choice(list(slots_of(document)))
        parent[key] = random.choice(
            [-1, 0, 1, 2, 17, 10**6, 2**63, 0.5, None, True, "fm", "ffm", "text", "raw", []]
        )
        members["model.json"] = json.dumps(document)
    else:
        name = random.choice([name for name in members if name.endswith(".npy")])
        array = np.load(io.BytesIO(members[name]))
        changed = [
            array[:-1],
            array[..., :1],
            array[:0],
            array.ravel(),
            array[::-1],
            np.concatenate([array, array]),
            np.full_like(array, 99),
            array.astype(float),
        ]
        np.save(contents := io.BytesIO(), np.ascontiguousarray(random.choice(changed)))
        members[name] = contents.getvalue()
    write(members, path)
    try:
        model = load(path)
    except ValueError as error:
        assert "damaged" in str(error) or "format" in str(error)
        return
    with contextlib.suppress(ValueError, TypeError), np.errstate(all="ignore"):
        assert len(scores(model, ROWS)) == len(ROWS)
        model.partial_fit(ROWS.assign(user="new"), CLICKS)
