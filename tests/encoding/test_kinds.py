"""Each way of writing a column reads like its clean twin, and look-alikes stay ids."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss

from skctr import FieldEncoder, LRClassifier, LRRegressor
from skctr._encoding.encoding import Encoding

N = 3000
RNG = np.random.default_rng(0)
PRICES = (np.exp(RNG.normal(7, 2, N)) * RNG.choice([1, 1, 1, -1], N)).round(2)
TIMES = pd.Timestamp("2023-11-01") + pd.to_timedelta(RNG.integers(150 * 1440, size=N), "min")
TAGS = [RNG.integers(1, 200, RNG.integers(1, 6)).tolist() for _ in range(N)]
VECTORS = RNG.normal(size=(N, 5)).astype(np.float32)
CODES = RNG.integers(150, size=N)
WORDS = ["".join(RNG.choice(list("aeioubdklmnrst"), 6)) for _ in range(4000)]


def frame(cells):
    return pd.DataFrame({"c": cells})


def assert_twins(cells, clean, **params):
    """Both give the same matrix, also through a document, and one row at a time."""
    encoder, twin = (FieldEncoder(**own).fit(frame(c)) for c, own in ((cells, params), (clean, {})))
    expected = twin.transform(frame(clean)).toarray()
    encoder.encoding_ = Encoding.from_document(encoder.encoding_.to_document())
    assert encoder.kinds_ == twin.kinds_
    assert_allclose(encoder.transform(frame(cells)).toarray(), expected, atol=1e-5)
    for at, row in enumerate(frame(cells)[:5].to_dict("records")):
        assert_allclose(encoder.transform(row).toarray()[0], expected[at], atol=1e-5)


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell",
    [
        "{:.2f}".format,
        "{:,.2f}".format,
        " {:+.2f} ".format,
        "${:,.2f}".format,
        "{:.2f}%".format,
        "{:.2f} km/h".format,
        "{:.9e}".format,
        lambda x: f"-£{-x:,.2f}" if x < 0 else f"£{x:,.2f}",
        lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}",
        lambda x: f"{x:,.2f}".replace(",", "'"),
        lambda x: str(x).removesuffix(".0").replace(".", ","),
        european,
        lambda x: european(x).replace(".", "\u202f") + "\u00a0€",
    ],
)
def test_numbers_as_text(spell):
    assert_twins(list(map(spell, PRICES.tolist())), PRICES)


def test_whole_numbers_as_text_and_words_for_missing():
    assert_twins([f"{x:,.0f}" for x in PRICES], PRICES.round())
    assert_twins([f"{x:.0f}" for x in np.abs(PRICES)], np.abs(PRICES).round())
    cells = np.where(CODES < 8, RNG.choice(["?", "-", "n.a.", "none"], N), PRICES.astype(str))
    assert FieldEncoder().fit(frame(cells)).kinds_ == {"c": "bins"}


@pytest.mark.parametrize(
    "form",
    [
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y %H:%M",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d/%b/%Y:%H:%M:%S +0200",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y%m%d%H%M",
        "%Y-%m-%d %H:%M:%S EST",
        "%Y年%m月%d日 %H:%M",
        "%b %dth, %Y %H:%M",
    ],
)
def test_times_as_text(form):
    assert_twins(TIMES.strftime(form), TIMES)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_unix_times(unit):
    numbers = TIMES.as_unit(unit).astype("int64")
    assert_twins(numbers, TIMES)
    assert_twins(numbers.astype(str), TIMES)


def test_dates_in_other_forms():
    days, births = TIMES.normalize(), pd.Timestamp("1955") + pd.to_timedelta(CODES * 111, "D")
    assert_twins(days.strftime("%Y%m%d").astype(int), days)
    assert_twins(days.strftime("%d-%b-%y"), days)
    serials = (TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    assert_twins(serials, TIMES, kinds={"c": "date"})
    assert FieldEncoder().fit(pd.DataFrame({"date": serials})).kinds_ == {"date": "date"}
    assert_twins(births.strftime("%d.%m.%y"), births)
    assert_twins([f"{day.month}/{day.day}/{day.year}" for day in days], days)
    assert_twins(np.where(CODES < 70, days.strftime("%d/%m/%Y"), days.astype(str)), days)
    assert_twins(np.where(CODES < 3, "unknown", TIMES.astype(str)), TIMES.where(CODES >= 3))
    assert_twins(np.where(CODES < 30, "9999-12-31", days.astype(str)), days.where(CODES >= 30))
    assert_twins((TIMES - TIMES[0]).astype(str), TIMES - TIMES[0])
    clocks = (TIMES.strftime("%I:%M %p"), TIMES.time)
    text, clean = (FieldEncoder(numeric="bins").fit_transform(frame(cells)) for cells in clocks)
    assert_allclose(text.toarray(), clean.toarray())


def test_an_ambiguous_column_names_its_readings_and_kinds_settles_it():
    early = TIMES[TIMES.day <= 12]
    with pytest.raises(ValueError, match=r"'c'.*month or the day.*'date:%m/%d/%Y %H:%M'.*%d/%m"):
        FieldEncoder().fit(frame(early.strftime("%d/%m/%Y %H:%M")))
    assert_twins(early.strftime("%d/%m/%Y %H:%M"), early, kinds={"c": "date:%d/%m/%Y %H:%M"})
    counts = RNG.integers(9000, size=N)
    cells = [f"{count:,}".replace(",", ".") for count in counts]
    with pytest.raises(ValueError, match=r"'c'.*decimals or thousands.*'number:,'"):
        FieldEncoder().fit(frame(cells))
    assert_twins(cells, counts, kinds={"c": "number:,"})


def test_a_cycle_is_used_once_the_rows_cover_it():
    def cycles(encoder):
        return {name[2:].split()[0] for name in encoder.get_feature_names_out() if " " in name}

    ordered = TIMES.sort_values()
    encoder = FieldEncoder().partial_fit(frame(ordered[:60]))
    assert cycles(encoder) == {"hour"}
    assert cycles(encoder.partial_fit(frame(ordered[60:]))) == {"hour", "weekday", "day"}
    times = pd.to_datetime(["2024-02-29 13:05", "2022-01-01 00:00"] * 50)
    encoder = FieldEncoder().fit(frame(times))
    names = encoder.get_feature_names_out()[encoder.transform(frame(times[:1])).indices]
    assert {"c=month 2", "c=day 29", "c=weekday 3", "c=hour 13"} < set(names)


@pytest.mark.parametrize("separator", ["|", ",", ", ", "; ", " "])
@pytest.mark.parametrize("spell", [str, "t{}".format, lambda tag: WORDS[tag]])
def test_tags_as_text(separator, spell):
    lists = [list(map(spell, tags)) for tags in TAGS]
    assert_twins(list(map(separator.join, lists)), lists)


@pytest.mark.parametrize(
    "container",
    [
        list,
        tuple,
        np.array,
        lambda tags: dict.fromkeys(tags, 0.5),
        lambda tags: dict.fromkeys(tags, "on"),
    ],
)
def test_printed_containers(container):
    for cells in list(map(container, TAGS)), [container([f"a, {t}" for t in own]) for own in TAGS]:
        assert_twins(list(map(str, cells)), cells)


def test_vectors_in_any_container():
    gaps = [None if code < 5 else vector for code, vector in zip(CODES, VECTORS, strict=True)]
    lists = [None if vector is None else vector.tolist() for vector in gaps]
    encoder = FieldEncoder().fit(frame(gaps))
    expected = encoder.transform(frame(gaps)).toarray()
    assert encoder.kinds_ == {"c": "vector"}
    assert_array_equal(expected[:, 0], CODES < 5)
    assert (
        LinearRegression()
        .fit(expected[CODES >= 5], VECTORS[CODES >= 5])
        .score(expected[CODES >= 5], VECTORS[CODES >= 5])
        > 0.99999
    )
    for X in (
        pa.table({"c": pa.array(lists, pa.list_(pa.float32(), 5))}),
        pl.DataFrame({"c": lists}),
        pl.DataFrame({"c": pl.Series(lists, dtype=pl.Array(pl.Float32, 5))}),
    ):
        assert_array_equal(FieldEncoder().fit_transform(X).toarray(), expected)
    for spell in str, lambda vector: str(np.array(vector)), lambda v: ",".join(map(str, v)):
        assert_twins([own and spell(own) for own in lists], gaps)
    with pytest.raises(ValueError, match=r"'c'.*should have 5 numbers, and one has 4"):
        encoder.transform(frame(list(VECTORS[:, :4])))


def test_free_text_is_text_and_keeps_its_id():
    titles = [" ".join(RNG.choice(WORDS, 5)) + ", new" for _ in range(N // 3)] * 3
    encoder = FieldEncoder().fit(frame(titles))
    names = encoder.get_feature_names_out()[encoder.transform({"c": titles[0]}).indices]
    assert encoder.kinds_ == {"c": "text"}
    assert f"c={titles[0]}" in names


def test_two_towers_share_text_and_vectors_but_not_labels():
    X = pd.DataFrame(
        {
            "sex": np.where(CODES % 2, "M", "F"),
            "job": np.where(CODES % 3, "self-employed", "K-12 student"),
        }
    )
    X = X.assign(
        query=[WORDS[code] for code in CODES],
        title=[f"{WORDS[code]} {WORDS[code + 1]}" for code in CODES],
    )
    X = X.assign(left=list(VECTORS), right=list(VECTORS[::-1]))
    space = Encoding.plan(FieldEncoder().get_params(), X, share_text=True).space
    assert space.kinds == ["ids", "ids", "text", "text", "vector", "vector"]
    assert len(set(space.unknowns)) == 4


@pytest.mark.parametrize(
    "spell",
    [
        lambda code: f"{code // 30}.{code % 30}",
        lambda code: f"{code // 50 + 10}.{code % 10 + 1}.{code // 10 + 1}",
        lambda code: f"2023.{code % 12 + 1}.{code // 12 + 1}",
        lambda code: f"{WORDS[code].title()} Falls, {WORDS[code % 9][:2].upper()}",
        lambda code: f"{code + 1} {WORDS[code % 40]} St, {WORDS[code % 7]}",
        lambda code: f"{WORDS[code % 13]}|{WORDS[code // 13]}",
        lambda code: f"192.168.{100 + code // 2}.{100 + code}",
        lambda code: f"{code:05d}",
        lambda code: f"{code}e{code * 7919}",
        lambda code: f"v{code}",
        lambda code: f"{code % 28 + 1}-{code % 12 + 1}-{code + 1000}",
        lambda code: f"({WORDS[code]})",
        lambda code: 1_700_000_000 + code * 7919,
        lambda code: str(2**60 + code),
    ],
)
def test_ids_that_only_look_like_something_else(spell):
    cells = list(map(spell, CODES.tolist()))
    y = RNG.random(N) < expit(RNG.normal(0, 2, 150)[CODES])
    matrix = FieldEncoder().fit_transform(frame(cells), y)
    assert matrix.nnz == N
    assert len(np.unique(matrix.indices)) == len(set(cells))


def test_true_is_one_id_however_it_is_spelled():
    flags = CODES % 2 == 0
    assert_twins(flags.astype(str), flags)
    encoder = FieldEncoder().fit(frame(flags))
    for cells in np.char.upper(flags.astype(str)), flags.astype(int):
        assert (encoder.transform(frame(cells)) != encoder.transform(frame(flags))).nnz == 0


@pytest.mark.parametrize(
    ("cells", "later", "message"),
    [
        ([f"{code:05d}" for code in CODES], CODES, r"holds '\d+' where training had '00"),
        ([WORDS[code] for code in CODES], [WORDS[code].upper() for code in CODES], "training had"),
        (PRICES, [f"${price:,}" for price in PRICES], "not a number as they were written"),
    ],
)
def test_a_column_that_is_respelled_later_is_named(cells, later, message):
    encoder = FieldEncoder().fit(frame(cells))
    for call in encoder.transform, lambda X: encoder.transform(X[:1]):
        with pytest.warns(UserWarning, match=f"Column 'c' .*{message}"):
            call(frame(later))


def test_columns_that_carry_nothing_are_named_in_one_warning():
    X = pd.DataFrame({"request": WORDS[:N], "site": CODES, "session": [f"s{i}" for i in range(N)]})
    with pytest.warns(UserWarning, match="columns 'request', 'session', so") as caught:
        FieldEncoder().fit(X)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "kind", ["ids", "boolean", "bins", "both", "raw", "date", "list", "one-hot", "text", "vector"]
)
def test_a_stated_kind_is_obeyed_or_refused(kind):
    n_obeyed = 0
    for cells in PRICES, CODES % 2, TIMES, TAGS, list(VECTORS), [WORDS[code] for code in CODES]:
        try:
            read_as = FieldEncoder(kinds={"c": kind}).fit(frame(cells[:30])).kinds_["c"]
        except (TypeError, ValueError) as error:
            assert "column 'c'" in str(error)
        else:
            assert read_as in (kind, {"raw": "vector", "ids": "list"}.get(kind))
            n_obeyed += 1
    assert n_obeyed
    raw = FieldEncoder(kinds={"c": "raw"}).fit_transform(frame(list(VECTORS)))
    assert_array_equal(raw.toarray()[:, 1:], VECTORS)


def test_a_line_goes_on_past_its_range_and_a_wild_value_is_held():
    x, noise = np.arange(N, dtype=float), RNG.normal(size=N)
    line = LRRegressor(random_state=0).fit(frame(x), x / 100 + noise)
    assert_allclose(line.predict(frame([-600.0, 1500.0, 3600.0])), [-6, 15, 36], atol=0.7)
    clicks = LRClassifier(random_state=0).fit(frame(x), RNG.logistic(size=N) < x / 1500 - 2)
    last, beyond, wild = clicks.decision_function(frame([3000.0, 3500.0, 1e30]))
    assert last < beyond <= wild < last + 1


@pytest.mark.parametrize("first", ["zeros", "missing", "narrow"])
def test_a_stream_outgrows_its_first_chunk(first):
    x = RNG.random(24_000) * 100
    x[:3000] = {"zeros": 0, "missing": np.nan, "narrow": x[:3000] / 10}[first]
    y = RNG.random(len(x)) < expit(np.sin(np.nan_to_num(x) / 25) * 2)
    stream = LRClassifier(random_state=0)
    for start in range(0, len(x), 3000):
        stream.partial_fit(frame(x[start : start + 3000]), y[start : start + 3000])
    refit = LRClassifier(random_state=0).fit(frame(x), y)
    ours, best = (log_loss(y[3000:], m.predict_proba(frame(x[3000:]))) for m in (stream, refit))
    assert ours < best + 0.015


def test_a_column_that_is_empty_at_first_becomes_what_follows():
    for cells, kind in (TIMES, "date"), (TAGS, "list"), (list(VECTORS), "vector"):
        encoder = FieldEncoder().partial_fit(frame([None] * 5)).partial_fit(frame(cells))
        assert encoder.kinds_ == {"c": kind}
        assert encoder.transform(frame(cells))[:, 0].nnz < N / 100


@pytest.mark.parametrize("mark", ["^", "/", "_", "::", "\n", "\x01", "、"])
def test_tags_with_marks_that_ids_have_too(mark):
    assert_twins([mark.join(map(str, tags)) for tags in TAGS], TAGS)


def test_ids_with_a_varying_number_of_parts_stay_ids():
    cells = [f"shop_{'eu_' * (at % 2)}{at}" for at in range(N // 2)] + ["shop_1"] * (N // 2)
    assert FieldEncoder().fit(frame(cells)).kinds_ == {"c": "ids"}


def test_lists_printed_with_numpy_types():
    assert_twins([str(list(np.array(tags))) for tags in TAGS], TAGS)
    assert_twins([str(list(vector)) for vector in VECTORS], list(VECTORS))
    assert_twins(list(map(repr, VECTORS)), list(VECTORS))


@pytest.mark.parametrize("matrix", [VECTORS > 0, (VECTORS > 0) * 1, (VECTORS * 20).astype(int)])
def test_flags_and_signed_bytes_are_vectors(matrix):
    y = matrix @ np.arange(-2.0, 3)
    assert LRRegressor().fit(frame(list(matrix)), y).score(frame(list(matrix)), y) > 0.99


def test_a_word_in_place_of_a_vector_is_missing():
    clean = [vector.tolist() if at % 50 else None for at, vector in enumerate(VECTORS)]
    assert_twins([str(vector or "unknown") for vector in clean], clean)


def test_wild_vectors_do_not_set_the_scale():
    wild, y = np.where(np.arange(N)[:, None] % 150, VECTORS, 1e6), VECTORS[:, 0]
    assert LRRegressor().fit(frame(list(wild)), y).score(frame(list(VECTORS)), y) > 0.8


@pytest.mark.parametrize(
    "form",
    [
        "%a %b %d %H:%M:%S +0000 %Y",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Time)",
        "%Y-%m-%dT%H:%M:%S+01:00[Europe/Paris]",
        "%Y-%m-%d %H:%M:%S +0000 UTC",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d_%H-%M-%S",
        "%Y:%m:%d %H:%M:%S",
        "%d%b%Y:%H:%M:%S",
        "%d-%b-%y %I.%M.%S %p",
        "%d-%b-%y %I.%M.%S.%f %p",
    ],
)
def test_times_as_other_programs_print_them(form):
    assert_twins(TIMES.strftime(form), TIMES)


def test_amounts_padded_with_zeros():
    assert_twins([f"{price:012.2f}" for price in PRICES], PRICES)


def test_a_code_for_unknown_does_not_flatten_the_line():
    clean = VECTORS[:, 0].astype(float)
    coded = np.where(np.arange(N) % 50, clean, 9999)
    for seed in range(15):  # in none of which may the code's rows all be held out
        model = LRRegressor(random_state=seed).fit(frame(coded), clean)
        assert model.score(frame(clean), clean) > 0.98


def test_a_list_with_another_separator_warns():
    encoder = FieldEncoder().fit(frame(TAGS))
    with pytest.warns(UserWarning, match="not a list as they were written"):
        encoder.transform(frame(["|".join(map(str, tags)) for tags in TAGS]))


def test_tags_with_weights_after_a_colon():
    clean = [{f"t{tag}": (at % 97 + tag) / 128 for tag in tags} for at, tags in enumerate(TAGS)]
    assert_twins([";".join(f"{tag}:{own[tag]}" for tag in own) for own in clean], clean)
