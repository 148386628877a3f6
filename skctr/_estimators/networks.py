"""What Wide&Deep and DeepFM share: a network over pooled embeddings, added to a shallow score."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from knobs import K

from .._kernels.optimisers import WEIGHT
from .._kernels.pooling import Wiring
from .._kernels.vectors import padded
from .._training.epochs import Epochs
from .._training.growth import discount_sums
from .._training.network import Network
from .._training.recipe import Recipe
from .._training.trainers import Trainer
from .._training.weights import Weights, check_size
from .._validation import Rule, one_of
from .fitting import Fitting
from .pointwise import Pointwise
from .workload import Summary, Workload

ROWS_PER_CHECK = 250_000  # a network can collapse within an epoch


class WithNetwork(Pointwise):
    _rules: ClassVar[dict[str, Rule]] = {"solver": one_of("adam", "adagrad")}
    _works_by_field = True
    activation: str
    batch_norm: bool
    batch_size: int | str
    dropout: float
    hidden_layer_sizes: tuple[int, ...]

    def _embedded_fields(self) -> list[int]:
        """Return the fields whose embeddings enter the network."""
        return list(range(self.encoder_._n_fields))

    def _scaled_fields(self) -> list[int]:
        """Return the fields whose numbers also enter it, as quantiles."""
        return []

    def _add_network(self, weights: Weights, rng: np.random.Generator) -> None:
        embedded, scaled = self._embedded_fields(), self._scaled_fields()
        width, fields = padded(weights.n_factors), self.encoder_._all_fields()
        places = np.full(weights.n_fields, -1)
        places[embedded] = width * np.arange(len(embedded))
        n_levels = max((fields[at].unknown + 1 + fields[at].n_reserved for at in scaled), default=0)
        weights.wiring = Wiring(places, np.full(n_levels, -1), np.zeros(n_levels, np.float32))
        for place, field in enumerate((fields[at] for at in scaled), width * len(embedded)):
            knots = slice(field.unknown + 1, field.unknown + 1 + field.n_reserved)
            weights.wiring.level_places[knots] = place
            weights.wiring.levels[knots] = np.linspace(1, 0, field.n_reserved)[::-1] - 0.5
        live = np.append(
            np.tile(np.arange(width) < weights.n_factors, len(embedded)), np.ones(len(scaled), bool)
        )
        sizes = [len(live), *map(int, self.hidden_layer_sizes), 1]
        check_size(8 * Network.count(sizes), "Lower hidden_layer_sizes or n_factors.")
        weights.network = Network.create(sizes, self.activation, bool(self.batch_norm), live, rng)

    def _pretrain(self, work: Workload, trainers: list[Trainer]) -> None:
        """Fit the embeddings as an FM first: far quicker, and a network finds products slowly."""
        if K.get("nopre"):
            return
        first, rng = trainers[0].priors.precisions.max(), trainers[0].rng
        views = [replace(weights, block="fm", network=None) for weights in self._heads]
        recipe = replace(Fitting._recipe(self, work.summary, first), n_threads=1, verbose=False)
        shallow = work.trainers(views, recipe, rng)
        for trainer, view, own in zip(trainers, views, shallow, strict=True):
            assert trainer.priors
            own.priors, trainer.priors.weights = trainer.priors, view
        epochs = Epochs(views, shallow, rng)
        self._run(work, epochs)
        if K.get("v"):
            print("pre", epochs.n_epochs, epochs.best_loss)
        for trainer, best in zip(trainers, epochs.best, strict=True):
            weights, priors = trainer.weights, trainer.priors
            priors.weights = weights
            weights.records[:, WEIGHT], weights.factors[:] = best.records[:, WEIGHT], best.factors
            layers = weights.network.layers(weights.network.parameters)
            if weights.block == "fm":
                layers[-1].weights[:] *= K.get("last", 0.1)
            layers[0].weights[:] *= K.get("first", 4)
            np.minimum(priors.precisions, K.get("pcap", 1e9) * first, out=priors.precisions)
            if K.get("redraw"):
                v = weights.by_vector(weights.factors)
                v += (
                    rng.normal(size=v.shape)
                    * K["redraw"]
                    / first**0.5
                    * (weights.visits > K.get("rv", 0))[:, None, None]
                ).astype("f4")
            priors.temperature *= K.get("nT", 0.6)
            priors.hold_factors = K.get("hold", 1)
            discount_sums(weights, K.get("disc", 1))
            priors.apply()

    def _stated_rates(self) -> dict[str, Any]:
        auto = K.get("dr", 3e-3) if self.solver == "adam" else 1e-2
        return {"dense_rate": auto if self.learning_rate == "auto" else float(self.learning_rate)}

    def _recipe(self, summary: Summary, precision: float | None = None) -> Recipe:
        recipe = super()._recipe(summary, precision)
        auto_batch = int(np.clip(summary.n_rows // 16, 16, 256))
        return replace(
            recipe,
            rows_per_check=ROWS_PER_CHECK,
            grace=K.get("ngrace", 3),
            fall=K.get("fall", 0.8),
            batch_size=auto_batch if self.batch_size == "auto" else int(self.batch_size),
            dropout=float(self.dropout),
            dense_solver=self.solver,
            dense_decay=K.get("wd", 0),
            embedding_rate=recipe.factor_rate * K.get("le", 0.2),
        )
