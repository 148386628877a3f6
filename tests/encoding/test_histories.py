"""Sequences and matches."""

from collections import deque

import numpy as np
import onnxruntime
import pandas as pd
import plain_scorer
import pytest
from history_logs import with_histories
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from support import CLASSIFIERS, LIBRARIES, RANKERS, loss, over, quick, scores, small

import skctr
from skctr import FieldEncoder, FMClassifier, LRClassifier
from skctr.export import onnx_inputs, to_onnx
from skctr.inspection import column_summary, explain
from skctr.metrics import mean_reciprocal_rank

X, CLICKS = with_histories(1500, "match")
NEW, NEW_CLICKS = with_histories(200, "match", seed=1, first_item=31)  # half the ids are unseen
SEQUENCE = {"history": "sequence"}
MATCH = [("item", "history")]
SPELLINGS = {
    "tuples": tuple,
    "arrays": lambda items: np.array(items, int),
    "printed": str,
    **{mark: lambda items, mark=mark: mark.join(map(str, items)) for mark in "|,^ "},
    "zeros before": lambda items: [0] * (8 - len(items)) + items,
    "zeros after": lambda items: np.array(items + [0] * (8 - len(items))),
    "zeros as text": lambda items: "|".join(map(str, items + [0] * (8 - len(items)))),
    "floats through a CSV": lambda items: str(np.array(items + [np.nan] * (8 - len(items)))),
    "NaN after": lambda items: np.array(items + [np.nan] * (8 - len(items))),
}


def spelled(rows, spelling):
    return rows.assign(history=rows["history"].map(SPELLINGS[spelling]))


def entries(encoder, row, field):
    """Return a row's values in one field, by their labels."""
    matrix = encoder.transform(row)
    names = encoder.get_feature_names_out()[matrix.indices]
    pairs = zip(names, matrix.data, strict=True)
    return {name.partition("=")[2]: x for name, x in pairs if name.startswith(f"{field}=")}


def decay_of(encoder):
    return encoder.encoding_.layout.fields[2].decay


@over([*CLASSIFIERS, skctr.CTRBoostClassifier])
def test_every_model_sees_a_match_even_of_unseen_ids(kind):
    model = kind(random_state=0) if kind is skctr.CTRBoostClassifier else quick(kind)
    assert roc_auc_score(NEW_CLICKS, scores(model.fit(X, CLICKS), NEW)) > 0.99


def test_a_match_tells_whether_how_often_and_how_long_ago():
    encoder = FieldEncoder().fit(X, CLICKS)
    assert column_summary(encoder).loc["item in history", "kind"] == "match"
    for history, expected in (
        ([999, 5, 999, 6, 7], {"yes", "count 2", "3 from the end"}),
        ([5, 999], {"yes", "count 1", "1 from the end"}),
        ([5, 6, 7, 8, 9], {"no", "not among 4-5"}),
        (None, {"no", "not among 1"}),
    ):
        row = {"item": 999, "site": "a", "history": history}
        assert entries(encoder, row, "item in history").keys() == expected
    gaps = {"item": None, "site": "a", "history": [None, 5]}
    assert "no" in entries(encoder, gaps, "item in history")


@pytest.mark.parametrize("kinds", [None, SEQUENCE])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_features(spelling, kinds):
    rows = np.repeat(np.arange(500), 3)  # as in shown lists, each history recurs
    expected = FieldEncoder(kinds=kinds).fit(X.iloc[rows], CLICKS[rows])
    encoder = FieldEncoder(kinds=kinds).fit(spelled(X.iloc[rows], spelling), CLICKS[rows])
    assert encoder.kinds_ == expected.kinds_
    assert (encoder.transform(spelled(NEW, spelling)) != expected.transform(NEW)).nnz == 0


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_features(library):
    encoder = FieldEncoder(kinds=SEQUENCE).fit(X, CLICKS)
    assert (encoder.transform(LIBRARIES[library](NEW)) != encoder.transform(NEW)).nnz == 0


def joined(spell):
    return lambda items: "|".join(map(spell, items))


def as_floats(items):
    return str(np.array(items, float) ** 3)  # with exponents only where the sizes differ much


@pytest.mark.parametrize("matches", ["auto", [("item", "history")]])
@pytest.mark.parametrize(
    ("spell_id", "spell_items"),
    [
        ("{:05}".format, list),
        (int, joined("{:05}".format)),
        ("N{}".format, joined("n{}".format)),
        ("n{}".format, lambda items: list(map("N{}".format, items))),
        (lambda item: item**3, as_floats),
    ],
)
def test_two_spellings_of_an_id_match(spell_id, spell_items, matches, tmp_path):
    def respelled(rows):
        return rows.assign(
            item=rows["item"].map(spell_id), history=rows["history"].map(spell_items)
        )

    model = quick(LRClassifier, encoder=FieldEncoder(matches=matches)).fit(respelled(X), CLICKS)
    rows = respelled(NEW)
    found = scores(model, rows)
    assert roc_auc_score(NEW_CLICKS, found) > 0.99
    skctr.save(model, tmp_path / "model.skctr")
    loaded = skctr.load(tmp_path / "model.skctr")
    assert_allclose(
        [scores(loaded, row)[0] for row in rows[:9].to_dict("records")], found[:9], 1e-5
    )
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    (chances,) = session.run(["probabilities"], onnx_inputs(model, rows))
    assert_allclose(chances, model.predict_proba(rows), atol=1e-5)


def test_ids_that_differ_only_in_case_stay_apart():
    def spell(item):
        return f"{'aA'[item % 2]}{item // 2}"

    rows = X.assign(item=X["item"].map(spell), history=X["history"].map(joined(spell)))
    row = {"item": "a5", "site": "a", "history": "A5|a6"}
    assert "no" in entries(FieldEncoder().fit(rows, CLICKS), row, "item in history")


def test_a_stream_matches_two_spellings_that_its_first_chunk_did_not_show():
    rows = X.assign(item=X["item"].map("{:05}".format))
    model = small(LRClassifier).partial_fit(rows[:30].assign(history=[[]] * 30), CLICKS[:30])
    assert roc_auc_score(CLICKS, scores(model.partial_fit(rows, CLICKS), rows)) > 0.99
    with pytest.raises(ValueError, match="spell their ids differently"):
        to_onnx(model)


@pytest.mark.parametrize(
    ("pattern", "mark", "matches"),
    [
        *(("{}", mark, matches) for mark in ("/", "-", " > ") for matches in (MATCH, "auto")),
        ("sku-{}", "/", MATCH),
        ("The Film {}", " > ", MATCH),
        ("sku-{}", " ", MATCH),
        ("sku-{}", " ", "auto"),
        ("a/{}", "|", MATCH),
        ("a/{}", "|", "auto"),
    ],
)
def test_a_stated_history_is_split_at_any_mark(pattern, mark, matches):
    rows = X.assign(
        item=X["item"].map(pattern.format),
        history=X["history"].map(lambda items: mark.join(map(pattern.format, items))),
    )
    encoder = FieldEncoder(kinds=SEQUENCE, matches=matches).fit(rows, CLICKS)
    assert encoder.encoding_.layout.fields[2].separator == (mark.strip() or " ")


@pytest.mark.parametrize(
    ("history", "separator"),
    [(["a-b", "a-b-c", "b-c", "c-a-b", "c"], "|"), (["a b -1", "c -1 -1", "c a b", "", ""], " ")],
    ids=["single ids", "padding"],
)
def test_a_mark_within_the_items_splits_nothing(history, separator):
    items = history if separator == "|" else list("abcab")
    rows = pd.DataFrame({"item": items, "history": history})
    encoder = FieldEncoder(kinds=SEQUENCE, matches=MATCH).partial_fit(rows)
    assert encoder.encoding_.layout.fields[1].separator == separator


def test_a_stated_match_that_cannot_fire_is_refused():
    rows = X.assign(item=X["item"].map("sku-{}".format))
    encoder = FieldEncoder(matches=[("item", "history")])
    with pytest.raises(ValueError, match=r"'history'.*'item'.*share no value.*'sku-\d+'"):
        encoder.fit(rows, CLICKS)
    encoder.partial_fit(rows[:20], CLICKS[:20])  # so few rows could share none by chance


@pytest.mark.parametrize("spell", [list, joined(str), str], ids=["lists", "joined", "printed"])
@pytest.mark.parametrize("filler", [0, -1, np.nan])
def test_padding_that_training_lacked_is_dropped(filler, spell):
    encoder = FieldEncoder(kinds=SEQUENCE).fit(X.assign(history=X["history"].map(spell)), CLICKS)
    padded = NEW["history"].map(lambda items: spell(items + [filler] * (8 - len(items))))
    expected = encoder.transform(NEW.assign(history=NEW["history"].map(spell)))
    assert (encoder.transform(NEW.assign(history=padded)) != expected).nnz == 0


@pytest.mark.parametrize("spelling", ["|", ",", "printed", "zeros as text"])
def test_a_request_may_write_as_text_what_training_had_as_lists(spelling):
    encoder = FieldEncoder().fit(X, CLICKS)
    assert (encoder.transform(spelled(NEW, spelling)) != encoder.transform(NEW)).nnz == 0


def test_items_numbered_zero_and_minus_one_are_matched():
    encoder = FieldEncoder().fit(*with_histories(500, "match", first_item=-1))
    for item in 0, -1:
        row = {"item": item, "site": "a", "history": [5, item]}
        assert "yes" in entries(encoder, row, "item in history")


def test_an_item_numbered_zero_is_no_padding():
    windows = np.random.default_rng(0).integers(20, size=(300, 5))
    rows = pd.DataFrame({"history": list(windows)})
    encoder = FieldEncoder(kinds=SEQUENCE).fit(rows)
    assert entries(encoder, {"history": [0] * 5}, "history").keys() == {"0"}


@pytest.mark.parametrize("decay", [0.45, 0.8, 1.0])
def test_the_fit_learns_the_decay(decay):
    rows, clicks = with_histories(8000, "items", decay)
    stated = FieldEncoder(kinds=SEQUENCE, matches=None).fit(rows, clicks)
    assert decay_of(stated) == pytest.approx(decay, abs=0.11)
    inferred = FieldEncoder().fit(rows, clicks)
    assert inferred.kinds_["history"] == ("list" if decay == 1 else "sequence")
    assert FieldEncoder(kinds={"history": "list"}).fit(rows, clicks).kinds_["history"] == "list"


def test_newer_items_weigh_more_and_that_lowers_the_loss():
    train, test = (with_histories(4000, "items", 0.45, seed) for seed in (0, 1))
    model = LRClassifier(random_state=0).fit(*train)
    as_list = LRClassifier(encoder=FieldEncoder(kinds={"history": "list"}), random_state=0)
    assert loss(model, *test) < loss(as_list.fit(*train), *test) - 0.05
    values = entries(model.encoder_, {"item": 1, "site": "a", "history": [5, 6, 7]}, "history")
    weights = decay_of(model.encoder_) ** np.array([2, 1, 0])
    assert_allclose([values[item] for item in "567"], weights / np.linalg.norm(weights), 1e-6)


def test_a_history_that_is_newest_first_gets_a_warning():
    rows, clicks = with_histories(4000, "items", 0.45)
    with pytest.warns(UserWarning, match="'history'.*reverse its lists"):
        FieldEncoder().fit(rows.assign(history=rows["history"].str[::-1]), clicks)


def test_columns_that_only_look_alike_are_not_matched(log):
    assert "match" not in FieldEncoder().fit(*log).kinds_.values()
    rng = np.random.default_rng(0)
    rows = X.assign(user=rng.integers(1000, size=len(X)), position=rng.integers(10, size=len(X)))
    kinds = FieldEncoder().fit(rows, CLICKS).kinds_
    assert [name for name in kinds if kinds[name] == "match"] == ["item in history"]
    assert "match" not in FieldEncoder(matches=None).fit(X, CLICKS).kinds_.values()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"matches": ("item", "history")}, "a list of pairs"),
        ({"matches": [("item", "past")]}, "matches names 'past'"),
        ({"matches": [("history", "item")]}, "the ids first"),
        ({"matches": [("item", "item")]}, "with itself"),
        ({"matches": [("item", "site")], "kinds": {"site": "ids"}}, "needs a list in 'site'"),
    ],
)
def test_matches_that_cannot_be_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        FieldEncoder(**params).fit(X, CLICKS)


@pytest.mark.parametrize(
    ("kind", "matches"),
    [(FMClassifier, [("item", "history")]), *((kind, "auto") for kind in CLASSIFIERS[1:5:2])],
)
def test_a_stream_learns_a_match_that_its_first_chunk_did_not_show(kind, matches, tmp_path):
    model = small(kind, encoder=FieldEncoder(matches=matches))
    if "crosses" in model.get_params():
        model.set_params(crosses=None)
    model.partial_fit(X[:5].assign(history=None), CLICKS[:5], classes=[0, 1])
    skctr.save(model, tmp_path / "model.skctr")
    model = skctr.load(tmp_path / "model.skctr")
    for start in range(0, len(X), 300):
        model.partial_fit(X[start : start + 300], CLICKS[start : start + 300], classes=[0, 1])
    assert roc_auc_score(NEW_CLICKS, scores(model, NEW)) > 0.99
    assert_allclose(explain(model, NEW).score, scores(model, NEW), atol=1e-4)


@pytest.fixture(scope="module", params=["ids", "bins"])
def model(request):
    encoder = FieldEncoder(kinds=SEQUENCE | {"item": request.param}, crosses=[("site", "history")])
    return quick(FMClassifier, encoder=encoder).fit(spelled(X, "zeros before"), CLICKS)


def test_candidates_are_matched_with_the_context(model, monkeypatch):
    monkeypatch.setattr("skctr._encoding.row_encoder._BLOCK_CELLS", 1)
    monkeypatch.setattr("skctr._encoding.row_encoder._LEAST_ROWS", 64)
    for shared in ["history", "site"], ["item"], ["item", "history"]:
        context = NEW[shared].iloc[3].to_dict()
        rows = NEW.assign(**{name: [cell] * len(NEW) for name, cell in context.items()})
        found = model.score_candidates(context, NEW.drop(columns=shared))
        assert_allclose(found, scores(model, rows), atol=1e-5)


@pytest.mark.parametrize("container", [pd.Series, pd.Index, pd.array, deque])
def test_any_container_can_hold_the_history_of_a_request(model, container):
    row = {"item": 7, "site": "a", "history": [5, 7, 9]}
    other = row | {"history": container(row["history"])}
    assert_allclose(scores(model, other), scores(model, row))
    del other["item"]
    assert_allclose(model.score_candidates(other, {"item": [7]}), scores(model, row), atol=1e-5)


def test_a_match_is_explained_and_credited_to_its_columns(model):
    explanation = explain(model, NEW)
    assert explanation.by_field.abs().mean().idxmax() == "item in history"
    assert list(explanation.by_column) == list(X)
    assert_allclose(
        explanation.bias + explanation.by_column.sum(axis=1), scores(model, NEW), 0, 1e-4
    )
    item, site, history = model.feature_importances_
    assert min(item, history) > 5 * site


def test_files_and_graphs_score_alike(model, tmp_path):
    long = [*range(1, 40), 3, 0, 900]
    rows = pd.concat([NEW, NEW[:3].assign(item=[3, 0, None], history=[long] * 3)])
    expected = model.predict_proba(rows)
    skctr.save(model, tmp_path / "model.skctr")
    assert_array_equal(skctr.load(tmp_path / "model.skctr").predict_proba(rows), expected)
    stored = plain_scorer.read_file(tmp_path / "model.skctr")
    found = [plain_scorer.predict(stored, row) for row in rows.to_dict("records")]
    assert_allclose(found, expected, atol=1e-5)

    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    inputs = onnx_inputs(model, rows)
    with_zeros = [
        ["0"] * (len(long) - len(items)) + list(map(str, items)) for items in rows["history"]
    ]
    for histories in inputs["history"], np.array(with_zeros, object):
        (found,) = session.run(["probabilities"], inputs | {"history": histories})
        assert_allclose(found, expected, atol=1e-5)
    assert not len(session.run(["probabilities"], onnx_inputs(model, rows[:0]))[0])
    no_items = onnx_inputs(model, rows) | {"history": np.zeros((len(rows), 0), object)}
    (found,) = session.run(["probabilities"], no_items)
    assert_allclose(found, model.predict_proba(rows.assign(history=None)), atol=1e-5)


def shown_lists(n_lists, seed):
    """The click is on the one item of five that the user has had. Each item is rare."""
    rng = np.random.default_rng(seed)
    histories = rng.integers(1000, size=(n_lists, 3))
    items = rng.integers(1000, size=(n_lists, 5))
    items[:, 0] = histories[np.arange(n_lists), rng.integers(3, size=n_lists)]
    rows = pd.DataFrame({"history": np.repeat(histories, 5, 0).tolist(), "item": items.ravel()})
    return rows, np.tile([1, 0, 0, 0, 0], n_lists)


@over(RANKERS)
def test_a_ranker_learns_that_users_return_to_rare_items(kind, tmp_path):
    ranker = small(kind, query="history", max_iter=5).fit(*shown_lists(1200, 0))
    rows, clicks = shown_lists(300, 1)
    found = ranker.predict(rows)
    assert mean_reciprocal_rank(clicks, found, np.arange(len(rows)) // 5) > 0.75  # by chance, 0.46
    products = ranker.embed_queries(rows) * ranker.embed_documents(rows)
    assert_allclose(products.sum(axis=1), found, 1e-4, 1e-3)
    skctr.save(ranker, tmp_path / "ranker.skctr")
    assert_array_equal(skctr.load(tmp_path / "ranker.skctr").predict(rows), found)
    assert np.isfinite(ranker.partial_fit(rows, clicks).predict(rows)).all()


def test_a_ranker_tells_two_orders_of_the_same_items_apart():
    rng = np.random.default_rng(0)
    histories = np.array([rng.choice(30, 3, replace=False) for _ in range(3000)])
    rows = pd.DataFrame({"history": histories.tolist(), "item": (histories[:, -1] + 1) % 30})
    ranker = small(skctr.DSSMRanker, query="history", max_iter=5).fit(rows)
    pairs = pd.DataFrame({"history": [[3, 9, 20], [20, 9, 3]] * 2, "item": [21, 4, 4, 21]})
    found = ranker.predict(pairs)
    assert found[:2].min() > found[2:].max()


def test_a_ranker_shares_nothing_with_a_history_that_holds_the_answer():
    clicks = pd.DataFrame(
        np.random.default_rng(0).integers(40, size=(300, 2)), columns=["user", "item"]
    )
    whole_lists = clicks.groupby("user")["item"].agg(list).rename("history")
    with pytest.warns(UserWarning, match="'history' holds the row's own 'item'"):
        ranker = quick(skctr.DSSMRanker, query="history", document="item")
        ranker.fit(clicks.join(whole_lists, on="user"))
    assert not ranker.encoder_.encoding_.space.id_fields


@pytest.mark.parametrize("options", [{}, {"validation_split": "last"}])
def test_a_history_of_clicks_does_not_lower_the_predicted_rate(options):
    """Rows with one user and one history never hold two clicks, but they are no shown list."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.integers([500, 200], size=(10_000, 2)), columns=["user", "item"])
    log = log.astype(str).radd("k").assign(time=pd.date_range("2025", periods=10_000, freq="min"))
    clicks = rng.random(10_000) < 0.1
    rows = skctr.HistoryEncoder(only_clicks=True).fit_transform(log, clicks)
    model = small(LRClassifier, **options).fit(rows, clicks)
    assert model.validation_["tied_columns"] == []
    assert model.predict_proba(rows[-2000:])[:, 1].mean() == pytest.approx(0.1, rel=0.2)
