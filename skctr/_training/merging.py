"""What threads and Dask workers need to know in order to merge their steps."""

import numpy as np

from .. import _constants as constants
from .._kernels.merging import Dynamics, Usage
from .._kernels.rows import Rows
from .._models.table import ParameterTable
from .steps import Steps


def usage_of(rows: Rows, fields: np.ndarray, shares: np.ndarray, intervals: np.ndarray) -> Usage:
    """Describe features that these shares of the rows hold, merged after `intervals` rows.

    By Gershgorin's theorem, a feature in every row may meet the curvature of all a row's entries.
    """
    couplings = constants.MIN_COUPLING + shares * len(rows.features) / max(rows.n_rows, 1)
    return Usage(fields.astype(np.uint32), np.float32(shares * intervals), np.float32(couplings))


def dynamics_of(table: ParameterTable, steps: Steps) -> Dynamics:
    """Describe the steps of the first model."""
    sampler = steps.samplers[0] if steps.samplers else None
    ones = np.ones((table.n_fields, table.factors.shape[1]), np.float32)
    return Dynamics(steps.optimiser(), sampler.precisions if sampler else ones, np.float32(1))
