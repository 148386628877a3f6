"""A frame with every kind of column, and with the oddities that each kind has to handle."""

import numpy as np
import pandas as pd


def every_kind(n_rows, seed, n_ids=12):
    """Return the frame and clicks. More `n_ids` than in training bring unseen values."""
    rng = np.random.default_rng(seed)

    def with_gaps(cells, gap=None):
        return [gap if rng.random() < 0.1 else cell for cell in cells]

    def ids(size=n_rows):
        return rng.integers(n_ids, size=size)

    lengths, colour = rng.integers(5, size=n_rows), rng.integers(4, size=n_rows)
    seconds = rng.integers(-200 * n_ids, 3000 * n_ids, n_rows) * 3456
    X = pd.DataFrame(
        {
            "user": with_gaps([f"ü{at}" + "x" * 300 * int(at == 1) for at in ids()]),
            "ad": pd.array(with_gaps((2**60 * (ids() % 2) + ids()).tolist()), "Int64"),
            "mixed": with_gaps([(7, "7", 7.0, "007", 0.25, "a", -3, 1e-9)[at % 8] for at in ids()]),
            "mobile": with_gaps(ids() % 2 == 0),
            "price": with_gaps(rng.lognormal(size=n_rows) * n_ids / 12, np.nan),
            "income": with_gaps([f"${cell:,.2f}" for cell in rng.lognormal(8, size=n_rows)], "?"),
            "position": with_gaps(ids().astype(float), np.nan),
            "age": rng.normal(40, 10, n_rows),
            "time": with_gaps(pd.Timestamp("2023-12-25") + pd.to_timedelta(seconds, "s")),
            "tags": [with_gaps([f"t{at}" for at in ids(length)]) for length in lengths],
            "genres": ["|".join(f"g{at}" for at in ids(length)) for length in lengths],
            "history": [{int(at): 20 * rng.random() for at in ids(length)} for length in lengths],
            "picture": with_gaps(list(rng.normal(3, n_ids, (n_rows, 5)))),
            **{name: colour == at for at, name in enumerate(("red", "green", "blue"))},
        }
    )
    signal = (X["position"] % 2).fillna(0) + (X["age"] - 40) / 10 + np.sin(seconds / 1e7) - 0.5
    return X, (signal + rng.logistic(size=n_rows) > 0).to_numpy(int)


KINDS = {"ad": "ids", "mixed": "ids", "position": "both", "age": "raw", "picture": "vector"}
CROSSES = [("user", "position"), ("tags", "time"), ("price", "history", "mobile"), ("age", "red")]
