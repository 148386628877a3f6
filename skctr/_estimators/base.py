"""What every estimator shares: parameter checks, the encoder, and an all-or-nothing fit."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._encoding.encoder import FieldEncoder
from .._kernels.optimisers import RECORD, WEIGHT
from .._kernels.rows import Rows
from .._training.epochs import History, new_history
from .._training.growth import Untrained, discount_sums, fill_unknowns, renew, untrained_unknowns
from .._training.recipe import Recipe
from .._training.trainers import N_HOT
from .._training.weights import BLOCKS, MOST_FACTORS, MOST_FIELDS, Weights, check_size
from .._validation import (
    AUTO,
    BOOLEAN,
    FRACTION,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    Rule,
    check_parameters,
    instance,
    integer,
    number,
    one_of,
    require,
)

LEAST_ROWS_TO_HOLD_OUT = 1000
MOST_INFERRED_FIELDS = 300

_HIDDEN_STATE = ("_heads", "_seed", "_weight_unit", "_sides", "_columns")
RULES = {
    "n_factors": integer(1, MOST_FACTORS),
    "solver": one_of("adagrad", "sgd", "ftrl"),
    "learning_rate": AUTO | POSITIVE,
    "alpha": AUTO | NON_NEGATIVE,
    "l1": NON_NEGATIVE,
    "max_iter": AUTO | integer(1),
    "tol": NON_NEGATIVE,
    "early_stopping": AUTO | BOOLEAN,
    "validation_fraction": FRACTION,
    "validation_split": one_of("random", "last"),
    "n_iter_no_change": integer(1),
    "warm_start": BOOLEAN,
    "half_life": NONE | POSITIVE,
    "negative_rate": number("a number above 0 and at most 1", lambda rate: 0 < rate <= 1),
    "encoder": NONE | instance("a FieldEncoder", FieldEncoder),
    "n_jobs": NONE
    | Rule("a non-zero integer", lambda n: integer(-(2**16), 2**16).accepts(n) and n),
    "verbose": integer(0) | BOOLEAN,
    "hidden_layer_sizes": Rule(
        "a sequence of positive integers",
        lambda sizes: np.ndim(sizes) == 1 and all(map(integer(1, 2**16).accepts, sizes)),
    ),
    "activation": one_of("relu", "tanh"),
    "dropout": number("a number from 0 to below 1", lambda rate: 0 <= rate < 1),
    "batch_norm": BOOLEAN,
    "batch_size": AUTO | integer(2),
}


def read_sample_weight(
    sample_weight: Any, n_rows: int, name: str = "sample_weight"
) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name=name)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weights.shape}; expected ({n_rows},).")
    if weights.min() < 0 or not weights.any():
        raise ValueError(f"{name} must not be negative, and must not be all zero weights.")
    return weights


class Model(BaseEstimator):
    _block: ClassVar[str]
    _rules: ClassVar[dict[str, Rule]] = {}

    _works_by_field = False  # so that the work on a row grows with the number of fields
    _most_held_out = 100_000

    encoder: FieldEncoder | None
    fields: Any
    half_life: float | None
    learning_rate: float | str
    max_iter: int | str
    n_iter_no_change: int
    tol: float
    verbose: int
    warm_start: bool
    n_jobs: int | None
    random_state: Any
    early_stopping: bool | str
    validation_fraction: float

    encoder_: FieldEncoder
    history_: History
    n_iter_: int
    _heads: list[Weights]  # one score for each class, or one in all
    _seed: int  # where the next partial_fit takes its randomness from

    def _store(self, parameters: dict[str, Any]) -> None:
        """Keep the arguments of `__init__`, given as its `locals()`."""
        self.__dict__.update({name: parameters[name] for name in self._get_param_names()})

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `encoder__...` works even while `encoder` is None."""
        if (
            any(name.startswith("encoder__") for name in params)
            and params.get("encoder", self.encoder) is None
        ):
            params["encoder"] = FieldEncoder()
        return super().set_params(**params)

    def _check_parameters(self) -> None:
        kinds = reversed(type(self).__mro__)
        own = {name: rule for kind in kinds for name, rule in vars(kind).get("_rules", {}).items()}
        check_parameters(self, RULES | own)

    @contextmanager
    def _draft(self, keep_state: bool = False) -> Iterator[Self]:
        """Yield a twin to fit, whose state becomes this model's only if the fit completes."""
        self._check_parameters()
        fitted = [name for name in vars(self) if name.endswith("_") or name in _HIDDEN_STATE]
        draft = copy.copy(self)
        if keep_state and self.__sklearn_is_fitted__():
            draft.encoder_ = copy.deepcopy(self.encoder_)
            draft._heads = [weights.copy() for weights in self._trainable_heads()]
        else:
            for name in fitted:
                delattr(draft, name)
        yield draft
        self.__dict__ = draft.__dict__

    @contextmanager
    def _stream(self) -> Iterator[Self]:
        """Yield the model for one more chunk: a draft for the first, and later itself."""
        if not self.__sklearn_is_fitted__():
            with self._draft() as draft:
                yield draft
        else:
            self._check_parameters()
            self._trainable_heads()
            yield self

    def _trainable_heads(self) -> list[Weights]:
        if not self._heads[0].trainable:
            raise ValueError(
                "This model was saved without its training state, so it can only predict."
            )
        if getattr(self, "n_factors", "auto") not in ("auto", self._heads[0].n_factors):
            raise ValueError(
                "n_factors has changed since this model was fitted. Fit a clone instead."
            )
        return self._heads

    def _peek_generator(self) -> tuple[np.random.Generator, int]:
        """Return this call's random stream, and the seed to keep for the next if it succeeds."""
        seed = getattr(self, "_seed", None)
        if seed is None:
            seed = check_random_state(self.random_state).randint(2**31 - 1)
        rng = np.random.default_rng(seed)
        return rng, int(rng.integers(2**53))

    def _working_encoder(self) -> FieldEncoder:
        """Return the fitted encoder or else a new one, with the current `fields`."""
        encoder = getattr(self, "encoder_", None) or self._new_encoder()
        if self.fields is not None:
            encoder.fields = self.fields
        return encoder

    def _new_encoder(self) -> FieldEncoder:
        return FieldEncoder() if self.encoder is None else clone(self.encoder)

    def _adopt_encoder(self, encoder: FieldEncoder) -> None:
        self.encoder_, self.n_features_in_ = encoder, encoder.n_features_in_
        if hasattr(encoder, "feature_names_in_"):
            self.feature_names_in_ = encoder.feature_names_in_

    def _encode(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self.encoder_._encode(X, type(self).__name__)

    @property
    def _n_threads(self) -> int:
        return 1 if self.n_jobs is None else effective_n_jobs(self.n_jobs)

    def _n_held_out(self, n_rows: int) -> int:
        wanted = (
            n_rows >= LEAST_ROWS_TO_HOLD_OUT
            if self.early_stopping == "auto"
            else self.early_stopping
        )
        return min(int(n_rows * self.validation_fraction), self._most_held_out) if wanted else 0

    def _new_heads(self, n_heads: int) -> list[Weights]:
        """Allocate zero weights, after refusing a model that is too large."""
        n_features, n_fields = len(self.encoder_._vocabulary), self.encoder_._n_fields
        n_factors = self._n_factors()
        if self._works_by_field:
            inferred = getattr(self.encoder_._layout, "inferred", False)
            if n_fields > (most := MOST_INFERRED_FIELDS if inferred else MOST_FIELDS):
                raise ValueError(
                    f"X has {n_fields:,} {'inferred ' * inferred}fields, and {type(self).__name__} "
                    f"takes {most:,}. Pass fields= with the field of each column, or pass the raw "
                    "frame, with a list column for each field that holds several values."
                )
        n_rows = n_features + N_HOT * self._n_threads * (self._n_threads > 1)
        check_size(
            2 * n_heads * n_rows * (BLOCKS[self._block].row_length(n_fields, n_factors) + RECORD),
            f"The model has {n_features:,} features in {n_fields:,} fields: lower n_factors, or "
            "pass encoder=FieldEncoder(max_features=...) or a higher min_count.",
        )
        heads = [Weights.create(self._block, n_factors, n_fields, n_rows) for _ in range(n_heads)]
        self._silence(heads, np.arange(n_features))
        return heads

    def _n_factors(self) -> int:
        n_factors = getattr(self, "n_factors", 0)
        return self._auto_factors() if n_factors == "auto" else int(n_factors)

    def _auto_factors(self) -> int:
        raise NotImplementedError

    def _silence(self, heads: list[Weights], features: np.ndarray) -> None:
        """Models that give some fields no linear weights freeze those here."""

    def _grow(self, admitted: np.ndarray) -> None:
        """Give weights to newly admitted features."""
        vocabulary = self.encoder_._vocabulary
        parents = (
            self.encoder_._unknowns()[0][vocabulary.fields[admitted]] if len(admitted) else admitted
        )
        for weights in self._heads:
            weights.add_fields(self.encoder_._n_fields)
            weights.make_room(len(vocabulary))
            renew(weights, admitted, parents)
        self._silence(self._heads, admitted)

    def _untrained_unknowns(self, weights: Weights) -> Untrained:
        return untrained_unknowns(weights, self.encoder_._families(), *self.encoder_._unknowns())

    def _fill_unknowns(self) -> None:
        for weights in self._heads:
            fill_unknowns([weights], self._untrained_unknowns(weights))

    def _forget(self, n_rows: int) -> None:
        """Discount the past by the passing of this many rows."""
        if self.half_life is not None:
            kept = 0.5 ** (n_rows / self.half_life)
            self.encoder_._vocabulary.counts *= kept
            for weights in self._heads:
                discount_sums(weights, kept)
                weights.visits *= np.float32(kept)
                weights.n_seen *= kept

    def _record_chunk(self, train_loss: float, loss_before: float) -> None:
        self.n_iter_ += 1
        record = {"epoch": self.n_iter_, "train_loss": train_loss, "validation_loss": loss_before}
        for name, value in record.items():
            self.history_[name].append(float(value))

    def _base_recipe(self, rate: float, factor_rate: float) -> Recipe:
        return Recipe(
            rate,
            factor_rate,
            patience=self.n_iter_no_change,
            tol=self.tol,
            n_threads=self._n_threads,
            verbose=bool(self.verbose),
        )

    def _by_column(self, tables: list[np.ndarray]) -> np.ndarray:
        """Stack the heads' tables, in the columns and units of `encoder_.transform`."""
        encoder, scales = self.encoder_, self.encoder_._scales()
        tables = [table[: len(encoder._vocabulary)] for table in tables]
        if scales is not None:
            tables = [(table.T * scales.astype(np.float32)).T for table in tables]
        return np.array([encoder._by_output(table) for table in tables])

    def _coefficients(self) -> np.ndarray:
        check_is_fitted(self)
        return self._by_column([weights.records[:, WEIGHT] for weights in self._heads])

    def _factors(self) -> np.ndarray:
        check_is_fitted(self)
        factors = self._by_column([weights.by_vector(weights.factors) for weights in self._heads])
        return (factors[0] if len(factors) == 1 else factors) * self._factor_unit

    @property
    def _factor_unit(self) -> float:
        """What turns the kernels' factors into those of the score that the user sees."""
        return 1.0

    @property
    def fields_(self) -> np.ndarray:
        """The field of each column of `encoder_.transform(X)`; for sparse `X`, of its own."""
        check_is_fitted(self)
        return self.encoder_.fields_

    def _check_state(self) -> None:
        """Refuse loaded state that could lead a kernel out of bounds."""
        self._check_parameters()
        self.encoder_._check_state()
        require(
            {name: type(own) for name, own in self.history_.items()}
            == dict.fromkeys(new_history(), list),
            "history",
        )
        kinds = {
            (w.block, w.n_factors, w.trainable, w.network and tuple(w.network.sizes))
            for w in self._heads
        }
        require(len(kinds) == 1 and self._heads[0].block == self._block, "model kind")
        for weights in self._heads:
            weights.check(len(self.encoder_._vocabulary), self.encoder_._n_fields)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_heads")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
