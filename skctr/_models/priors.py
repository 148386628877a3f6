"""The Gaussian priors of a model's parameters. `_solvers/priors.py` learns them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._encoding.encoding import N_PRIOR_GROUPS
from .._support.documents import Document
from .._support.validation import require_array


@dataclass
class Priors:
    linear: np.ndarray  # float64 (n_prior_groups,): the precision of each group's weights
    factors: np.ndarray  # float32 (n_fields, row length): that of each factor of each field
    curvature_shares: np.ndarray  # like `factors`: how a feature's curvature spreads over them
    # Like `factors`: the mean square and the variance, in a row, of what each factor multiplies.
    partner_squares: np.ndarray
    partner_variances: np.ndarray
    dispersion: float  # the residuals' variance, as a multiple of what the loss assumes
    temperature: float  # multiplies the posterior variances; at 0 the priors are a fixed penalty

    @property
    def are_fixed(self) -> bool:
        """Whether they are a plain L2 penalty, which is not learned and has no posterior."""
        return not self.temperature

    def add_fields(self, n_groups: int, n_fields: int, row_length: int) -> None:
        """Give new fields the median priors."""
        extra = (0, n_fields - len(self.factors)), (0, row_length - self.factors.shape[1])
        self.linear = np.pad(self.linear, (0, n_groups - len(self.linear)), "median")
        self.factors = np.pad(self.factors, extra, "median" if row_length else "constant")
        self.curvature_shares = np.pad(self.curvature_shares, extra, constant_values=1)
        self.partner_squares = np.pad(self.partner_squares, extra)
        self.partner_variances = np.pad(self.partner_variances, extra)

    def to_document(self) -> Document:
        return {
            "linear": self.linear.reshape(len(self.factors), -1),
            "factors": self.factors,
            "curvature_shares": self.curvature_shares,
            "partner_squares": self.partner_squares,
            "partner_variances": self.partner_variances,
            "dispersion": self.dispersion,
            "temperature": self.temperature,
        }

    @classmethod
    def from_document(cls, document: Document, n_fields: int, row_length: int) -> Self:
        keys = "factors", "curvature_shares", "partner_squares", "partner_variances"
        by_factor = [document[key] for key in keys]
        linear = document["linear"]
        require_array(linear, np.float64, (n_fields, N_PRIOR_GROUPS), "priors")
        for array in by_factor:
            require_array(array, np.float32, (n_fields, row_length), "priors")
        factors, shares, squares, variances = by_factor
        dispersion = float(document["dispersion"])
        temperature = float(document["temperature"])
        return cls(linear.ravel(), factors, shares, squares, variances, dispersion, temperature)
