"""Logs in which what a user did before is all that matters."""

import numpy as np
import pandas as pd

N_ITEMS = 60


def with_histories(n_rows, effect, decay=1.0, seed=0, first_item=1):
    """Return rows of an item and a history, and clicks that follow one `effect`.

    With "match" a click means that the item is in the history. With "items" each item of the
    history has an effect, which falls by `decay` with each newer item.
    """
    rng = np.random.default_rng(seed)
    lengths = rng.integers(9, size=n_rows)
    histories = [rng.integers(N_ITEMS, size=length) for length in lengths]
    items = rng.integers(N_ITEMS, size=n_rows)
    if effect == "match":
        for row in np.flatnonzero((rng.random(n_rows) < 0.3) & (lengths > 0)):
            items[row] = rng.choice(histories[row])
        clicks = [item in history for item, history in zip(items, histories, strict=True)]
    else:
        effects = np.random.default_rng(0).normal(0, 1.5, N_ITEMS)
        scores = [
            effects[history[::-1]] @ decay ** np.arange(len(history)) for history in histories
        ]
        clicks = scores + rng.logistic(size=n_rows) > 0
    X = pd.DataFrame({"item": items + first_item, "site": rng.choice(list("abc"), n_rows)})
    X["history"] = [(history + first_item).tolist() for history in histories]
    return X, np.array(clicks, int)
