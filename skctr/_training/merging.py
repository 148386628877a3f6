"""What threads and Dask workers need to know in order to merge their steps."""

import numpy as np

from .. import _constants as constants
from .._kernels.factors.merging import Dynamics, Usage
from .._kernels.rows import Rows
from .._models.table import ParameterTable
from .steps import Steps


def usage_of(fields: np.ndarray, shares: np.ndarray, intervals: np.ndarray) -> Usage:
    """Describe features that these shares of the rows hold, merged after `intervals` rows."""
    return Usage(fields.astype(np.uint32), (shares * intervals).astype(np.float32))


def dynamics_of(table: ParameterTable, rows: Rows, steps: Steps, caution: float) -> Dynamics:
    """Describe the steps of the first model. `caution` multiplies the bound on the curvature."""
    sampler = steps.samplers[0] if steps.samplers else None
    ones = np.ones((table.n_fields, table.factors.shape[1]), np.float32)
    # By Gershgorin's theorem, no direction has more curvature than a feature times a row's entries.
    n_entries = len(rows.features) / max(rows.n_rows, 1)
    coupling = np.float32(max(caution * n_entries, constants.MIN_COUPLING))
    precisions = sampler.precisions if sampler else ones
    return Dynamics(steps.optimiser(), precisions, coupling, dispersion=np.float32(1))
