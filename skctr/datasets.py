"""Generated click logs, for trying the models and for benchmarks."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.utils import check_random_state

from ._input.arrays import objects

__all__ = ["PLANTED_INTERACTIONS", "make_click_log"]

#: The pairs of columns that interact in the default log.
PLANTED_INTERACTIONS = (("site", "ad"), ("platform", "advertiser"), ("advertiser", "interests"))

_TOPICS = "books cars fashion finance food games health music pets sport tech travel".split()  # noqa: SIM905


def _long_tail(rng: np.random.Generator, n_levels: int, n_samples: int) -> np.ndarray:
    """Draw ranks whose frequency falls as one over the rank."""
    return ((n_levels + 1.0) ** rng.random(n_samples)).astype(np.int32) - 1


def _strings(pattern: str, levels: Any, codes: np.ndarray) -> pd.Series:
    return pd.Series([pattern.format(level) for level in levels]).take(codes).reset_index(drop=True)


def _affinity(
    world: np.random.Generator, left: np.ndarray, right: np.ndarray, sizes: tuple[int, int]
) -> np.ndarray:
    """Return an interaction of rank 2 with unit variance."""
    first, second = (world.normal(size=(2, size)) for size in sizes)
    return (first[0, left] * second[0, right] + first[1, left] * second[1, right]) / 2**0.5


def _ad_log(
    world: np.random.Generator, rng: np.random.Generator, n: int
) -> tuple[dict, np.ndarray]:
    user, site, ad = (_long_tail(rng, size, n) for size in (50_000, 200, 1000))
    advertiser = world.integers(25, size=1000)[ad]
    platform = rng.choice(4, n, p=[0.45, 0.3, 0.15, 0.1])
    position = rng.integers(1, 6, n)
    age = np.rint(18 + world.gamma(3, 6, 50_000))[user]
    price = np.round(rng.lognormal(3, 0.8, n), 2)
    seconds = np.sort(rng.integers(28 * 86400, size=n))
    likes = world.random((50_000, len(_TOPICS))) < 0.18
    lists = objects(
        [[topic for topic, on in zip(_TOPICS, row, strict=True) if on] for row in likes.tolist()]
    )
    tastes = (
        likes
        @ world.normal(size=(len(_TOPICS), 2))
        / np.sqrt(np.maximum(likes.sum(axis=1, keepdims=True), 1))
    )
    appeals = world.normal(size=(25, 2))
    by_platform = world.normal(size=(4, 25))

    scores = world.normal(0, 0.4, 50_000)[user] + world.normal(0, 0.4, 200)[site]
    scores += world.normal(0, 0.4, 1000)[ad] - 0.2 * position - 0.3 * np.log(price)
    scores += 0.4 * np.cos((age - 30) / 10) + 0.3 * np.sin(seconds / 86400 * 2 * np.pi)
    scores += 0.7 * _affinity(world, site, ad, (200, 1000))
    scores += 0.7 * (by_platform - by_platform.mean(axis=0))[platform, advertiser]
    scores += 0.5 * (tastes[user] * appeals[advertiser]).sum(axis=1)
    columns = {
        "time": np.datetime64("2025-03-03", "s") + seconds,
        "user": _strings("u{:05d}", world.permutation(50_000), user),
        "site": _strings("site{}.example", range(200), site),
        "ad": (100_000 + world.choice(900_000, 1000, replace=False))[ad],
        "advertiser": _strings("brand_{}", range(25), advertiser),
        "platform": _strings("{}", ["phone", "desktop", "tablet", "tv"], platform),
        "position": position,
        "age": np.where(world.random(50_000)[user] < 0.1, np.nan, age),
        "price": price,
        "interests": objects(list(map(list, lists[user]))),
    }
    return columns, scores


def _criteo_log(
    world: np.random.Generator, rng: np.random.Generator, n: int
) -> tuple[dict, np.ndarray]:
    columns: dict[str, Any] = {}
    scores = np.zeros(n)
    ids = []
    for index in range(13):
        size = rng.normal(size=n)
        counts = np.floor(np.exp(world.uniform(0.5, 4) + world.uniform(0.8, 1.6) * size))
        columns[f"I{index + 1}"] = np.where(rng.random(n) < world.uniform(0, 0.4), np.nan, counts)
        scores += world.normal(0, 0.2) * np.tanh(size)
    sizes = np.resize([100, 30, 1500, 36_000], 26).tolist()
    for index, n_levels in enumerate(sizes):
        ids.append(_long_tail(rng, n_levels, n))
        columns[f"C{index + 1}"] = _strings(
            "{:08x}", world.integers(2**32, size=n_levels).tolist(), ids[-1]
        )
        scores += world.normal(0, world.uniform(0.02, 0.3), n_levels)[ids[-1]]
    for _ in range(12):
        left, right = world.choice(26, 2, replace=False)
        scores += 0.25 * _affinity(world, ids[left], ids[right], (sizes[left], sizes[right]))
    return columns, scores


def make_click_log(
    n_samples: int = 10_000,
    *,
    shape: str = "ads",
    click_rate: float = 0.2,
    return_probabilities: bool = False,
    random_state: Any = None,
) -> tuple:
    """Generate a raw click log with long-tailed ids and planted interactions.

    Parameters
    ----------
    n_samples : int, default=10_000
        Number of rows.
    shape : {"ads", "criteo"}, default="ads"
        "ads" is in time order, with string and integer ids, numbers with gaps and a list column.
        "criteo" has 13 counts and 26 hashed ids.
    click_rate : float, default=0.2
        Mean probability of a click.
    return_probabilities : bool, default=False
        Also return each row's true probability.
    random_state : int or RandomState, default=None
        Seeds the rows and the true effects. Split one log to get training and test rows: another
        seed gives other effects.

    Returns
    -------
    X : pandas.DataFrame
    y : ndarray of 0 and 1
    probabilities : ndarray, if asked for

    Examples
    --------
    >>> X, y = make_click_log(1000, random_state=0)
    >>> X.shape, y.shape
    ((1000, 10), (1000,))
    """
    if shape not in ("ads", "criteo") or n_samples < 1 or not 0 < click_rate < 1:
        raise ValueError(
            'Expected n_samples >= 1, shape "ads" or "criteo", and 0 < click_rate < 1.'
        )
    world, rng = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1)).spawn(2)
    columns, scores = (_ad_log if shape == "ads" else _criteo_log)(world, rng, n_samples)
    sample = scores[:: n_samples // 100_000 + 1]
    probabilities = expit(
        scores + brentq(lambda shift: expit(sample + shift).mean() - click_rate, -99, 99)
    )
    X = pd.DataFrame(columns)
    y = (rng.random(n_samples) < probabilities).astype(np.int64)
    return (X, y, probabilities) if return_probabilities else (X, y)
