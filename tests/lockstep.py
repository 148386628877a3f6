"""Act out many cores on one, since a machine with few cores runs its threads mostly in turn."""

import numpy as np

from skctr import _constants as constants
from skctr._training.parallel_trainer import Share


def run_in_lockstep(trainer, order, steps, threads):
    """Stand in for `ParallelTrainer.run_part`. Every batch misses one of each other thread's."""
    n_threads, noise, summed = threads.size, steps.noise(trainer.rng), 0.0
    shares = [Share(trainer, (at, n_threads), noise, steps.optimiser()) for at in range(n_threads)]
    n_turns = max(len(order) // (n_threads * constants.EXCHANGE_ROWS), 1)
    for turn, rows in enumerate(np.array_split(order, n_turns)):
        for index, share in enumerate(shares):
            summed += share.learn(rows, len(rows) + 1, turn + index)
    for share in shares:
        share.finish()
    return summed
