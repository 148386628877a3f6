"""What each inference reads, what it refuses to guess, and what it must leave alone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plain_scorer import predict, read_file
from scipy.special import expit
from sklearn.metrics import log_loss

import skctr
from skctr import FieldEncoder, LRClassifier
from skctr._encoding.encoding import Encoding
from skctr._input.table import read

pytestmark = pytest.mark.filterwarnings("ignore:Almost no value recurs")

N = 2000
RNG = np.random.default_rng(0)
CODES = RNG.integers(150, size=N)
NOISE = RNG.integers(2, size=N)
SIZES = np.exp(RNG.uniform(3, 22, N))
SECONDS = RNG.integers(30, 7000, N)


def frame(cells):
    return pd.DataFrame({"c": cells})


def kind_of(cells, y=NOISE, name="c"):
    return FieldEncoder().fit(pd.DataFrame({name: cells}), y).kinds_[name]


def numbers_of(cells, kind=None):
    """Return the numbers that a column is read as, by an encoder that has been stored."""
    encoding = FieldEncoder(kinds=kind and {"c": kind}).fit(frame(cells)).encoding_
    (field,) = Encoding.from_document(encoding.to_document()).layout.fields
    return field.numbers(field.read(read(frame(cells))))


@pytest.mark.parametrize("name", ["candidate_id", "lifetime_value", "response_time", "date_id"])
def test_a_part_of_a_name_is_no_evidence(name):
    for cells in 40_000 + 61 * CODES, 1_700_000_000 + 7919 * CODES:
        assert kind_of(cells, name=name) == kind_of(cells) != "date"
        assert kind_of(cells, name="Date") == "date"


def test_unix_times_that_recur_are_known_by_their_rhythm():
    hours = RNG.normal(14, 3, 1000) % 24
    times = (1_700_006_400 + 86_400 * RNG.integers(30, size=1000) + 3600 * hours).astype(int)
    assert kind_of(np.tile(times, 2)) == "date"
    assert kind_of(np.tile(RNG.integers(times.min(), times.max(), 1000), 2)) != "date"


def abbreviate(number):
    power = int(np.log10(number) // 3)
    return f"{number / 1000**power:.1f}{' KMB'[power]}".strip()


@pytest.mark.parametrize("form", ["{}", "${}", "{} views"])
def test_thousands_millions_and_billions(form):
    cells = [form.format(abbreviate(size)) for size in SIZES]
    assert_allclose(numbers_of(cells), SIZES, rtol=0.05)


@pytest.mark.parametrize("unit", ["M", " kg", "B", " km", " KB", "%"])
def test_a_unit_that_all_numbers_have_multiplies_none(unit):
    cells = [f"{code}{unit}" if code else "0" for code in SECONDS * (CODES > 9)]
    assert_allclose(numbers_of(cells, "bins"), SECONDS * (CODES > 9))


def test_a_unit_that_only_some_numbers_have_is_not_guessed_at():
    cells = [f"{code}M" if code % 3 else str(code) for code in SECONDS]
    for kind in None, "bins":
        with pytest.raises(ValueError, match=r"'c'.*different units.*'number:\.'.*'number:K'"):
            numbers_of(cells, kind)
    assert_allclose(numbers_of(cells, "bins:."), SECONDS)
    assert_allclose(numbers_of(cells, "bins:K"), np.where(SECONDS % 3, 1e6, 1) * SECONDS)
    capped = np.where(SECONDS < 5000, SECONDS.astype(str), "5000+")
    assert_allclose(numbers_of(capped), np.minimum(SECONDS, 5000))


def test_minutes_and_seconds_beside_hours():
    cells = [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}".removeprefix("0:") for s in SECONDS]
    assert_allclose(numbers_of(cells), SECONDS)
    assert_allclose(numbers_of([f"{s // 60}:{s % 60:02}" for s in SECONDS], "bins"), SECONDS)


def test_times_of_day_are_left_alone_or_asked_about():
    minutes = SECONDS % 1440
    cells = np.array([f"{minute // 60}:{minute % 60:02}" for minute in minutes])
    assert_allclose(numbers_of(cells, "bins"), minutes / 60)
    assert_allclose(numbers_of(cells, "bins:m:s"), minutes)
    mixed = np.where(NOISE, cells, np.char.add(cells, ":00"))
    with pytest.raises(ValueError, match=r"'c'.*'number:m:s'.*'number:h:m'"):
        numbers_of(mixed)
    assert_allclose(numbers_of(mixed, "bins:h:m"), minutes / 60)


@pytest.mark.parametrize("spell", [list, str, lambda row: ",".join(map(str, row))])
def test_lists_of_counts_are_asked_about(spell):
    counts = RNG.poisson([0.5, 3, 3, 20, 1], (N, 5))
    cells = list(map(spell, counts.tolist()))
    with pytest.raises(ValueError, match=r"'c'.*counts or ids.*'vector'.*'list'"):
        kind_of(cells)
    assert_allclose(numbers_of(cells, "vector"), counts)


def test_lists_of_ids_are_left_alone():
    popular = RNG.permutation(500)[RNG.zipf(1.3, (N, 4)) % 500]
    padded = np.where(RNG.random((N, 4)) < 0.5, 0, RNG.integers(1, 20, (N, 4)))
    for ids in RNG.integers(12, size=(N, 4)), RNG.integers(200, size=(N, 4)), popular, padded:
        assert kind_of(ids.tolist()) == "list"


def mostly_single(items, mark, share):
    others = np.random.default_rng(0).permutation(items)
    return [f"{a}{mark}{b}" for a, b in zip(items[: int(share * N)], others, strict=False)] + list(
        items[int(share * N) :]
    )


@pytest.mark.parametrize("mark", "|;^,")
@pytest.mark.parametrize("form", ["N{}", "{}"])
def test_lists_of_codes_may_mostly_hold_one_item(form, mark):
    items = [form.format(code) for code in np.random.default_rng(0).integers(10**6, size=N)]
    if (form, mark) != ("{}", ","):  # which are numbers with a decimal comma
        assert kind_of(mostly_single(items, mark, 0.06)) == "list"
        assert kind_of(mostly_single(items, mark, 0.005)) != "list"


def test_joined_words_are_lists_only_if_they_also_stand_alone():
    words = [chr(97 + code % 26) + chr(97 + code // 26) + "ville" for code in CODES]
    assert kind_of(mostly_single(words, "|", 0.008)) == "list"
    assert kind_of([f"new {word}" if word[0] in "ab" else word for word in words]) == "ids"


def test_a_place_can_matter_in_any_shape():
    offsets = RNG.normal(size=(3 * N, 2))
    chances = expit(2 - (offsets**2).sum(axis=1))
    y = RNG.random(3 * N) < chances
    X = frame([f"{lat:.5f},{lon:.5f}" for lat, lon in (40.7, -74) + offsets / 20])
    model = LRClassifier(random_state=0).fit(X[N:], y[N:])
    assert log_loss(y[:N], model.predict_proba(X[:N])) < log_loss(y[:N], chances[:N]) + 0.04


def test_other_vectors_get_no_squares():
    pairs, triples = (frame(list(RNG.normal(size=(N, width)))) for width in (2, 3))
    assert FieldEncoder().fit_transform(triples).shape == (N, 4)
    assert FieldEncoder(kinds={"c": "raw"}).fit_transform(pairs).shape == (N, 3)


def test_the_format_describes_squares_zones_prices_and_infinity(tmp_path):
    times = pd.date_range("2024", periods=N, freq="97min", tz="Europe/Berlin")
    prices = np.where(CODES < 9, np.inf, CODES + 0.99)
    X = pd.DataFrame({"place": list(RNG.normal(size=(N, 2))), "at": times, "price": prices})
    model = LRClassifier(max_iter=2, encoder=FieldEncoder(kinds={"price": "both"})).fit(X, NOISE)
    skctr.save(model, tmp_path / "model")
    stored, rows = read_file(tmp_path / "model"), X.assign(at=times.tz_convert("UTC"))[::40]
    expected = [predict(stored, row) for row in rows.to_dict("records")]
    assert_allclose(model.predict_proba(rows), expected, atol=1e-5)


def test_flags_are_one_field_only_if_chance_cannot_explain_it():
    def n_fields(columns):
        return len(FieldEncoder().fit(pd.DataFrame(columns)).kinds_)

    assert n_fields(CODES[:, None] == [0, 7, 8]) == 3
    assert n_fields(CODES[:, None] % 5 == [1, 2, 3]) == 1  # without its first column
    assert n_fields(np.minimum(CODES, 2)[:, None] == [0, 1, 2]) == 1  # rare, but one is always on
    assert n_fields(np.eye(3, dtype=int)) == 1


WEEKLY = {
    "rare events": (lambda rng: rng.poisson(0.3, N), False),
    "visits": (lambda rng: rng.poisson(2, N), False),
    "basket sizes": (lambda rng: rng.geometric(0.5, N), False),
    "mostly zeros": (lambda rng: rng.poisson(3, N) * (rng.random(N) < 0.1), False),
    "a flag with strays": (lambda rng: rng.choice(3, N, p=[0.5, 0.499, 0.001]), True),
    "a rare code": (lambda rng: rng.choice([1, 4, 7, 99], N, p=[0.2, 0.5, 0.2975, 0.0025]), True),
    "months": (lambda rng: rng.integers(1, 13, N), True),
    "hours": (lambda rng: rng.integers(24, size=N), True),
}


@pytest.mark.parametrize("name", WEEKLY)
def test_a_column_stays_ids_or_a_quantity_from_week_to_week(name):
    draw, is_ids = WEEKLY[name]
    for rng in map(np.random.default_rng, range(20)):
        cells = draw(rng)
        y = rng.random(N) < expit(np.sin(3 * cells))
        assert (kind_of(cells, y) == "ids") == is_ids
