"""The arrays of one fitted score, and scoring with them."""

import copy
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._kernels.ffm import FFM
from .._kernels.fm import FM
from .._kernels.linear import Linear
from .._kernels.optimisers import FIRST_SUM, RECORD, SUMS, WEIGHT
from .._kernels.pooling import Wiring, pool
from .._kernels.rows import Rows, keep_entries
from .._kernels.sweep import add_scores
from .._kernels.vectors import aligned_zeros, padded
from .._threads import ThreadPool
from .._validation import require, require_array
from .network import Network

BLOCKS: dict[str, Any] = {"linear": Linear, "fm": FM, "ffm": FFM}
MOST_FACTORS = 512
MOST_FIELDS = 2000  # for FFM and the networks, whose work on a row grows with the fields
WORK_PER_CALL = 3e7  # multiplications between chances for Ctrl-C


def memory_limit() -> float:
    """Return the bytes that this process can hope to hold."""
    if not hasattr(os, "sysconf"):
        return np.inf
    import resource

    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return physical if cap == resource.RLIM_INFINITY else min(cap, physical)


def check_size(n_floats: int, advice: str, subject: str = "Training") -> None:
    if 4 * n_floats > (limit := memory_limit()):
        raise ValueError(
            f"{subject} would need {4 * n_floats / 1e9:,.1f} GB, and {limit / 1e9:,.1f} GB is all "
            f"there is. {advice}"
        )


def aligned_copy(array: np.ndarray, n_rows: int | None = None) -> np.ndarray:
    """Return a writable copy on a cache line, with zero rows added up to `n_rows`."""
    copied = aligned_zeros(n_rows or len(array), *array.shape[1:])
    copied[: len(array)] = array
    return copied


@dataclass
class Weights:
    """`score = block(rows) + network(pooled embeddings)`. The tables may have spare rows."""

    block: str
    n_factors: int
    n_fields: int
    bias: np.ndarray  # float32 (1, RECORD)
    records: np.ndarray  # float32 (n_rows, RECORD), or one column without the training state
    factors: np.ndarray  # float32 (n_rows, row_length)
    visits: np.ndarray  # float32 (n_rows,): the weight of the training rows that held a feature
    network: Network | None = None
    wiring: Wiring | None = None
    n_seen: float = 0.0  # the weight of all the training rows

    @classmethod
    def create(cls, block: str, n_factors: int, n_fields: int, n_rows: int) -> "Weights":
        bias, records = aligned_zeros(1, RECORD), aligned_zeros(n_rows, RECORD)
        bias[:, SUMS] = records[:, SUMS] = FIRST_SUM
        factors = aligned_zeros(n_rows, BLOCKS[block].row_length(n_fields, n_factors))
        return cls(block, n_factors, n_fields, bias, records, factors, aligned_zeros(n_rows))

    def check(self, n_features: int, n_fields: int) -> None:
        require(self.block in BLOCKS and self.n_fields == n_fields, "model kind")
        require(0 <= self.n_factors <= MOST_FACTORS, "n_factors")
        require(self.n_factors or (self.block == "linear" and not self.network), "n_factors")
        length = BLOCKS[self.block].row_length(n_fields, self.n_factors)
        require_array(self.bias, np.float32, (1, RECORD), "bias")
        require_array(self.records, np.float32, (None, RECORD if self.trainable else 1), "weights")
        require_array(self.factors, np.float32, (len(self.records), length), "factors")
        require_array(self.visits, np.float32, (len(self.records) * self.trainable,), "visits")
        require(len(self.records) >= n_features, "table size")
        require(self.wiring or not self.network, "wiring")
        n_inputs = self.network.sizes[0] if self.network else length
        if self.network:
            self.network.check()
            require(self.network.moments.size or not self.trainable, "network moments")
        if self.wiring:
            places, level_places, levels = self.wiring
            require_array(places, np.int64, (n_fields,), "wiring")
            require_array(levels, np.float32, (None,), "wiring")
            require_array(level_places, np.int64, levels.shape, "wiring")
            require(self.block != "ffm" and self.n_factors, "wiring")
            require(
                (places <= n_inputs - length).all() and (level_places < n_inputs).all(), "wiring"
            )

    @property
    def trainable(self) -> bool:
        return self.records.shape[1:] == (RECORD,)

    def arrays(self) -> list[np.ndarray]:
        """Return what a copy of the best weights must hold."""
        dense = [self.network.parameters, self.network.statistics] if self.network else []
        return [self.bias, self.records, self.factors, *dense]

    def copy(self) -> "Weights":
        tables: dict[str, Any] = {
            name: aligned_copy(getattr(self, name))
            for name in ("bias", "records", "factors", "visits")
        }
        return replace(self, **tables, network=copy.deepcopy(self.network))

    def trimmed(self, n_features: int, training_state: bool) -> "Weights":
        """Return a view without spare rows, and perhaps with only what scoring needs."""
        kept = replace(
            self,
            records=self.records[:n_features],
            factors=self.factors[:n_features],
            visits=self.visits[:n_features],
        )
        if not training_state:
            kept.records, kept.visits = np.ascontiguousarray(kept.records[:, :1]), kept.visits[:0]
            kept.network = self.network and replace(
                self.network, moments=np.zeros((2, 0), np.float32)
            )
        return kept

    def part(self, features: np.ndarray) -> "Weights":
        """Return a copy with only these rising features, numbered from 0."""
        part = replace(
            self,
            records=self.records[features],
            factors=self.factors[features],
            visits=self.visits[:0],
        )
        if self.wiring:
            own = features[features < len(self.wiring.levels)]
            part.wiring = Wiring(
                self.wiring.places, self.wiring.level_places[own], self.wiring.levels[own]
            )
        return part

    def make_room(self, n_rows: int) -> None:
        """Make the tables writable, with at least `n_rows` rows. They grow by half at a time."""
        held = len(self.records)
        if n_rows > held or not all(
            array.flags.writeable for array in (*self.arrays(), self.visits)
        ):
            size = max(n_rows, held + held // 2) if n_rows > held else held
            check_size(
                2 * size * (self.factors.shape[1] + RECORD), "Set max_features on the encoder."
            )
            self.bias, self.visits = aligned_copy(self.bias), aligned_copy(self.visits, size)
            self.records, self.factors = (
                aligned_copy(self.records, size),
                aligned_copy(self.factors, size),
            )
            self.records[held:, SUMS] = FIRST_SUM
            self.network = copy.deepcopy(self.network)

    def add_fields(self, n_fields: int) -> None:
        """Make room for more crosses, which stay out of the network."""
        if n_fields > self.n_fields:
            factors = aligned_zeros(
                len(self.factors), BLOCKS[self.block].row_length(n_fields, self.n_factors)
            )
            factors[:, : self.factors.shape[1]] = self.factors
            if self.wiring:
                places = np.append(self.wiring.places, [-1] * (n_fields - self.n_fields))
                self.wiring = self.wiring._replace(places=places)
            self.factors, self.n_fields = factors, n_fields

    def by_vector(self, table: np.ndarray) -> np.ndarray:
        """View rows laid out like the factors' as (n_rows, vectors a row, n_factors)."""
        n_vectors, width = self.n_fields if self.block == "ffm" else 1, padded(self.n_factors)
        strips = table[:, : n_vectors * width]
        return strips.reshape(len(strips), n_vectors, width)[..., : self.n_factors]

    def pooled(self, rows: Rows, field: int | None = None) -> np.ndarray:
        """Return each row's `sum_i x_i v_i`, over one field or all, in the shape of `by_vector`."""
        if field is not None:
            rows = keep_entries(rows, rows.fields[rows.features] == field)
        matrix = sparse.csr_matrix(
            (rows.full_values, rows.features.view(np.int32), rows.offsets),
            (rows.n_rows, len(self.factors)),
        )
        return self.by_vector(matrix @ self.factors)

    def rescale(self, scale: float, shift: float) -> None:
        """Make every score `scale * score + shift`."""
        self.records[:, WEIGHT] *= scale
        self.bias[0, WEIGHT] = self.bias[0, WEIGHT] * scale + shift
        stretch = 1.0 if self.block == "linear" else scale**0.5
        self.factors *= np.float32(stretch)
        if self.network:
            layers = self.network.layers(self.network.parameters)
            layers[0].weights[:] /= stretch
            layers[-1].weights[:] *= scale
            layers[-1].bias[:] *= scale

    def model(self, longest: int = 0, block: str | None = None) -> Any:
        """Return the kernels' view, with scratch of its own for training on rows this long."""
        linear = Linear(self.bias, self.records)
        return BLOCKS[block or self.block].build(
            linear, self.factors, self.n_factors, self.n_fields, longest
        )

    def rows_per_call(self, rows: Rows) -> int:
        work = len(rows.features) / max(rows.n_rows, 1) * (self.factors.shape[1] + 16) + 16
        work += self.n_fields * self.factors.shape[1] * (self.block == "ffm")
        work += len(self.network.parameters) / 4 if self.network else 0
        return int(WORK_PER_CALL / work) + 1

    def scores(self, rows: Rows, n_threads: int = 1) -> np.ndarray:
        scores = np.zeros(rows.n_rows, np.float32)
        step = min(self.rows_per_call(rows), max(rows.n_rows // n_threads + 1, 2048))
        starts = range(0, rows.n_rows, step)
        tasks = [
            partial(self._score_slice, rows, start, scores[start : start + step])
            for start in starts
        ]
        with ThreadPool(min(n_threads, len(tasks))) as threads:
            threads.run(tasks)
        return scores

    def _score_slice(self, rows: Rows, start: int, scores: np.ndarray) -> None:
        order = np.arange(start, start + len(scores))
        add_scores(self.model(), rows, order, None, scores)
        for at in range(0, len(order) if self.network else 0, 192):  # few enough to stay in cache
            batch = order[at : at + 192]
            outputs = self.network.predict(self.network_inputs(rows, batch))  # type: ignore[union-attr]
            scores[at : at + 192] += outputs[:, 0]

    def network_inputs(self, rows: Rows, order: np.ndarray) -> np.ndarray:
        assert self.network
        inputs = np.zeros((len(order), self.network.sizes[0]), np.float32)
        pool(self.model(block="fm"), self.wiring, rows, order, None, inputs)
        return inputs
