"""What classifiers and regressors share: from raw `X` and `y` to a fit or to scores."""

from typing import Any, Self

import numpy as np

from .._encoding.table import read
from .._kernels.orders import shuffled
from .._kernels.rows import UNWEIGHTED, Rows
from .._threads import ThreadPool, one_blas_thread
from .._training.epochs import check_finite
from .base import read_sample_weight
from .candidates import candidate_scores
from .fitting import Fitting
from .workload import Sample, Workload, summarise


def weight_of_one_row(weights: np.ndarray | None) -> float:
    """Return the weight that counts as one row of evidence. Whole numbers are taken as counts."""
    if weights is None:
        return 1.0
    whole = (weights == np.rint(weights)).all() and weights.max() < 2**40
    return float(np.gcd.reduce(weights.astype(np.int64)) if whole else weights.mean())


class Pointwise(Fitting):
    validation_split: str

    # What a task defines.

    def _read_y(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Check `y`, and return it as numbers beside the final row weights."""
        raise NotImplementedError

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        """Turn raw scores of shape (n_heads, n_rows) into what the user sees."""
        raise NotImplementedError

    def _signal(self, y: np.ndarray) -> np.ndarray:
        """Return one number a row, by which the encoder judges columns."""
        return y

    def _follow_targets(self, sample: Sample) -> None:
        """Let a chunk correct what a small first chunk suggested about the targets."""

    def _streams(self) -> bool:
        """Tell whether the solver can learn from chunks."""
        return True

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the encoder and the model. If that fails or is interrupted, nothing changes.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_samples, n_columns)
            Raw rows: pandas, polars and Arrow frames need no preprocessing.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Whole numbers are read as counts of rows, and other weights as relative importance.
        X_val, y_val, sample_weight_val : default=None
            Rows to stop early on, in place of rows held out of `X`.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass both X_val and y_val, or neither.")
        with self._draft(keep_state=self.warm_start) as draft:
            rng, draft._seed = draft._peek_generator()
            sample = draft._take_in(X, y, sample_weight, rng, streaming=False)
            validation = (
                None if X_val is None else draft._validation(X_val, y_val, sample_weight_val)
            )
            held = draft._split(
                sample.y, 0 if validation else draft._n_held_out(len(sample.y)), rng
            )
            draft._train(Workload(sample, draft._task.targets(sample), held, validation), rng)
        return self

    def _read(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Any, np.ndarray, np.ndarray | None]:
        """Check rows with their targets and weights, and leave out those that weigh nothing."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X, y = read(X), np.asarray(y)
        if y.ndim and len(y) != X.shape[0]:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {X.shape[0]} and {len(y)}."
            )
        y, weights = self._read_y(y, read_sample_weight(sample_weight, X.shape[0]))
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            return X[kept], y[kept], weights[kept]
        return X, y, weights

    def _sample(self, rows: Rows, y: np.ndarray, weights: np.ndarray | None, unit: float) -> Sample:
        return Sample(
            rows,
            y,
            UNWEIGHTED if weights is None else (weights / unit).clip(1e-12).astype(np.float32),
        )

    def _validation(self, X: Any, y: Any, sample_weight: Any) -> Sample:
        X, y, weights = self._read(X, y, sample_weight)
        return self._sample(self._encode(X), y, weights, weight_of_one_row(weights))

    def _take_in(
        self, X: Any, y: Any, sample_weight: Any, rng: np.random.Generator, streaming: bool
    ) -> Sample:
        """Check and encode rows to learn from, and give the model a weight for each feature."""
        first, encoder = not self.__sklearn_is_fitted__(), self._working_encoder()
        X, y, weights = self._read(
            X if first else encoder._conform(X, type(self).__name__), y, sample_weight
        )
        if first or not streaming:
            self._weight_unit = weight_of_one_row(weights)
        with encoder._all_or_nothing():  # the vocabulary must never outgrow the tables
            rows, admitted = encoder._learn(X, self._signal(y), streaming)
            sample = self._sample(rows, y, weights, self._weight_unit)
            if first:
                self._adopt_encoder(encoder)
                self._start(summarise(sample, self._task.targets(sample)), rng)
            else:
                self._grow(admitted)
        return sample

    def _split(self, y: np.ndarray, n_held: int, rng: np.random.Generator) -> np.ndarray:
        """Return which rows to hold out: the last ones, or a stratified sample."""
        held = np.zeros(len(y), bool)
        if self.validation_split == "last":
            held[len(y) - n_held :] = True
        elif n_held:
            order = rng.permutation(len(y))
            if self._task.n_classes:
                order = order[np.argsort(y[order], kind="stable")]
            held[order[((np.arange(n_held) + 0.5) * len(y) / n_held).astype(int)]] = True
        return held

    def _learn_chunk(self, X: Any, y: Any, sample_weight: Any) -> None:
        rng, seed = self._peek_generator()
        sample = self._take_in(X, y, sample_weight, rng, streaming=True)
        self._seed, rows = seed, sample.rows
        loss_before = self._task.metric(self._scores(rows), sample)
        self._follow_targets(sample)
        self._forget(rows.n_rows)
        work = Workload(sample, self._task.targets(sample), np.zeros(rows.n_rows, bool))
        visits = work.visits(work.chosen)
        trainers = self._plain_trainers(
            work, self._add_visits(visits), rng, cools=self.alpha == "auto"
        )
        order = shuffled(work.chosen, rng)
        with ThreadPool(self._n_threads) as threads, one_blas_thread(), np.errstate(all="ignore"):
            summed = float(np.mean([trainer.run(order, threads) for trainer in trainers]))
        check_finite(summed)
        if len(rows.features) >= rows.n_features // 8:  # else it would outweigh the chunk's work
            self._fill_unknowns()
        self._record_chunk(self._task.report(summed / visits.total), loss_before)

    def _scores(self, rows: Rows) -> np.ndarray:
        return _finite(np.array([weights.scores(rows, self._n_threads) for weights in self._heads]))

    def score_candidates(self, context: Any, candidates: Any) -> np.ndarray:
        """Score one request against many candidates, working out the shared columns once.

        Parameters
        ----------
        context : dict, Series or frame of one row
            The columns that the candidates share.
        candidates : DataFrame or dict of arrays
            The other columns, with a row for each candidate.

        Returns
        -------
        scores : ndarray
            What `decision_function`, or a regressor's `predict`, gives for the joined rows.
        """
        return self._outputs(_finite(candidate_scores(self, context, candidates)))


def _finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise ValueError("A score overflowed: X holds huge raw values, or training diverged.")
    return scores
