"""The tuned constants of Dask workers, which merge their steps after each round."""

ROUNDS_PER_WORKER = 4  # in an epoch: momentum takes about one round a worker to deliver a step
MIN_ROUND_ROWS = 200  # of one worker
MAX_ROUND_ROWS = 100_000
WORKER_COUPLING = 2  # as for threads, but a round is far longer. At 0.3, 39 fields diverge
ENTRIES_PER_MERGE = 200  # that a worker learns from for each feature it merges, which costs as 80
FREE_BYTES = 2**23  # of parameters in an epoch, which take less time than the rounds' messages do
