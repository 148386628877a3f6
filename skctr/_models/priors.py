"""The Gaussian priors of a model's parameters. `_solvers/priors.py` learns them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._documents import Document
from .._encoding.encoding import N_PRIOR_GROUPS
from .._validation import require_array


@dataclass
class Priors:
    linear: np.ndarray  # float64 (n_prior_groups,): the precision of each group's weights
    factors: np.ndarray  # float32 (n_fields, row length): that of each factor of each field
    curvature_shares: np.ndarray  # like `factors`: how a feature's curvature spreads over them
    dispersion: float  # the residuals' variance, as a multiple of what the loss assumes
    temperature: float  # multiplies the variance of training's draws; 0 is training without noise

    def add_fields(self, n_groups: int, n_fields: int, row_length: int) -> None:
        """Give new fields the median priors."""
        extra = (0, n_fields - len(self.factors)), (0, row_length - self.factors.shape[1])
        self.linear = np.pad(self.linear, (0, n_groups - len(self.linear)), "median")
        self.factors = np.pad(self.factors, extra, "median" if row_length else "constant")
        self.curvature_shares = np.pad(self.curvature_shares, extra, constant_values=1)

    def to_document(self) -> Document:
        return {
            "linear": self.linear.reshape(len(self.factors), -1),
            "factors": self.factors,
            "curvature_shares": self.curvature_shares,
            "dispersion": self.dispersion,
            "temperature": self.temperature,
        }

    @classmethod
    def from_document(cls, document: Document, n_fields: int, row_length: int) -> Self:
        linear, factors, shares = (
            document[key] for key in ("linear", "factors", "curvature_shares")
        )
        require_array(linear, np.float64, (n_fields, N_PRIOR_GROUPS), "priors")
        require_array(factors, np.float32, (n_fields, row_length), "priors")
        require_array(shares, np.float32, (n_fields, row_length), "priors")
        dispersion, temperature = float(document["dispersion"]), float(document["temperature"])
        return cls(linear.ravel(), factors, shares, dispersion, temperature)
