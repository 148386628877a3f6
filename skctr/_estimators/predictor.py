"""How a fitted classifier or regressor scores raw rows."""

from typing import Any

import numpy as np

from .._encoding.export import graph_inputs
from .._kernels.rows import Rows, join_to_each
from .._support.memory import check_memory
from .base import Estimator


class Predictor(Estimator):
    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        """Turn whole scores of shape (n_models, n_rows) into what the user sees."""
        raise NotImplementedError

    def _output_stds(self, scores: np.ndarray, stds: np.ndarray) -> np.ndarray:
        """Return the standard deviations of `_outputs`, given those of the scores."""
        raise NotImplementedError

    def _scores(self, X: Any, return_std: bool = False) -> Any:
        with self._lock.reading():
            state = self._state
            X, offsets = state.split_offsets(X, type(self).__name__)
            if len(state.models) > 2:
                check_memory(32 * len(state.models) * X.shape[0], "Pass fewer rows.", "Predicting")
            if not return_std:
                scores = state.scoring_encoding.map(state.row_scores, X, self._n_threads)
                return self._outputs(state.target.scores(scores, offsets))
            scores, stds = state.scoring_encoding.map(self._scores_and_stds, X, self._n_threads)
            return self._with_stds(state.target.scores(scores, offsets), stds)

    def _scores_and_stds(self, rows: Rows, n_threads: int) -> np.ndarray:
        stds = self._state.row_stds(rows, type(self).__name__)
        return np.array([self._state.row_scores(rows, n_threads), stds])

    def _with_stds(self, scores: np.ndarray, stds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._outputs(scores), self._output_stds(scores, stds)

    def score_candidates(self, context: Any, candidates: Any, *, return_std: bool = False) -> Any:
        """Score one request against many candidates, working out the shared columns once.

        Parameters
        ----------
        context : dict, Series or frame of one row
            The columns that the candidates share.
        candidates : DataFrame or dict of arrays
            The other columns, with a row for each candidate.
        return_std : bool, default=False
            Also return the posterior standard deviation of each score.

        Returns
        -------
        scores : ndarray
            What `decision_function`, or a regressor's `predict`, gives for the joined rows.
        stds : ndarray
            Only with `return_std`.
        """
        with self._lock.reading():
            state = self._state
            context_row, candidate_rows = state.scoring_encoding.encode_request(context, candidates)
            scores = state.candidate_scores(context_row, candidate_rows, self._n_threads)
            scores = state.target.scores(scores, state.request_offsets(context, candidates))
            if not return_std:
                return self._outputs(scores)
            rows = join_to_each(context_row, candidate_rows)
            return self._with_stds(scores, state.row_stds(rows, type(self).__name__))

    def __skctr_feed__(self, X: Any) -> dict[str, np.ndarray]:
        state = self._state
        X, offsets = state.split_offsets(X, type(self).__name__)
        inputs = graph_inputs(state.encoding, X)
        if offsets is not None:
            inputs[state.offset_name] = offsets
        return inputs
