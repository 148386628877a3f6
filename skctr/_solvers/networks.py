"""The default solver of the models with dense terms."""

from dataclasses import dataclass, replace

import numpy as np

from .. import _constants as constants
from .._data.dataset import Summary
from .._kernels.layers import POOLED, SOURCE
from .._models.fm import FM
from .._models.growth import draw_factors
from .._models.model import Model
from .._models.pooling import Pooling
from .._training.steps import Sampler
from .bayes import BayesianSolver, start_learning
from .epochs import EpochLoop, Stage
from .prior_learner import PriorLearner, starting_precision
from .priors import sampler_of
from .stochastic import Fit


@dataclass
class _RisingNoise:
    """Raises the noise as far as the held rows find the scores too confident.

    A network learns much sooner under little noise, and needs more only once it overfits.
    """

    learner: PriorLearner
    loop: EpochLoop

    def samplers(self) -> tuple[Sampler | None, ...]:
        calm_scale, power = constants.NOISE_RISE
        rise = (calm_scale / self.loop.best[0].scale) ** power
        rise = float(np.clip(rise, 1, 1 / constants.NETWORK_TEMPERATURE))
        return tuple(
            sampler_of(model, self.learner.data.loss, rise) for model in self.learner.models
        )

    def end_epoch(self, estimates: list[Model], mean_loss: float) -> None:
        self.learner.end_epoch(estimates, mean_loss)


class NetworkSolver(BayesianSolver):
    """Fits the embeddings and their priors as an FM, and then the whole model under those priors.

    An FM's epoch is far quicker, and a network finds products of embeddings only slowly.
    """

    def epoch_budget(self, summary: Summary) -> int:
        return self.max_epochs or super().epoch_budget(summary) * 3 // 2  # for one more stage

    def epoch_price(self, summary: Summary) -> float:
        return constants.NETWORK_PRICE * super().epoch_price(summary)

    def _train_cold(
        self, models: list[Model], fit: Fit, max_epochs: int
    ) -> tuple[EpochLoop, Stage, PriorLearner]:
        pretrained = None
        if fit.data.validates and max_epochs > 1:
            n_epochs = min(max_epochs // 2, constants.PRETRAINING_EPOCHS)
            pretrained, stage, learner = self._pretrain(list(map(_machine, models)), fit, n_epochs)
            if fit.progress.interrupted:  # the best model so far is an FM
                return pretrained, stage, learner
            pretrained.restart_from_best()
            for machine, model in zip(pretrained.live, models, strict=True):
                _hand_over(machine, model, starting_precision(models, fit.data), fit.rng)
            learner.models = models
            learner.apply()
        else:
            learner = _start(models, fit, max_epochs)
        stage = self._stage(models, fit, learner)
        loop = fit.loop(models)
        noise = _RisingNoise(learner, loop) if pretrained else learner
        stage = replace(stage, tolerance=0, warm_up=constants.NETWORK_WARM_UP, regulariser=noise)
        fit.run(loop, self.stopping(stage, fit.data.summary))
        has_fm = models[0].row_term.has_pairs
        if has_fm and pretrained and not loop.beats(pretrained, constants.NETWORK_LEAD):
            for machine, model in zip(pretrained.best, loop.best, strict=True):
                _fall_back(machine, model)
            loop.n_best_passes = pretrained.n_best_passes
        return loop, stage, learner

    def _pretrain(
        self, machines: list[Model], fit: Fit, max_epochs: int
    ) -> tuple[EpochLoop, Stage, PriorLearner]:
        learner, loop = _start(machines, fit, max_epochs), fit.loop(machines)
        stage = self._stage(machines, fit, learner)
        stage = replace(stage, steps=replace(stage.steps, l1=0.0), warm_up=learner.warm_up + 2)
        stage = replace(stage, tolerance=constants.PRETRAINING_TOLERANCE)
        fit.run(loop, replace(stage, patience=2, tol=constants.PRETRAINING_TOL), max_epochs)
        return loop, stage, learner


def _machine(model: Model) -> Model:
    """Return an FM over the model's own table.

    Its pooling has it trained in mini-batches, which give the same bits on any number of threads.
    """
    nothing = Pooling.side_by_side(model.table.n_fields, model.table.n_factors, [], [])
    return Model(model.table, [model.terms[0], FM()], nothing)


def _start(models: list[Model], fit: Fit, max_epochs: int) -> PriorLearner:
    return start_learning(
        models, fit, int(np.clip(max_epochs // 4, 1, constants.PRETRAINING_WARM_UP))
    )


def _fall_back(machine: Model, model: Model) -> None:
    """Make the model score as its FM did. Its dense terms are silenced, and can still learn."""
    model.table, model.scale, model.shift = machine.table, machine.scale, machine.shift
    for term in model.dense_terms:
        last = term.layers(term.parameters)[-1]
        last.weights[:] = last.bias[:] = 0


def _hand_over(machine: Model, model: Model, precision: float, rng: np.random.Generator) -> None:
    """Start the dense terms beside the trained embeddings, whose priors began at `precision`."""
    table, priors = model.table, machine.priors
    assert priors
    model.priors, priors.temperature = priors, constants.NETWORK_TEMPERATURE * priors.temperature
    table.discount_accumulators(constants.PRETRAINING_KEPT)
    squares = np.einsum("ij,ij->i", table.factors, table.factors) / table.n_factors
    faded = np.average(squares, weights=table.counts) * precision < constants.PRUNED_SIZE
    pruned = faded and table.by_vector(priors.factors).min() > 2 * precision
    if pruned:  # the FM found no pairs, and its factors would leave the network blind
        priors.factors[:], table.factors[:] = precision, 0
        draw_factors(
            table, np.flatnonzero(table.counts), constants.FACTOR_STD / precision**0.5, rng
        )
    for term in model.dense_terms:
        layers = term.layers(term.parameters)
        for layer, source in zip(layers, term.layout.plan[:, SOURCE], strict=True):
            layer.weights[:] *= constants.INPUT_GAIN if source == POOLED else 1
        if model.row_term.has_pairs and not pruned:
            layers[-1].weights[:] *= constants.OUTPUT_GAIN
