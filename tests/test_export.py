import json
from datetime import datetime, timedelta

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from every_kind import CROSSES, KINDS, every_kind
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import skctr
from skctr import FFMClassifier, FieldEncoder, FMClassifier, FMRegressor, LRClassifier
from skctr.export import onnx_inputs, to_onnx

pytestmark = pytest.mark.filterwarnings("ignore:Column .* where training had")

MODELS = [name for name in skctr.__all__ if name.endswith(("Classifier", "Regressor"))]
X, CLICKS = every_kind(600, seed=0)
NEW, _ = every_kind(300, seed=1, n_ids=20)


def quick(kind, crosses=None, **params):
    wanted = {
        "max_iter": 2,
        "random_state": 0,
        "hidden_layer_sizes": (9, 5),
        "n_factors": 3,
        "alpha": 1e-4,
        "encoder": FieldEncoder(kinds=KINDS, crosses=crosses),
    }
    model = kind()
    return model.set_params(**{k: v for k, v in wanted.items() if k in model.get_params()} | params)


def session_of(model, **options):
    proto, settings = to_onnx(model, **options), onnxruntime.SessionOptions()
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} <= {"", "ai.onnx.ml"}
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
    session.inputs = proto.graph.input  # with their descriptions
    return session


def as_id(cell):
    return "" if pd.isna(cell) else str(cell)


def as_number(cell, description):
    if not isinstance(cell, str):
        return np.nan if pd.isna(cell) else float(cell)
    codes = json.loads(description.partition("codes: ")[2] or "{}")
    return codes[cell] if cell in codes else float(cell.strip("$").replace(",", ""))


def as_seconds(time):
    return np.nan if pd.isna(time) else (time - datetime(1970, 1, 1)) / timedelta(seconds=1)


def as_items(cell):
    items = filter(None, cell.split("|")) if isinstance(cell, str) else cell
    return [as_id(item) or "<missing>" for item in items]


def filled_up(lists, padding, dtype):
    width = max(map(len, lists), default=0)
    padded = [[*items, *[padding] * (width - len(items))] for items in lists]
    return np.array(padded, dtype).reshape(len(lists), width)


def inputs_by_the_manual(model, session, rows):
    """Build a graph's inputs as docs/onnx.md says, with none of skctr's readers."""
    encoder = getattr(model, "encoder_", None) or model.first_stage_.encoder_
    if isinstance(rows, np.ndarray):
        rows = pd.DataFrame(rows).add_prefix("x")
    feed = {}
    for port in session.inputs:
        name, kind = port.name, encoder.kinds_.get(port.name)
        cells = rows[name.removesuffix(":weights")].tolist()
        if name.endswith(":weights"):
            feed[name] = filled_up([cell.values() for cell in cells], np.nan, float)
        elif kind == "list":
            feed[name] = filled_up(list(map(as_items, cells)), "", object)
        elif kind == "ids":
            feed[name] = np.array(list(map(as_id, cells)), object)
        elif kind == "boolean":
            feed[name] = np.array([as_id(cell).lower() for cell in cells], object)
        elif kind == "date":
            feed[name] = np.array(list(map(as_seconds, cells)), float)
        elif kind == "vector":
            gap = np.full(port.type.tensor_type.shape.dim[1].dim_value, np.nan)
            vectors = [gap if cell is None else cell for cell in cells]
            feed[name] = np.reshape(vectors, (len(cells), len(gap)))
        else:
            feed[name] = np.array([as_number(cell, port.doc_string) for cell in cells], float)
    return feed


def assert_agrees(model, *frames):
    session = session_of(model)
    methods = {"probabilities": "predict_proba", "predictions": "predict"}
    methods |= {"query_embeddings": "embed_queries", "document_embeddings": "embed_documents"}
    names = [output.name for output in session.get_outputs()]
    assert names
    for rows in frames:
        expected = [getattr(model, methods.get(name, name))(rows) for name in names]
        for feed in inputs_by_the_manual(model, session, rows), onnx_inputs(model, rows):
            for got, wanted in zip(session.run(None, feed), expected, strict=True):
                assert got.shape == wanted.shape
                assert_allclose(got, wanted, atol=1e-4, rtol=0)
    no_rows = {name: cells[:0] for name, cells in feed.items()}
    for got, wanted in zip(session.run(None, no_rows), expected, strict=True):
        assert got.shape == wanted[:0].shape
    return names


def test_the_frame_has_every_kind_that_can_be_exported():
    kinds = set(FieldEncoder(kinds=KINDS).fit(X, CLICKS).kinds_.values())
    of_ids = {"ids", "boolean", "list", "match", "one-hot"}  # test_histories.py exports a sequence
    assert kinds == of_ids | {"bins", "both", "raw", "date", "vector"}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_agrees_on_every_kind_of_column(name):
    model = quick(getattr(skctr, name), CROSSES if "Classifier" in name else None).fit(X, CLICKS)
    names = assert_agrees(model, X, NEW, NEW[:1])
    assert ("probabilities" if "Classifier" in name else "predictions") in names


@pytest.mark.parametrize(
    ("kind", "params", "y"),
    [
        (FMClassifier, {"class_weight": "balanced", "alpha": "auto"}, X["red"] + 2 * CLICKS),
        (FMClassifier, {"negative_rate": 0.1, "offset": "prior", "alpha": "auto"}, CLICKS),
        (LRClassifier, {"loss": "hinge"}, np.array(["no", "yes"])[CLICKS]),
        (FMRegressor, {"offset": "prior"}, 1e9 + 10 * CLICKS),
        (FMRegressor, {"loss": "poisson", "offset": "prior"}, 3 * CLICKS),
        (FMRegressor, {"loss": "log_loss"}, 0.1 + CLICKS / 2),
        (
            skctr.WideDeepClassifier,
            {"activation": "tanh", "batch_norm": True, "deep_columns": ["price", "user"]},
            CLICKS,
        ),
    ],
)
def test_losses_classes_and_offsets(kind, params, y):
    frames = [own.assign(prior=np.cos(np.arange(len(own)))) for own in (X, NEW)]
    assert_agrees(quick(kind, **params).fit(frames[0], y), frames[1])


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("FMRanker", {}),
        ("FFMRanker", {}),
        ("DSSMRanker", {"hidden_layer_sizes": ()}),
        ("DSSMRanker", {}),
        ("DSSMRanker", {"residual": False, "shared": False}),
    ],
)
def test_a_rankers_two_embeddings_and_scores(name, params):
    frames = [own.assign(taste=own["picture"][::-1].tolist()) for own in (X, NEW)]
    query, encoder = (
        ["user", "tags", "time", "taste"],
        FieldEncoder(kinds=KINDS | {"taste": "vector"}),
    )
    model = quick(getattr(skctr, name), query=query, encoder=encoder, **params).fit(
        frames[0], CLICKS
    )
    assert len(assert_agrees(model, frames[1])) == 3
    for side, embed, rows in (
        ("query", model.embed_queries, frames[1][query]),
        ("document", model.embed_documents, frames[1].drop(columns=query)),
    ):
        (vectors,) = session_of(model, side=side).run(None, onnx_inputs(model, rows, side=side))
        assert_allclose(vectors, embed(rows), atol=1e-4)


def test_a_ranker_without_query_columns():
    model = quick(skctr.FFMRanker).fit(X, CLICKS, qid=np.arange(len(X)) // 10)
    assert assert_agrees(model, NEW) == ["document_embeddings", "predictions"]


def test_a_young_stream_and_a_file_for_serving(tmp_path):
    model = quick(FFMClassifier, CROSSES).partial_fit(X[:30], CLICKS[:30])
    assert_agrees(model, NEW.assign(mixed=7))
    skctr.save(model.partial_fit(X[30:], CLICKS[30:]), tmp_path / "model", training_state=False)
    assert_agrees(skctr.load(tmp_path / "model"), NEW)


def test_an_array_has_inputs_named_by_position():
    matrix = np.random.default_rng(0).normal(size=(200, 3))
    model = FMRegressor(max_iter=2, offset=1).fit(matrix, matrix.sum(axis=1))
    assert sorted(onnx_inputs(model, matrix)) == ["x0", "x1", "x2"]
    assert_agrees(model, matrix)


def test_the_calendar_over_centuries():
    times = pd.DataFrame({"time": pd.date_range("1890-01-01", "2110-01-01", freq="499h")})
    parts = times["time"].dt
    y = parts.month + parts.day / 3 + parts.day_of_week + parts.hour / 2
    assert_agrees(skctr.LRRegressor(max_iter=2).fit(times, y), times)


def test_times_that_stand_for_none_are_missing():
    times = pd.Series(pd.date_range("2023-01-01", periods=500, freq="37h", unit="s"))
    y = times.dt.year + times.dt.hour / 10
    ends = [datetime(9999, 12, 31), datetime(1, 1, 1), None, datetime(2023, 5, 1, 7, 0, 0, 900)]
    model = skctr.LRRegressor(max_iter=2).fit(times.to_frame("at"), y)
    assert_agrees(model, pd.DataFrame({"at": pd.Series(ends, dtype=object)}))
    for per_second in 1, 1000:
        model.fit((times.astype("int64") * per_second).to_frame("at"), y)
        numbers = np.array([0, -1, np.nan, 1.7e9 * per_second])
        (got,) = session_of(model).run(None, {"at": numbers / per_second})
        assert_allclose(got, model.predict(pd.DataFrame({"at": numbers})), atol=1e-4)
        assert got[0] == got[1] == got[2] != got[3]


def test_a_graph_names_the_zone_of_its_times():
    times = pd.date_range("2023-01-01", periods=500, freq="37h", tz="Asia/Tokyo")
    model = skctr.LRRegressor(max_iter=2).fit(pd.DataFrame({"at": times}), times.hour)
    assert "Asia/Tokyo" in session_of(model).inputs[0].doc_string
    feed = onnx_inputs(model, pd.DataFrame({"at": times.tz_convert("UTC")}))
    assert feed["at"].tolist() == list(map(as_seconds, times.tz_localize(None)))


@pytest.mark.parametrize("name", ["FMClassifier", "CTRBoostClassifier"])
def test_prices_infinities_and_places(name):
    rng = np.random.default_rng(0)
    prices = rng.choice([0.99, 1.19 * 3, 1 / 3, 12.5, 20, np.inf, -np.inf, np.nan], 600)
    places = list(rng.normal([52.5, 13.4], 0.1, (600, 2)))
    places[:3] = None, np.array([np.nan, 13.4]), np.array([np.inf, 13.4])
    rows = pd.DataFrame({"both": prices, "bins": prices, "ids": prices, "place": places})
    encoder = FieldEncoder(
        kinds={kind: kind for kind in ("both", "bins", "ids")}, crosses=[("both", "place")]
    )
    y = (prices > 2) ^ (rng.random(600) < 0.1)
    model = quick(getattr(skctr, name), encoder=encoder).fit(rows, y)
    assert_agrees(model, rows, rows.astype({"both": np.float32, "ids": np.float32}))


def test_inputs_written_by_hand_as_the_manual_says():
    columns = ["user", "mixed", "mobile", "price", "time", "tags", "history"]
    kinds = {"mixed": "ids"}
    model = quick(FMClassifier, encoder=FieldEncoder(kinds=kinds)).fit(X[columns], CLICKS)
    rows = [
        ["ü3", 7, True, 1.5, pd.Timestamp("2024-02-29 13:30"), ["t1", "t1", "new"], {3: 2.5}],
        [None, 7, False, None, None, [], {4: 1.0, 5: 8.0}],
    ]
    feed = {
        "user": ["ü3", ""],
        "mixed": ["7", "7.0"],
        "mobile": ["true", "0"],
        "price": [1.5, np.nan],
        "time": [1709213400, np.nan],
        "tags": [["t1", "t1", "new"], ["", "", ""]],
        "history": [["3", ""], ["4", "5"]],
        "history:weights": [[2.5, 0], [1, 8]],
    }
    session, expected = (
        session_of(model),
        model.decision_function(pd.DataFrame(rows, None, columns)),
    )
    feed = {name: np.array(cells) for name, cells in feed.items()}
    assert_allclose(session.run(["decision_function"], feed)[0], expected, atol=1e-4)
    last = {name: cells[1:] for name, cells in feed.items()} | {"tags": np.zeros((1, 0), object)}
    assert_allclose(session.run(["decision_function"], last)[0], expected[1:], atol=1e-4)


@pytest.mark.parametrize(
    ("cells", "encoder", "message"),
    [
        (["red sofa", "blue chair"], FieldEncoder(kinds={"odd": "text"}), "read as text"),
        (["a", "b"], FieldEncoder(n_buckets=5), "n_buckets"),
        ([b"\xff", b"\xfe"], None, "only by their hashes"),
        (["a" * 5000, "b"], FieldEncoder(kinds={"odd": "ids"}), "only by their hashes"),
    ],
)
def test_a_column_that_cannot_be_exact_is_refused_by_name(cells, encoder, message):
    model = LRClassifier(max_iter=1, encoder=encoder)
    model.fit(pd.DataFrame({"odd": cells * 5}), [0, 1] * 5)
    with pytest.raises(ValueError, match=f"Column 'odd' cannot be exported.*{message}"):
        to_onnx(model)


def test_other_refusals():
    model, y = LRClassifier(max_iter=1), [0, 1] * 5
    with pytest.raises(NotFittedError):
        to_onnx(model)
    with pytest.raises(TypeError, match="got a Pipeline"):
        to_onnx(make_pipeline(model))
    with pytest.raises(ValueError, match="raw columns"):
        to_onnx(model.fit(sparse.eye(10, format="csr"), y))
    with pytest.raises(ValueError, match="may not be named 'probabilities'"):
        to_onnx(model.fit(pd.DataFrame({"probabilities": y}), y))
    model.fit(pd.DataFrame({"ad": ["a", "b"] * 5, "tags": [["a"], ["a", "b"]] * 5}), y)
    with pytest.raises(TypeError, match="'ad' holds lists"):
        onnx_inputs(model, {"ad": ["a", "b"], "tags": ["a"]})
    with pytest.raises(TypeError, match="'tags' has weights"):
        onnx_inputs(model, {"ad": "a", "tags": {"a": 2.0}})
    with pytest.raises(ValueError, match="for a ranker"):
        to_onnx(model, side="query")
