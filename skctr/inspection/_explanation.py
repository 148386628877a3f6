"""Each row's score as a sum of named parts."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from .._data.background import Background
from .._estimators.score import Parts, Score
from .._input.table import Table
from .._kernels.rows import Rows
from .._support.memory import check_memory
from .._support.validation import import_extra
from ._subject import reading, score_of

# Splitting a whole background takes ten times as long as explaining one row.
_CENTRES: WeakKeyDictionary[Background, dict[int, tuple[Rows, Parts]]] = WeakKeyDictionary()


@dataclass
class Explanation:
    """Scores as `bias + linear + pairs + network + trees`, with a row for each row of `X`.

    Every part averages zero over the training rows, so it says how this row differs from them.

    Attributes
    ----------
    bias : float
        The mean score of the training rows.
    linear : DataFrame
        A column for each field, crosses included, and a last one for any offset.
    pairs : DataFrame
        A column for each pair of fields, named by a tuple. A field's pair with itself holds what
        it does to the pairwise term while the other fields are at their means. Models without a
        pairwise term have no columns here.
    network, trees : DataFrame
        Each field's share of a network's or of boosted trees' output, in models that have them.
    """

    bias: float
    linear: pd.DataFrame
    pairs: pd.DataFrame
    network: pd.DataFrame
    trees: pd.DataFrame
    _crosses: dict[int, list[int]] = field(default_factory=dict, repr=False)  # fields of each
    _cells: dict[str, Any] = field(default_factory=dict, repr=False)  # the raw columns

    @property
    def by_field(self) -> pd.DataFrame:
        """All of a field's parts, with half of each pair that it is in."""
        names = self.linear.columns
        summed = self.linear.to_numpy(copy=True)
        halves = np.zeros((self.pairs.shape[1], len(names)), np.float32)
        for fields in np.triu_indices(math.isqrt(2 * len(halves))):  # n fields make n (n + 1) / 2
            halves[np.arange(len(halves)), fields] += 0.5
        summed += self.pairs.to_numpy() @ halves
        for shares in self.network, self.trees:
            summed[:, : shares.shape[1]] += shares.to_numpy()
        return pd.DataFrame(summed, self.linear.index, names)

    @property
    def by_column(self) -> pd.DataFrame:
        """`by_field` with crosses and matches shared equally among their columns, as in SHAP."""
        by_field = self.by_field
        parts = by_field.to_numpy(copy=True)
        for cross, members in self._crosses.items():
            parts[:, members] += parts[:, [cross]] / len(members)
        kept = np.delete(np.arange(parts.shape[1]), list(self._crosses))
        return pd.DataFrame(parts[:, kept], by_field.index, by_field.columns[kept])

    @property
    def score(self) -> pd.Series:
        """The sum of the parts."""
        return self.bias + self.by_field.astype(float).sum(axis=1)

    def to_shap(self) -> Any:
        """Return `by_column` as a `shap.Explanation`, for the plots of the `shap` package."""
        parts = self.by_column
        # shap calculates with `data`, and labels with `display_data`.
        numbers = np.zeros(parts.shape)
        labels = np.full(parts.shape, "", object)
        for at, name in enumerate(parts.columns):
            if name in self._cells:
                cells = _shown(self._cells[name])
                labels[:, at] = cells
                numbers[:, at] = _as_numbers(cells)
        return import_extra("shap", "shap").Explanation(
            values=parts.to_numpy(float),
            base_values=np.full(len(parts), self.bias),
            data=numbers,
            display_data=labels,
            feature_names=list(parts),
        )


def _shown(column: Any) -> list[Any]:
    """Return a column as floats if it holds numbers, and otherwise as text."""
    as_list = getattr(column, "to_pylist", getattr(column, "to_list", None))
    cells = as_list() if as_list else list(column)
    gaps = [pd.api.types.is_scalar(cell) and pd.isna(cell) for cell in cells]
    pairs = list(zip(cells, gaps, strict=True))
    if all(gap or (isinstance(cell, Real) and abs(float(cell)) < 2**53) for cell, gap in pairs):
        return [np.nan if gap else float(cell) for cell, gap in pairs]
    return ["<missing>" if gap else str(cell) for cell, gap in pairs]


def _as_numbers(cells: list[Any]) -> np.ndarray:
    """Return floats as they are, and for each text its place in alphabetical order."""
    if all(isinstance(cell, float) for cell in cells):
        return np.array(cells)
    codes, _ = pd.factorize(np.array(cells, object), sort=True)
    return codes


def _centre(score: Score, background: Background) -> tuple[Rows, Parts]:
    """Return the mean row and the mean parts. The mean score shows whether known ones are stale."""
    if background.means and "score" in background.means[score.index]:
        return score.rows_of(background), background.means[score.index]
    known = _CENTRES.setdefault(background, {})
    if score.index not in known or known[score.index][1]["score"] != score.mean_score(background):
        known[score.index] = score.rows_of(background.mean()), score.mean_parts(background)
    return known[score.index]


@reading
def explain(model: Any, X: Any, *, target: Any = None, background: Any = None) -> Explanation:
    """Split each row's score by field and by pair of fields, as SHAP does.

    The parts sum to `decision_function`, or to `predict` for a ranker or a regressor. Under the
    Poisson and the log loss, a regressor's parts sum to the log and the log odds of `predict`.

    Parameters
    ----------
    model : estimator
        Any fitted model.
    X : DataFrame, array or sparse matrix
        The rows to explain.
    target : label, default=None
        The class whose score to explain. Needed where there are more than two.
    background : DataFrame, array or sparse matrix, default=None
        The rows to compare with. By default they are the model's sample of its training rows.

    Returns
    -------
    Explanation

    See Also
    --------
    field_importances : How much each field matters over many rows.

    References
    ----------
    Lundberg and Lee, "A unified approach to interpreting model predictions", 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from skctr import FMClassifier
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(500, random_state=0)
    >>> model = FMClassifier(random_state=0).fit(X, y)
    >>> np.allclose(explain(model, X).score, model.decision_function(X), atol=1e-5)
    True
    """
    score = score_of(model, target, cosine=True)
    encoding = score.encoding
    space = encoding.space
    index = X.index if isinstance(X, pd.DataFrame) else None
    X, offsets = score.read(X)
    centre = score.background
    if background is not None:
        background, its_offsets = score.read(background)
        centre = Background.of(score.encode(background), its_offsets)
    rows = score.encode(X)
    names = pd.Index(space.names)
    left, right = np.triu_indices(len(names) if score.has_pairs else 0)
    n_bytes = 4 * rows.n_rows * (len(left) + 2 * len(names))
    check_memory(n_bytes, "Explain fewer rows at a time.", "This explanation")

    reference, means = _centre(score, centre)
    unit = score.sign * score.unit
    labels = {"pairs": pd.MultiIndex.from_arrays([names[left], names[right]])}
    for kind in ("linear", "network", "trees"):
        labels[kind] = names if kind in means else names[:0]
    arrays = {kind: np.empty((rows.n_rows, len(labels[kind])), np.float32) for kind in labels}
    for place, block in score.blocks(rows):
        for kind, parts in score.parts(block, reference).items():
            parts = unit * (parts - means[kind])
            arrays[kind][place] = parts[:, left, right] if kind == "pairs" else parts
    frames = {kind: pd.DataFrame(arrays[kind], index, labels[kind], copy=False) for kind in labels}

    bias = score.sign * score.origin + unit * means["score"].item()
    cells = dict(zip(encoding.column_names, X.columns, strict=True)) if isinstance(X, Table) else {}
    if offsets is not None:
        mean_offset = centre.shares @ centre.offsets
        cells[score.offset_name] = offsets
        frames["linear"][score.offset_name] = score.sign * (offsets - mean_offset)
        bias += score.sign * mean_offset
    # Crosses come first, since a match may be a member of one.
    crosses = dict(enumerate(space.crosses, space.n_plain_fields)) | space.matches
    return Explanation(float(bias), **frames, _crosses=crosses, _cells=cells)
