import copy
import json
import os
import signal
import threading
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import plain_scorer
import pytest
from every_kind import CROSSES, KINDS, every_kind
from golden.make import AT, CLICKS, FOLDER, ROWS, outputs, small
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import CASES, GOLDEN, case_of, fitted_case, members_of, train_on, write
from sklearn import model_selection
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import scores, start_python

import skctr
from skctr import FieldEncoder, FMClassifier, load, save
from skctr._persistence import files
from skctr.export import onnx_inputs, to_onnx
from skctr.inspection import explain

pytestmark = pytest.mark.bounds


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skctr"


def test_every_public_class_has_a_case():
    classes = {name for name in skctr.__all__ if hasattr(getattr(skctr, name), "fit")}
    assert classes <= CASES.keys()


def test_the_boosted_case_has_every_stage():
    assert fitted_case("boosted").crosses_
    assert fitted_case("boosted").n_trees_


@pytest.mark.parametrize("file", GOLDEN, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_released_files_open_with_the_same_scores_and_train_on(file, path):
    model, case = load(file), case_of(file)
    expected = json.loads((file.parent / "scores.json").read_text())[file.stem]
    assert_allclose(before := outputs(model, case.X), expected, atol=1e-5)
    save(model, path)
    assert_array_equal(outputs(load(path), case.X), before)
    if file.parent.name == "format2" and file.stem.startswith("boosted"):
        with pytest.raises(ValueError, match="Fit it again"):
            train_on(model, case)
    elif case.training_state and train_on(model, case) and hasattr(model, "predict"):
        assert 1e-4 < np.abs(outputs(model, case.X) - before).max() < 10 * (1 + np.ptp(before))


@pytest.mark.parametrize("name", ["padding", "wide", "classes", "serving", "FFMRegressor"])
def test_format_1_is_explained_and_exported(name):
    model = load(FOLDER / "format1" / f"{name}.skctr")
    target, expected = (
        ("a", scores(model, ROWS)[:, 0]) if name == "classes" else (None, scores(model, ROWS))
    )
    assert_allclose(explain(model, ROWS, target=target).score, expected, atol=1e-5)
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    expected = getattr(model, "predict_proba", model.predict)(ROWS)
    assert_allclose(session.run(None, onnx_inputs(model, ROWS))[0], expected, atol=1e-5)


def test_format_1_keeps_the_meaning_of_its_parameters():
    def old(name):
        return load(FOLDER / "format1" / f"{name}.skctr")

    assert [old(name).l1 for name in ("FMClassifier", "ftrl", "wide")] == ["auto", 0.3, 0.1]
    assert old("FMRegressor").loss == "squared_error"
    wide = old("wide").partial_fit(ROWS.assign(user="new"), CLICKS)
    fields = np.array(wide.encoder_.field_names_)[wide.fields_[wide.encoded_coef_[0] != 0]]
    assert set(fields) == {"ad", "user & tags"}


@pytest.mark.parametrize("name", CASES)
def test_saving_between_chunks_changes_no_bit(name, path):
    case = CASES[name]
    save(model := copy.deepcopy(fitted_case(name)), path)
    loaded = load(path, mmap=len(name) % 2 == 0)
    assert repr(loaded) == repr(model) or name == "inferred"  # which shows a generator's address
    assert_array_equal(outputs(loaded, case.X), outputs(model, case.X))
    if train_on(loaded, case) and train_on(model, case):
        assert_array_equal(outputs(loaded, case.X), outputs(model, case.X))
        np.testing.assert_equal(*(getattr(own, "history_", None) for own in (loaded, model)))


@pytest.mark.parametrize("name", CASES)
def test_a_file_for_serving_gives_the_same_outputs(name, path):
    save(model := fitted_case(name), path, training_state=False)
    loaded, X = load(path), CASES[name].X
    assert_array_equal(outputs(loaded, X), outputs(model, X))
    if name.endswith(("Classifier", "Regressor", "FMRanker", "BoostRanker", "boosted")):
        ours, theirs = explain(loaded, X), explain(model, X)
        assert_allclose(ours.by_field, theirs.by_field, atol=1e-5)
        assert_allclose(ours.score, scores(model, X), atol=1e-4)


@pytest.mark.parametrize("name", ["FFMClassifier", "DeepFMClassifier"])
def test_serving_files_are_smaller_and_shared(name, log, path):
    X, y = log
    model = small(name, n_factors=32, max_iter=1, encoder=FieldEncoder(min_count=1)).fit(X, y)
    save(model, path)
    size = path.stat().st_size
    save(model, path, training_state=False)
    loaded = load(path, mmap=True)
    assert path.stat().st_size < size
    assert isinstance(loaded.state_.models[0].table.factors.base, np.memmap)
    assert loaded.state_.background.rows.n_rows == 1  # the mean, and no training row
    assert_array_equal(scores(loaded, X), scores(model, X))
    with pytest.raises(ValueError, match="without its training state"):
        loaded.partial_fit(X, y)


@pytest.mark.parametrize(
    ("name", "params", "n_classes"),
    [
        ("FFMClassifier", {"negative_rate": 0.2, "offset": "prior"}, 2),
        ("DeepFMClassifier", {"class_weight": "balanced"}, 3),
        ("WideDeepRegressor", {"activation": "tanh", "offset": "prior"}, 3),
        ("FMRegressor", {"loss": "poisson", "offset": "prior"}, 3),
    ],
)
def test_the_manual_is_enough_to_write_a_scorer(name, params, n_classes, path):
    (X, y), (new, _) = every_kind(400, seed=0), every_kind(25, seed=1, n_ids=20)
    X, new = (
        own.drop(columns=["income", "genres"]).assign(prior=own["age"] / 50) for own in (X, new)
    )
    model = small(name, encoder=FieldEncoder(kinds=KINDS, crosses=CROSSES), **params)
    save(model.fit(X, y + X["red"] * (n_classes - 2)), path)
    stored, rows = plain_scorer.read_file(path), new.astype(object).where(new.notna(), None)
    got = [plain_scorer.predict(stored, row) for row in rows.to_dict("records")]
    assert_allclose(got, getattr(model, "predict_proba", model.predict)(new), atol=2e-5)


def test_format_2_keeps_its_explanations_and_is_exported():
    model = load(FOLDER / "format2" / "boosted classes.skctr")
    X = CASES["boosted classes"].X[:12]
    expected = json.loads((FOLDER / "format2" / "scores.json").read_text())["boosted explanation"]
    assert_allclose(explain(model, X, target=2).trees, expected, atol=1e-5)
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    assert_allclose(session.run(None, onnx_inputs(model, X))[0], model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("name", ["boosted", "boosted classes"])
def test_the_manual_describes_the_later_stages(name, path):
    save(model := fitted_case(name), path)
    stored, rows = plain_scorer.read_file(path), CASES["boosted"].X[:40]
    got = [plain_scorer.predict(stored, row) for row in rows.to_dict("records")]
    assert_allclose(got, model.predict_proba(rows), atol=2e-5)


@pytest.mark.parametrize("generator", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_random_state_goes_on_where_it_was(generator, path):
    state = np.random.RandomState(getattr(np.random, generator)(0))
    state.normal()
    save(small("LRClassifier", random_state=state).fit(ROWS, CLICKS), path)
    assert_array_equal(load(path).random_state.normal(size=5), state.normal(size=5))


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        ["$a", "\udc80"],
        [-1.0, 2.0],
        [2**63, 2**63 + 1],
        pd.array(["a", "b"], "string"),
    ],
    ids=ascii,
)
def test_labels_and_parameters_of_any_plain_type_survive(labels, path):
    y = np.asarray(labels, np.uint64 if labels[0] == 2**63 else None)[CLICKS]
    kinds = {"$array": "ids", 1: "ids"}
    model = small("LRClassifier", class_weight={y[0]: 2}, encoder=FieldEncoder(kinds=kinds))
    save(model.fit(X := ROWS.rename(columns={"user": "$array"}), y), path)
    loaded = load(path)
    assert (loaded.class_weight, loaded.encoder.kinds) == (model.class_weight, kinds)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


SPLITTERS = [
    model_selection.GroupKFold(3),
    model_selection.GroupShuffleSplit(3, test_size=0.3, random_state=0),
    model_selection.KFold(6),
    model_selection.KFold(3, shuffle=True, random_state=np.random.RandomState(0)),
    model_selection.LeaveOneGroupOut(),
    model_selection.LeaveOneOut(),
    model_selection.LeavePGroupsOut(2),
    model_selection.LeavePOut(1),
    model_selection.PredefinedSplit(AT % 4 - 1),
    model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    model_selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=0),
    model_selection.ShuffleSplit(3, train_size=20, random_state=0),
    model_selection.StratifiedGroupKFold(3),
    model_selection.StratifiedKFold(3, shuffle=True, random_state=1),
    model_selection.StratifiedShuffleSplit(3, random_state=0),
    model_selection.TimeSeriesSplit(3, gap=2, test_size=5),
]


def splits_of(splitter):
    with warnings.catch_warnings(action="ignore"):  # most of them ignore the groups
        return list(splitter.split(ROWS, CLICKS, AT % 5))


@pytest.mark.parametrize("splitter", SPLITTERS, ids=lambda splitter: type(splitter).__name__)
def test_a_saved_splitter_makes_the_same_splits(splitter, path):
    model = copy.copy(fitted_case("StatisticsEncoder")).set_params(cv=splitter)
    save(model, path)
    loaded = load(path).cv
    assert type(loaded) is type(splitter)
    np.testing.assert_equal(splits_of(loaded), splits_of(splitter))


def test_a_splitter_adds_nothing_of_the_rows_to_a_file(path):
    model = small("CTRBoostClassifier", cv=model_selection.StratifiedKFold(3)).fit(ROWS, CLICKS)
    save(model, path, training_state=False)
    assert_array_equal(scores(load(path), ROWS), scores(model, ROWS))
    members = members_of(path)
    document = json.loads(members.pop("model.json"))["model"]["$estimator"]
    parameters = {"n_splits": 3, "shuffle": False, "random_state": None}
    expected = {"$splitter": {"class": "StratifiedKFold", "parameters": parameters}}
    assert document["parameters"]["cv"] == expected
    assert document["state"]["first_stage"]["$estimator"]["state"]["row_sketch"] is None


def test_only_scikit_learns_splitters_are_saved_or_built(path):
    class KFold(model_selection.KFold):
        pass

    with pytest.raises(TypeError, match="cv of StatisticsEncoder holds a KFold"):
        save(copy.copy(fitted_case("StatisticsEncoder")).set_params(cv=KFold()), path)
    model = {"$splitter": {"class": "train_test_split", "parameters": {}}}
    write({"model.json": json.dumps({"skctr_format": 2, "model": model})}, path)
    with pytest.raises(ValueError, match=r"damaged.*KeyError\('train_test_split"):
        load(path)


def test_what_load_could_not_open_is_not_written(path):
    class Subclass(FMClassifier):
        pass

    model = small("FMClassifier").fit(ROWS, CLICKS)
    with pytest.raises(NotFittedError):
        save(FMClassifier(), path)
    with pytest.raises(TypeError, match="got a Subclass"):
        save(Subclass(), path)
    with pytest.raises(TypeError, match="steps of Pipeline holds a FunctionTransformer"):
        save(make_pipeline(FunctionTransformer(), model), path)
    for scoring in make_scorer(accuracy_score), lambda *_: 0:
        with pytest.raises(TypeError, match=r"scoring of FMClassifier.*Set it to None"):
            save(model.set_params(scoring=scoring), path)
    with pytest.raises(ValueError, match="tol of FMClassifier must be"):
        save(model.set_params(scoring="roc_auc", tol=-1), path)
    assert not os.listdir(path.parent)


def test_a_pipeline_keeps_its_steps_but_not_its_cache(path):
    steps = FieldEncoder(), "passthrough", make_pipeline(small("LRClassifier"))
    pipeline = make_pipeline(*steps).fit(ROWS, CLICKS).set_params(memory=str(path.parent))
    save(pipeline, path)
    assert load(path).memory is None
    assert load(path).named_steps.keys() == pipeline.named_steps.keys()
    assert_array_equal(load(path).predict_proba(ROWS), pipeline.predict_proba(ROWS))


def test_training_waits_for_a_save(path, monkeypatch):
    model, write = small("FMClassifier").fit(ROWS, CLICKS), files.write_archive
    before = scores(model, ROWS)
    training = threading.Thread(target=model.partial_fit, args=(ROWS, 1 - CLICKS))

    def write_slowly(*arguments):
        training.start()
        training.join(0.3)
        write(*arguments)

    monkeypatch.setattr(files, "write_archive", write_slowly)
    save(model, path)
    training.join()
    assert_array_equal(scores(load(path), ROWS), before)
    assert np.abs(scores(model, ROWS) - before).max() > 1e-3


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
