"""LR, FM and FFM beside SGDClassifier, xLearn and myFM."""

import io
import tempfile
from contextlib import redirect_stderr
from functools import partial

import numpy as np
from harness import main, race, timed, timing_epochs, versus
from real_data import read
from scipy.special import expit
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import OneHotEncoder
from xlearn_peer import XLearn

from skctr import FFMClassifier, FieldEncoder, FMClassifier, FMRegressor, LRClassifier
from skctr.datasets import make_click_log
from skctr.io import load_libffm

EPOCHS = 4


def planted_fm_clicks(matrix):
    """Return clicks from an FM with four factors, over the columns of a one-hot matrix."""
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.15, matrix.shape[1])
    factors = rng.normal(0, 0.13, (matrix.shape[1], 4))
    pairs = ((matrix @ factors) ** 2 - matrix @ factors**2).sum(axis=1) / 2
    scores = matrix @ weights + pairs
    return (rng.random(len(scores)) < expit(scores - scores.mean() - 1.3)).astype(int)


def encoded_log(n_rows, n_fields=39, effects="field-aware"):
    """Return a Criteo-shaped log as one-hot fields: training rows, test rows and the fields."""
    X, y = make_click_log(n_rows + 100_000, shape="criteo", random_state=0)
    counts = X.columns[:13]
    X[counts] = np.floor(np.log1p(X[counts]) ** 2)  # as the Criteo winners binned them
    X = X.iloc[:, -n_fields:]
    encoder = FieldEncoder(numeric="ids", min_count=1).fit(X[:n_rows])
    matrix = encoder.transform(X)
    matrix.sort_indices()
    if effects == "FM":
        y = planted_fm_clicks(matrix)
    return matrix[:n_rows], y[:n_rows], matrix[n_rows:], y[n_rows:], encoder.fields_


def epoch_seconds(model, X, y):
    """Fit, and return the time of an epoch: shuffling and learning, without reading `X`."""
    with timing_epochs() as spent:
        model.fit(X, y)
    return spent[0] / model.n_iter_


def plain(kind, **params):
    return kind(alpha=1e-4, max_iter=EPOCHS, early_stopping=False, random_state=0, **params)


def tuned(model, X, y):
    """Choose the penalty and the rate on the last tenth of the training rows."""
    grid = {"alpha": [3e-4, 5e-4, 1e-3], "learning_rate": [0.003, 0.006, 0.012]}
    split = [np.split(np.arange(len(y)), [len(y) * 9 // 10])]
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=split, refit=False).fit(X, y)
    return model.set_params(**search.best_params_)


def epochs():
    X, y, X_test, y_test, fields = data = encoded_log(500_000)

    def ours(model):
        seconds = min(epoch_seconds(model, X, y) for _ in range(3))
        return seconds, log_loss(y_test, model.predict_proba(X_test))

    def sgd(n_epochs):
        return SGDClassifier(
            "log_loss", alpha=1e-4, max_iter=n_epochs, tol=None, random_state=0
        ).fit(X, y)

    one, more = race(lambda: sgd(1), lambda: sgd(1 + EPOCHS))
    seconds, loss = ours(plain(LRClassifier, fields=fields))
    their_loss = log_loss(y_test, sgd(EPOCHS).predict_proba(X_test))
    yield versus(
        "LR epoch",
        seconds,
        "SGDClassifier",
        (more - one) / EPOCHS,
        loss=loss,
        their_loss=their_loss,
    )
    with tempfile.TemporaryDirectory() as folder:
        peer = XLearn(folder, *data)
        for name, kind, k in ("fm", FMClassifier, 16), ("ffm", FFMClassifier, 4):
            their_loss = peer.train(name, k=k, epoch=EPOCHS)[1].min()
            model = plain(kind, n_factors=k, fields=fields)
            model = tuned(model, X, y) if name == "fm" else model
            theirs, (seconds, loss) = peer.train(name, False, k=k, epoch=3)[0].min(), ours(model)
            (own,) = model.state_.models
            memory = (
                sum(array.nbytes for array in (*own.arrays(), own.table.counts)) / peer.model_bytes
            )
            yield versus(
                f"{name.upper()} epoch, k={k}",
                seconds,
                "xLearn",
                theirs,
                loss=loss,
                their_loss=their_loss,
                memory=memory,
            )


def whole_fits():
    """Default fits from a libffm file. Each side stops by its own rule on a tenth of the rows."""

    def fit(kind, path):
        X, y, fields = load_libffm(path)
        return kind(fields=fields, random_state=0).fit(X, y)

    shapes = (100_000, 10), (150_000, 24), (500_000, 39)
    logs = [(*shape, effects) for shape in shapes for effects in ("field-aware", "FM")]
    for n_rows, n_fields, effects in [*logs, (2_000_000, 20, "field-aware")]:
        with tempfile.TemporaryDirectory() as folder:
            data = encoded_log(n_rows, n_fields, effects)
            peer = XLearn(folder, *data)
            load_libffm(peer.folder / "test")  # compiles
            for name, kind in ("fm", FMClassifier), ("ffm", FFMClassifier):
                kind(fields=data[4], max_iter=5).fit(data[0][:2000], data[1][:2000])  # compiles
                seconds, model = timed(partial(fit, kind, peer.folder / "train"))
                X, y, _ = load_libffm(peer.folder / "test", n_features=model.n_features_in_)
                theirs, chances = peer.whole_fit(name, k=model.factors_.shape[-1])
                job = f"{name.upper()}, {n_rows:,} rows, {n_fields} fields, {effects} effects"
                losses = log_loss(y, model.predict_proba(X)), log_loss(y, chances)
                yield versus(job, seconds, "xLearn", theirs, loss=losses[0], their_loss=losses[1])


def ratings():
    import myfm

    train, test = (read("ml100k")[split] for split in ("train", "test"))
    X, y, X_test = train[["user", "item"]], train["rating"].to_numpy(float), test[["user", "item"]]
    encoder = OneHotEncoder(handle_unknown="ignore").fit(X)
    groups = list(map(len, encoder.categories_))
    runs = []
    for seed in range(3):
        peer, model = myfm.MyFMRegressor(rank=10, random_seed=seed), FMRegressor(random_state=seed)
        fit_peer = partial(peer.fit, n_iter=200, n_kept_samples=195, group_shapes=groups)
        with redirect_stderr(io.StringIO()):  # its progress bar
            times = race(
                partial(model.fit, X, y), partial(fit_peer, encoder.transform(X), y), repeats=2
            )
        outputs = model.predict(X_test), peer.predict(encoder.transform(X_test))
        runs.append([*times, *(root_mean_squared_error(test["rating"], own) for own in outputs)])
    seconds, theirs, loss, their_loss = np.mean(runs, axis=0)
    yield versus(
        "FMRegressor on MovieLens 100K", seconds, "myFM", theirs, loss=loss, their_loss=their_loss
    )


if __name__ == "__main__":
    main(whole_fits, epochs, ratings)
