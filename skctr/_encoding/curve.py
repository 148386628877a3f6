"""A quantity's features: a straight line, and knots at which its effect can bend."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _constants as solver_constants
from .._kernels.encoding.assembly import SLOPE, TILE_ROWS, AssemblyPlan, assemble
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.rows import Rows
from .._schema import thresholds
from .._schema.numbers import default_bins, place_knots
from .._schema.target import TargetSample, bins_differ
from .._support.sampling import sample_indices
from .._support.sorting import quantiles
from .._support.validation import require, require_array
from . import constants
from .vocabulary import Reservations

STREAM_BINS = 10
NO_FEATURE = int(NOT_FOUND)


class Line(NamedTuple):
    """The value `(clip(x, low, high) - centre) * slope`."""

    centre: float = 0.0
    slope: float = 0.0
    low: float = -np.inf
    high: float = np.inf

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        return (np.clip(numbers, self.low, self.high) - self.centre) * self.slope


def _split_codes(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Set apart the likes of 9999 for "not known": a value or two, far beyond all the others."""
    sample = numbers[sample_indices(len(numbers), solver_constants.SETTLED_ROWS)]
    low, high = quantiles(sample, [0.1, 0.9])
    centre = (low + high) / 2
    reach = thresholds.CODE_DISTANCE * (high - low)
    if not reach or max(numbers.max() - centre, centre - numbers.min()) <= reach:
        return numbers, numbers[:0]
    distances = np.abs(numbers - centre)
    far = distances > reach
    codes = np.unique(numbers[far])
    if (
        len(codes) <= thresholds.MOST_CODES
        and distances[far].min() > thresholds.CODE_GAP * distances[~far].max()
    ):
        return numbers[~far], codes
    return numbers, numbers[:0]


def fit_line(numbers: np.ndarray, bounded: bool, goes_on: bool = True) -> Line:
    """Standardise a quantity, and choose how far past its usual range its line goes on."""
    return _line_of(*_split_codes(numbers), bounded, goes_on) if len(numbers) else Line()


def _line_of(numbers: np.ndarray, codes: np.ndarray, bounded: bool, goes_on: bool = True) -> Line:
    sample = numbers[sample_indices(len(numbers), thresholds.NUMBER_ROWS)]
    low, high = quantiles(sample, [0.005, 0.995] if bounded else [0.001, 0.999])
    if not bounded:  # the range of all but the wild values, such as 999999 for "not known"
        tame = numbers[np.abs(numbers - (low + high) / 2) <= 10 * (high - low)]
        low, high = tame.min(), tame.max()
    held = np.clip(sample, low, high)
    std = held.std()
    if not std > 1e-14 * max(abs(low), abs(high), 1e-100):
        return Line()
    margin = 0.0
    if goes_on:
        margin = (high - low) * (0.25 if bounded else 3)
    lowest = low - margin if (codes > low).all() else low  # it does not go on toward a code
    highest = high + margin if (codes < high).all() else high
    centre = held.mean()
    reach = 5 * std if bounded else np.inf
    limits = max(lowest, centre - reach), min(highest, centre + reach)
    slope = min(
        constants.LINE_STD / std,
        constants.LINE_RANGE / (min(high - centre, reach) + min(centre - low, reach)),
    )
    return Line(float(centre), float(slope), *map(float, limits))


def _shape(
    numbers: np.ndarray, target: TargetSample, line: Line, knots: np.ndarray
) -> tuple[bool, float]:
    """Tell whether the target bends away from its best line, and how much of it that explains."""
    visible = np.flatnonzero(~np.isnan(target.values))
    visible = visible[sample_indices(len(visible), thresholds.NUMBER_ROWS)]
    x = line(numbers[visible])
    x = x - x.mean()
    y = target.values[visible]
    y = y - y.mean()
    straight = x * (x @ y) / max(x @ x, 1e-300)
    residuals = np.where(np.abs(y - straight) > 1e-9 * y.std(), y - straight, 0)
    nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, numbers[visible])
    bent = (np.bincount(nearest, residuals) ** 2 / np.maximum(np.bincount(nearest), 1)).sum()
    explained = straight @ straight
    return bins_differ(residuals, nearest), explained / (explained + bent + 1e-300)


@dataclass(frozen=True, eq=False)
class Curve:
    line: Line = field(default_factory=Line)  # which is not used while its slope is 0
    line_feature: int = NO_FEATURE
    knots: np.ndarray = field(default_factory=partial(np.zeros, 0))
    # By knot. While the knots still move, there can be more features than knots.
    features: np.ndarray = field(default_factory=partial(np.zeros, 0, np.uint32))
    bend: float = 1.0  # the value that a number splits between its two knots
    moving: bool = False
    # Numbers that may earn knots. They are sorted, or a saved stream would hold training rows.
    waiting: np.ndarray = field(default_factory=partial(np.zeros, 0))

    @classmethod
    def fit(
        cls, numbers: np.ndarray, target: TargetSample | None, n_bins: int, with_ids: bool
    ) -> Self:
        """Place a quantity's line and knots. They have no features yet."""
        usual, codes = _split_codes(numbers)
        knots = np.union1d(place_knots(usual, n_bins), codes)
        bounded = target is None or target.bounded
        knots_alone = cls(knots=knots, features=np.full(len(knots), NOT_FOUND))
        # Where each value has a feature of its own, a line would only serve to go on past them.
        sample = numbers[sample_indices(len(numbers), solver_constants.SETTLED_ROWS)]
        if bounded and (with_ids or np.isin(sample, knots).all()):
            return knots_alone
        line = _line_of(usual, codes, bounded)
        if target is None or not line.slope or np.isnan(target.values).all():
            return replace(knots_alone, line=line)
        bends, line_share = _shape(numbers, target, line, knots)
        if bounded and bends and line_share < thresholds.LINE_SHARE:
            return knots_alone
        return replace(knots_alone, line=line, bend=1.0 if bends else constants.SLIGHT_BEND)

    @classmethod
    def trend(cls, seconds: np.ndarray, target: TargetSample | None, n_bins: int) -> Self:
        """Place a time's line and knots, so that the future gets a level that rests on many rows.

        The bends are slight, and none lies in rows that are held out. A trend that has bent before
        is not likely to last, so only a straight one goes on past the last row. Where time has no
        clear effect at all, the line's slope is noise, and it stops there too.
        """
        bounded = target is None or target.bounded
        trained = seconds if target is None else seconds[~np.isnan(target.values)]
        knots = place_knots(trained if len(trained) else seconds, n_bins)
        line = fit_line(seconds, bounded)
        bends = varies = True
        if target and len(trained) and line.slope:
            bends, _ = _shape(seconds, target, line, knots)
            varies, _ = _shape(seconds, target, Line(), knots)
        line = fit_line(seconds, bounded, goes_on=varies and not bends)
        bend = constants.TREND_BEND if bends else constants.SLIGHT_BEND
        features = np.full(len(knots), NOT_FOUND)
        return cls(line, NO_FEATURE, knots, features, bend if line.slope else 1.0)

    @classmethod
    def unsettled(cls, n_bins: int | None, bend: float) -> Self:
        """Return a curve for a stream that has shown too few numbers to place it by."""
        features = np.full((n_bins or STREAM_BINS) + 1, NOT_FOUND)
        return cls(features=features, bend=bend, moving=True)

    def __bool__(self) -> bool:
        return bool(len(self.features) or self.line.slope)

    def adapted(self, numbers: np.ndarray, bounded: bool, goes_on: bool = True) -> Self:
        """Follow a stream: move the knots while it is young, and later add some as it spreads."""
        if self.moving:
            seen = np.concatenate([self.waiting, numbers])
            knots = place_knots(seen, len(self.features) - 1)
            if len(seen) < solver_constants.SETTLED_ROWS:
                return replace(self, knots=knots, waiting=np.sort(seen))
            line = fit_line(seen, bounded, goes_on)
            features = self.features[: len(knots)]
            return type(self)(line, self.line_feature, knots, features, self.bend)
        if not len(self.knots):
            return self
        outside = numbers[(numbers < self.knots[0]) | (numbers > self.knots[-1])]
        if not len(outside):
            return self
        seen = np.concatenate(
            [self.waiting, outside[sample_indices(len(outside), solver_constants.SETTLED_ROWS)]]
        )
        below = -_further_knots(-self.knots[::-1], -seen)[::-1]
        above = _further_knots(self.knots, seen)
        knots = np.concatenate([below, self.knots, above])
        features = np.pad(self.features, (len(below), len(above)), constant_values=NOT_FOUND)
        waiting = np.sort(seen[(seen < knots[0]) | (seen > knots[-1])])
        waiting = waiting[sample_indices(len(waiting), solver_constants.SETTLED_ROWS)]
        return replace(self, knots=knots, features=features, waiting=waiting)

    def with_features(self, group: int, reservations: Reservations, line_label: str) -> Self:
        line_feature = self.line_feature
        features = self.features.copy()
        if self.line.slope and line_feature == NO_FEATURE:
            line_feature = int(reservations.take(group, [line_label])[0])
        new = features == NOT_FOUND
        features[new] = reservations.take(group, ["<spare>"] * np.count_nonzero(new))
        return replace(self, line_feature=line_feature, features=features)

    def to_document(self) -> dict[str, Any]:
        return {
            "line": np.array(self.line, float),
            "line_feature": None if self.line_feature == NO_FEATURE else self.line_feature,
            "knots": self.knots,
            "knot_features": self.features,
            "bend": self.bend,
            "moving": self.moving,
            "waiting": self.waiting,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        for name, length in (("line", 4), ("knots", None), ("waiting", None)):
            require_array(document[name], np.float64, (length,), name)
        knots = document["knots"]
        features = document["knot_features"]
        require_array(features, np.uint32, (None,), "knot features")
        require(len(knots) <= len(features) and (np.diff(knots) > 0).all(), "knots")
        require(document["moving"] or len(knots) == len(features), "knots")
        line = Line(*document["line"].tolist())
        feature = document["line_feature"]
        require(bool(line.slope) == (type(feature) is int) and feature != NO_FEATURE, "line")
        return cls(
            line=line,
            line_feature=feature if line.slope else NO_FEATURE,
            knots=knots,
            features=features,
            bend=float(document["bend"]),
            moving=bool(document["moving"]),
            waiting=np.sort(document["waiting"]),  # earlier releases kept the order of the rows
        )


NO_CURVE = Curve()


def _further_knots(knots: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return knots for the numbers above the last one, no closer than the old ones on average."""
    above = numbers[numbers > knots[-1]]
    if len(above) < constants.NUMBERS_PER_NEW_KNOT:
        return above[:0]
    spacing = max((knots[-1] - knots[0]) / len(knots), 1e-100)
    count = int(min((np.quantile(above, 0.9) - knots[-1]) / spacing, default_bins(len(above)) + 2))
    return np.unique(np.quantile(above, np.linspace(0, 1, count + 1)[1:], method="lower"))


def make_plan(columns: Iterable[tuple[Curve, int, bool]]) -> AssemblyPlan:
    """Take each column's curve, its unknown feature, and whether its numbers are also ids."""
    curves, unknowns, keeps_ids = zip(*columns, strict=True)
    lines = [curve.line_feature for curve in curves]
    return AssemblyPlan(
        np.column_stack([unknowns, lines, keeps_ids]).astype(np.uint32),
        np.array([(*curve.line, curve.bend) for curve in curves], float),
        np.cumsum([0, *(len(curve.knots) for curve in curves)]),
        np.concatenate([curve.knots for curve in curves]),
        np.concatenate([curve.features[: len(curve.knots)] for curve in curves]),
    )


def assemble_rows(
    plan: AssemblyPlan, keys: np.ndarray, found: np.ndarray, fields: np.ndarray
) -> Rows:
    """Encode single-valued columns from their keys and ids' features, both (n_columns, n_rows)."""
    has_values = len(plan.knots) or plan.shapes[:, SLOPE].any()
    n_columns, n_rows = keys.shape
    room = keys.size * (4 if has_values else 1)
    places = np.empty((n_columns, TILE_ROWS), np.intp)
    offsets = np.zeros(n_rows + 1, np.int64)
    features = np.empty(room, np.uint32)
    values = np.empty(room if has_values else 0, np.float32)
    n_entries = assemble(*plan, keys, found, places, offsets, features, values)
    return Rows(offsets, features[:n_entries], values[:n_entries] if has_values else None, fields)
