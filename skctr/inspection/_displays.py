"""Plots, in scikit-learn's Display convention. They need the extra `[plot]`."""

from typing import Any, Self

import numpy as np
import pandas as pd

from .._input.table import Table, first_row, read
from .._support.validation import import_extra
from ._explanation import Explanation, explain
from ._strengths import interaction_strengths
from ._subject import encoder_of

_LONGEST_LABEL = 40
_PLAIN = {"parse_math": False, "usetex": False}  # a "$" in a name is only a "$"


def _label(text: str) -> str:
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "…"


class _Display:
    def _axes(self, ax: Any) -> Any:
        if ax is None:
            _, ax = import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")
        self.ax_ = ax
        self.figure_ = ax.figure
        return ax


class HistoryDisplay(_Display):
    """The learning curve: the training and the validation loss of each check.

    Parameters
    ----------
    history : dict
        A model's `history_`.

    Attributes
    ----------
    ax_, figure_, lines_ : matplotlib objects
    """

    def __init__(self, history: dict[str, list[float]]) -> None:
        self.history = history

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a fitted model's history."""
        encoder_of(estimator)
        return cls(estimator.history_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._axes(ax)
        self.lines_ = []
        for name, label in (("train_loss", "training"), ("validation_loss", "validation")):
            if not np.isnan(self.history[name]).all():
                self.lines_ += ax.plot(self.history["epoch"], self.history[name], ".-", label=label)
        ax.set(xlabel="Epoch or chunk", ylabel="Loss")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return self


class InteractionDisplay(_Display):
    """A heat map of the interactions between fields.

    Parameters
    ----------
    strengths : DataFrame
        The result of `interaction_strengths`.

    Attributes
    ----------
    ax_, figure_, im_ : matplotlib objects
    """

    def __init__(self, strengths: pd.DataFrame) -> None:
        self.strengths = strengths

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, target: Any = None, max_fields: int = 20, ax: Any = None
    ) -> Self:
        """Measure the interactions on `X`, and plot them."""
        return cls(interaction_strengths(estimator, X, target=target)).plot(
            ax, max_fields=max_fields
        )

    def plot(self, ax: Any = None, *, max_fields: int = 20) -> Self:
        """Draw the `max_fields` fields with the strongest interactions."""
        ax = self._axes(ax)
        strengths = self.strengths.to_numpy()
        shown = np.sort(np.argsort(-strengths.max(axis=0), kind="stable")[:max_fields])
        labels = [_label(name) for name in self.strengths.index[shown]]
        self.im_ = ax.imshow(
            strengths[np.ix_(shown, shown)], cmap="Blues", vmin=0, vmax=strengths.max() or 1
        )
        ax.set_xticks(
            range(len(shown)), labels, rotation=45, ha="right", rotation_mode="anchor", **_PLAIN
        )
        ax.set_yticks(range(len(shown)), labels, **_PLAIN)
        ax.figure.colorbar(self.im_, ax=ax, label="Standard deviation of the score")
        return self


class ExplanationDisplay(_Display):
    """The largest parts of one row's score, as bars.

    Parameters
    ----------
    explanation : Explanation
        The result of `explain`.
    row : int, default=0
        The position of the row to show.
    values : dict, default=None
        The row's cells by column, to show beside the names.

    Attributes
    ----------
    ax_, figure_, bars_ : matplotlib objects
    """

    def __init__(
        self, explanation: Explanation, row: int = 0, values: dict[str, Any] | None = None
    ) -> None:
        self.explanation = explanation
        self.row = row
        self.values = values

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        row: int = 0,
        *,
        target: Any = None,
        max_parts: int = 12,
        ax: Any = None,
    ) -> Self:
        """Explain the row of `X` at the position `row`, and plot it."""
        X = read(X)
        X = X[np.arange(X.shape[0])[[row]]]
        values = first_row(X) if isinstance(X, Table) else None
        return cls(explain(estimator, X, target=target), 0, values).plot(ax, max_parts=max_parts)

    def _named(self, field: str) -> str:
        values = self.values or {}
        return _label(f"{field} = {values[field]}" if field in values else field)

    def plot(self, ax: Any = None, *, max_parts: int = 12) -> Self:
        """Draw the `max_parts` largest parts, and the sum of the others."""
        ax = self._axes(ax)
        explanation = self.explanation
        pairs = explanation.pairs.iloc[self.row]
        network = explanation.network.iloc[self.row]
        trees = explanation.trees.iloc[self.row]
        parts = {}
        for field, linear in explanation.linear.iloc[self.row].items():
            with_itself = pairs.get((field, field), 0)
            parts[field,] = linear + network.get(field, 0) + trees.get(field, 0) + with_itself
        parts |= {fields: size for fields, size in pairs.items() if fields[0] != fields[1]}
        ranked = sorted(parts, key=lambda fields: -abs(parts[fields]))
        labels = [" × ".join(map(self._named, fields)) for fields in ranked[:max_parts]]
        sizes = [parts[fields] for fields in ranked[:max_parts]]
        if rest := ranked[max_parts:]:
            labels.append(f"{len(rest)} other parts")
            sizes.append(sum(map(parts.__getitem__, rest)))
        self.bars_ = ax.barh(
            range(len(sizes)), sizes, color=np.where(np.array(sizes) > 0, "C0", "C1")
        )
        ax.set_yticks(range(len(sizes)), labels, **_PLAIN)
        ax.set_ylim(len(sizes) - 0.4, -0.6)
        ax.axvline(0, color="black", linewidth=0.8)
        title = f"Score {explanation.bias + sum(sizes):.3g}, from a mean of {explanation.bias:.3g}"
        ax.set(xlabel="Part of the score", title=title)
        return self
