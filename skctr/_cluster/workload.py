"""The rows of a fit as blocks on the workers, trained a round at a time."""

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from .._estimators.pointwise import Pointwise
from .._estimators.workload import PROBE_ROWS, Summary, Visits, Workload
from .._threads import ThreadPool
from .._training.merging import Merger, merge_networks
from .._training.recipe import Recipe
from .._training.trainers import Trainer
from .._training.weights import Weights
from . import blocks
from .calls import submit

BLOCK_ROWS = 200, 100_000  # the least and the most


class Placed(NamedTuple):
    block: Any  # futures
    features: Any
    worker: str | None


class ClusterWorkload(Workload):
    """The units to train on are rounds, in which every worker learns from one block."""

    def __init__(
        self,
        client: Any,
        model: Pointwise,
        partitions: list[Any],
        sizes: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.client, self.task, self.n_features = (
            client,
            model._task,
            len(model.encoder_._vocabulary),
        )
        client.wait_for_workers(1)
        self.workers = sorted(client.nthreads())
        n_rows, ends = int(sizes.sum()), np.cumsum(sizes)
        n_held = model._n_held_out(n_rows)
        held_ends = (
            (ends - n_rows + n_held).clip(0)
            if model.validation_split == "last"
            else ends * n_held // n_rows
        )
        held_sizes, seeds = np.diff(held_ends, prepend=0), rng.integers(2**53, size=len(sizes))
        homes = (ends - sizes // 2 - 1).clip(0) * len(self.workers) // n_rows
        encoded = [
            submit(
                client,
                blocks.encode,
                part,
                worker=self.workers[home],
                model=model,
                n_held=int(n),
                seed=seed,
            )
            for part, home, n, seed in zip(partitions, homes, held_sizes, seeds, strict=True)
        ]
        n_rounds = 4 * max(
            len(self.workers), 2
        )  # in an epoch, unless the blocks get too large or small
        size = np.clip(n_rows / len(self.workers) / n_rounds, *BLOCK_ROWS)
        self.rounds = self._rounds(encoded, sizes - held_sizes, size, False, rng)
        self.chosen = np.arange(len(self.rounds))
        self.rounds += self._rounds(encoded, held_sizes, size, True, rng)
        self.held = np.arange(len(self.chosen), len(self.rounds))
        self.validation = self._gathered(encoded, True, 1) if n_held else None
        self.probe = self._gathered(encoded, False, -(-n_rows // PROBE_ROWS))
        summaries, totals = zip(
            *client.gather(
                [submit(client, blocks.summary_of, part, task=self.task) for part in encoded]
            ),
            strict=True,
        )
        _, entries, energies, means = zip(*summaries, strict=True)
        energy = float(np.average(energies, weights=sizes))
        self.summary = Summary(n_rows, sum(entries), energy, np.average(means, 0, totals))
        self.weighted = (
            list(totals) != sizes.tolist() or getattr(model, "class_weight", None) is not None
        )

    def _place(self, block: Any, worker: str | None) -> Placed:
        return Placed(block, submit(self.client, blocks.features_of, block), worker)

    def _gathered(self, encoded: list[Any], held: bool, step: int) -> Any:
        picks = [
            submit(self.client, blocks.pick, part, held=held, start=0, step=step)
            for part in encoded
        ]
        return self._place(submit(self.client, blocks.gather, *picks), None)

    def _rounds(
        self,
        encoded: list[Any],
        sizes: np.ndarray,
        size: float,
        held: bool,
        rng: np.random.Generator,
    ) -> list[list[Placed]]:
        """Give each worker a run of neighbouring blocks, which it goes through in random order."""
        counts = np.rint(sizes / size).astype(int).clip(sizes > 0).tolist()
        cuts = [
            (part, start, n) for part, n in zip(encoded, counts, strict=True) for start in range(n)
        ]
        lanes = []
        for worker, own in zip(
            self.workers, np.array_split(np.arange(len(cuts)), len(self.workers)), strict=True
        ):
            futures = [
                submit(
                    self.client, blocks.cut, part, worker=worker, held=held, start=start, step=step
                )
                for part, start, step in (cuts[at] for at in rng.permutation(own))
            ]
            lanes.append([self._place(future, worker) for future in futures])
        return [list(filter(None, together)) for together in zip_longest(*lanes)]

    def visits(self, units: np.ndarray, power: int = 1) -> Visits:
        counts, total = np.zeros(self.n_features), 0.0
        for unit in units:
            futures = [
                submit(self.client, blocks.visits_of, own.block, power=power)
                for own in self.rounds[unit]
            ]
            for visits in self.client.gather(futures):
                counts[visits.features] += visits.counts
                total += visits.total
        return Visits(np.flatnonzero(counts), counts[counts > 0], total)

    def trainers(
        self, heads: list[Weights], recipe: Recipe, rng: np.random.Generator
    ) -> list[Trainer]:
        # The workers share each mini-batch, so a network takes as many steps as on one machine.
        size = max(recipe.batch_size // len(self.workers), min(recipe.batch_size, 32))
        recipe = replace(recipe, batch_size=size)
        return [
            _RoundTrainer(weights, self, head, recipe, rng) for head, weights in enumerate(heads)
        ]

    def _apply(
        self, placed: Any, function: Callable[..., Any], heads: list[Weights], extras: tuple
    ) -> Any:
        features = placed.features.result()
        parts = [weights.part(features) for weights in heads]
        return submit(
            self.client, blocks.apply, placed.block, method=function, heads=parts, extras=extras
        ).result()

    def on_validation(
        self, function: Callable[..., Any], heads: list[Weights], *arguments: Any
    ) -> Any:
        return self._apply(self.validation, function, heads, arguments)

    def on_probe(self, function: Callable[..., Any], heads: list[Weights], *arguments: Any) -> Any:
        return self._apply(self.probe, function, heads, arguments)


class _RoundTrainer(Trainer):
    least_to_cool = 4

    def __init__(
        self,
        weights: Weights,
        work: ClusterWorkload,
        head: int,
        recipe: Recipe,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(weights, 0, recipe, rng)
        self.work, self.head, self.merger = work, head, Merger(*weights.factors.shape)

    def _run(self, order: np.ndarray, threads: ThreadPool) -> float:
        return sum(self._round(self.work.rounds[unit]) for unit in order)

    def _round(self, placed: list[Placed]) -> float:
        client, weights = self.work.client, self.weights
        state = {name: getattr(self, name) for name in ("pace", "heat", "n_passes", "sampler")}
        shared = {"task": self.work.task, "head": self.head, "recipe": self.recipe, "state": state}
        lessons = client.gather(
            [
                submit(
                    client,
                    blocks.learn,
                    own.block,
                    worker=own.worker,
                    start=weights.part(features),
                    seed=self.rng.integers(2**53),
                    **shared,
                )
                for own, features in zip(
                    placed, client.gather([own.features for own in placed]), strict=True
                )
            ]
        )
        changes = [lesson.change for lesson in lessons]
        self.merger.merge(weights.bias, weights.records, weights.factors, changes)
        if weights.network:
            merge_networks(
                weights.network,
                [lesson.network for lesson in lessons],
                [lesson.n_rows for lesson in lessons],
            )
        return sum(lesson.loss for lesson in lessons)
