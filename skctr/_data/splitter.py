"""What an estimator's parameters ask of a split, and the account that it gives of the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._input.table import listed
from . import constants
from .evidence import Evidence, examine
from .log import Log
from .ordering import Order, inferred_order, stated_order
from .split import Split, hold_out


@dataclass(frozen=True)
class Splitter:
    encoder_params: Mapping[str, Any]  # which say how a column of times is read
    fraction: float = 0.0  # of the rows to hold out
    strategy: str = "auto"  # or "random" or "last"
    time: str | int | None = "auto"
    max_rows: int = constants.MAX_HELD_ROWS
    # What is held out and why, where the order is not a column's.
    stated_by: tuple[str, str] = "the last rows", 'validation_split="last" asks for them'

    def order(self, X: Any, rows: np.ndarray) -> Order | None:
        """Return the order of some rows of `X`, if they have one."""
        if self.time is None:
            return None
        if self.time == "auto":
            is_wanted = self.strategy != "random"
            return inferred_order(X, rows, self.encoder_params) if is_wanted else None
        order = stated_order(X, rows, self.time, self.encoder_params)  # which checks the column
        return None if self.strategy == "random" else order

    def examine(self, log: Log, classifies: bool, memorises: bool = False) -> Evidence:
        """Any `times` that the log comes with are the folds of a stated `cv`."""
        has_folds = log.times is not None
        if self.strategy == "last" and self.time in ("auto", None) and not has_folds:
            log = log._replace(times=np.arange(len(log.y), dtype=float))
        return examine(log, classifies, self.order, memorises, times_are_folds=has_folds)

    def hold_out(self, log: Log, classifies: bool, rng: np.random.Generator) -> Split:
        return hold_out(log, self.fraction, self.max_rows, classifies, rng)

    def account(self, evidence: Evidence, split: Split, held: np.ndarray) -> dict[str, Any]:
        """Return `validation_`, but for the amount of evidence. `held` is a mask of the rows."""
        weights = split.log.full_weights
        order = evidence.order
        tie = evidence.tie
        is_timed = split.in_time_order and order is not None
        tied_columns = [evidence.X.names[position] for position in tie.columns] if tie else []
        if held.any():
            held_out, reason = self._describe(evidence, split, tied_columns)
        else:
            held_out = "no rows"
            reason = "too few rows have different targets to validate on"
        return {
            "held_out": held_out,
            "reason": reason,
            "held_share": float(weights[held].sum() / weights.sum()),
            "time": order.column if order and is_timed else None,
            "tied_columns": tied_columns,
            "n_rows": len(evidence.of_rows),
        }

    def _describe(self, evidence: Evidence, split: Split, tied: list[str]) -> tuple[str, str]:
        order = evidence.order
        tie = evidence.tie
        held_out = "random rows"
        reasons = []
        if split.in_time_order and order:
            held_out = f"the newest rows by {order.column!r}"
            is_stated = self.time != "auto"
            reasons.append("time= names that column" if is_stated else "the rows are sorted by it")
        elif split.in_time_order:
            held_out, reason = self.stated_by
            reasons.append(reason)
        elif evidence.log.times is not None:
            reasons.append("the last rows' targets could not validate the others")
        elif order:
            held_out = "random stretches of neighbouring rows"
            reasons.append(f"they follow the order of {order.column!r}")
        elif self.strategy == "random" or self.time is None:
            reasons.append("the parameters say that the rows have no order")
        else:
            reasons.append("no column shows an order")
        if evidence.has_stated_groups:
            held_out += ", in whole groups"
            reasons.append("groups= was passed")
        elif tie:
            held_out += f", in groups that share {listed(tied)}"
            how = "mostly have one target" if tie.correlation > 0 else "seldom include two clicks"
            reasons.append(f"rows that share those values {how}")
        elif not order and self._has_copies(evidence):
            held_out += ", with all their copies"
            reasons.append("identical rows agree more often than separate observations would")
        return held_out, "; ".join(reasons)

    @staticmethod
    def _has_copies(evidence: Evidence) -> bool:
        """Tell whether some rows were taken for fewer observations than they are."""
        return bool((np.bincount(evidence.of_rows) > evidence.log.full_trials).any())
