"""Generated logs whose rows depend on each other, and the losses that a right fit reaches."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

PLAIN = {"shopper": 120, "product": 60, "store": 8}
EFFECTS = {name: np.random.default_rng(size).normal(0, 0.8, size) for name, size in PLAIN.items()}


class Case(NamedTuple):
    train: pd.DataFrame  # with the label as `y`
    new: pd.DataFrame  # rows whose `unit`, such as a session, was not in training
    known: pd.DataFrame | None = None  # more rows of the training units
    clean: pd.DataFrame | None = None  # the independent rows behind `train`


def draws(n_rows, rng, level=-1.0):
    """Return independent rows, with their true log odds."""
    ids = {name: rng.integers(size, size=n_rows) for name, size in PLAIN.items()}
    odds = level + sum(EFFECTS[name][chosen] for name, chosen in ids.items())
    rows = pd.DataFrame(
        {name: np.char.add(name, chosen.astype(str)) for name, chosen in ids.items()}
    )
    return rows.assign(odds=odds)


def labelled(rows, rng):
    return rows.assign(y=(rng.random(len(rows)) < expit(rows["odds"])).astype(int))


def units(prefix, numbers):
    return np.char.add(prefix, np.asarray(numbers).astype(str))


def redrawn(rows, share, rng):
    """Draw this share of the labels again, so that they may conflict with their twins'."""
    return rows.assign(
        y=np.where(rng.random(len(rows)) < share, labelled(rows, rng)["y"], rows["y"])
    )


def copies(rng, n_copies=9, conflicts=0.0, n_rows=2500):
    def once(n):
        return labelled(draws(n, rng), rng).assign(price=rng.lognormal(size=n))

    clean = once(n_rows)
    train = redrawn(clean.loc[clean.index.repeat(n_copies)], conflicts, rng)
    return Case(train, once(8000), clean=clean)


def sessions(rng, size=5, conflicts=0.0, n_units=2000):
    """Every page of a session has the session's cells and its outcome."""

    def pages(heads, n_pages):
        rows = redrawn(heads.loc[heads.index.repeat(n_pages)], conflicts, rng)
        return rows.assign(
            page=units("p", rng.integers(40, size=len(rows))), wait=rng.random(len(rows))
        )

    def heads(n, prefix):
        return labelled(draws(n, rng), rng).assign(unit=units(prefix, range(n)))

    old = heads(n_units, "a")
    return Case(pages(old, size), pages(heads(8000, "b"), 1), pages(old, 2), old)


def lists(rng, size=8, n_units=1200):
    """Exactly one item of each list is clicked."""

    def shown(n, prefix):
        rows = draws(n * size, rng).assign(unit=units(prefix, np.arange(n * size) // size))
        rows["rank"] = np.arange(len(rows)) % size
        appeal = rows["odds"] - 0.2 * rows["rank"] + rng.gumbel(size=len(rows))
        return rows.assign(y=(appeal == appeal.groupby(rows["unit"]).transform("max")).astype(int))

    return Case(shown(n_units, "a"), shown(1000, "b"))


def churn(rng, size=12, n_units=1200):
    """A customer has a row each month, until the month of leaving."""

    def months(n, prefix):
        rows = labelled(draws(n * size, rng, level=-3), rng)
        rows["unit"] = units(prefix, np.arange(n * size) // size)
        return rows[rows.groupby("unit")["y"].cumsum() == rows["y"]]

    return Case(months(n_units, "a"), months(1200, "b"))


def panel(rng, size=20, spread=1.0, n_units=400):
    """Each unit has a lasting effect, and its rows are otherwise independent."""

    def visits(effects, prefix, n_visits):
        owners = np.repeat(np.arange(len(effects)), n_visits)
        rows = draws(len(owners), rng).assign(unit=units(prefix, owners))
        return labelled(rows.assign(odds=rows["odds"] + effects[owners]), rng)

    old, new = rng.normal(0, spread, n_units), rng.normal(0, spread, 8000)
    return Case(visits(old, "a", size), visits(new, "b", 1), visits(old, "a", 8000 // n_units))


def baskets(rng):
    """A few items each, any number of which are bought."""
    return panel(rng, size=4, spread=0.7, n_units=2000)


def arranged(case, order, rng):
    """Put the training rows in an order: "as logged", "shuffled", "by label" or "timed"."""
    train = case.train
    if order == "shuffled":
        return case._replace(train=train.iloc[rng.permutation(len(train))])
    if order == "by label":
        return case._replace(train=train.sort_values("y", kind="stable"))
    if order == "as logged":
        return case
    events = pd.factorize(train.get("unit", train.index))[0]
    start, end = pd.Timestamp("2025-03-03"), pd.Timestamp("2025-03-31")
    train = train.assign(at=start + pd.to_timedelta(events * 28 * 86_400 // events.max(), "s"))

    def afterwards(rows):
        later = end + pd.to_timedelta(rng.integers(7 * 86_400, size=len(rows)), "s")
        return rows.assign(at=later)

    known = None if case.known is None else afterwards(case.known)
    return Case(train, afterwards(case.new), known, case.clean)


def weights_for(rows, kind, rng):
    """Return weights of a `kind`: "none", "whole" or "decaying". A unit's rows share theirs."""
    events = pd.factorize(rows.get("unit", rows.index))[0]
    if kind == "whole":
        return rng.integers(1, 6, events.max() + 1)[events]
    return 0.5 ** (3 * rng.random(events.max() + 1))[events] if kind == "decaying" else None


def cells(rows):
    return rows.drop(columns=["y", "odds"])


def yardstick(case, test, with_units=False):
    """Return the loss of scikit-learn's logistic regression on the ids of the independent rows."""
    train = case.train if case.clean is None or with_units else case.clean
    names = [*PLAIN, *["rank"] * ("rank" in train), *["unit"] * with_units]
    peer = make_pipeline(
        OneHotEncoder(handle_unknown="ignore"), LogisticRegression(C=0.5, max_iter=300)
    )
    return log_loss(test["y"], peer.fit(train[names], train["y"]).predict_proba(test[names]))


def outcome(model, test):
    """Return the loss, and the mean prediction over the true rate."""
    chances = model.predict_proba(cells(test))[:, 1]
    return log_loss(test["y"], chances), chances.mean() / test["y"].mean()
