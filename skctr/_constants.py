"""The solvers' tuned constants, each with its reason. They were chosen on held-out training rows.

`m` is the mean of a row's squared values, which is about its number of fields.
"""

# Epochs.
ENTRY_BUDGET = 5e8  # max_iter="auto" allows as many epochs as visit this many entries,
LEAST_AUTO_EPOCHS, MOST_AUTO_EPOCHS = 6, 150  # within these bounds
# A fit goes on while doubling its epochs would lower the loss by this share, for each entry of the
# rows. So a long fit does not spend most of its time on its last thousandth.
GAIN_PER_ENTRY = 2e-9
LARGE_GAIN = 0.015  # of the loss, which is worth an epoch on a log of any size
LINEAR_EPOCH_COST = 0.1  # of an FM's epoch
SLACK = 2e-3  # by how much, in all, epochs may fall short of their gain: a plateau can end
MIN_UPDATES = 20_000  # rows to learn from before a stall counts: a tiny epoch changes little
# Priors settle slowly. So a fit may stall for this share of its epochs, and then goes over all the
# rows for as many.
SETTLING_SHARE = 1 / 3
CLEAR_LEAD = 1.0  # standard errors by which a rival model must win: a best check is partly luck
RIVAL_FM_EPOCHS = 8  # the budget of the FM that an FFM is compared with
SMALL_VALIDATION = 30  # on n rows, a loss must be worse by (this / n)^2 more standard errors
# Up to each share of a pass, steps have this size. Ending small settles the frequent features.
ANNEALING = (0.6, 1.0), (0.8, 0.6), (0.92, 0.3), (1.0, 0.12)
AVERAGED_SHARE = 4  # the k-th check takes this / (k + 2) of the running average
HELD_RATE = 0.5  # steps on the held rows alone are shorter, or the others would be forgotten

# Steps. Rates fall with m, since all of a row's features move its score at once.
LINEAR_RATE = 0.6  # over sqrt(m)
AVERAGED_RATE = 2.0  # times that under learned priors, where many epochs are averaged
POISSON_FACTOR_SHARE = 0.15  # of the factors' steps and first size: a wild product is exponentiated
SGD_RATE = 0.2  # over m
CONTROLS_PER_CASE = 16  # rows of other classes that a class samples for each that it expects

# A fixed L2 penalty.
L2_FACTOR_RATE = 0.15  # and at most 1 / m
L2_FACTOR_PENALTY = 1.5  # times m, on the summed loss, where priors cannot be learned
L2_FACTOR_STD = 0.1  # of the first factors, and at most 0.7 / m
WEAK_FACTOR_PENALTY = 0.03  # times m, in the first epochs of a default fit, which memorise pairs

# Learned priors.
FACTOR_RATE = 0.9  # times the factors' first prior standard deviation
FIRST_FACTOR_STEP = 2.0  # times Newton's, since a factor must first grow out of zero
FACTOR_STD = 0.5  # of the first factors, likewise. Smaller ones are pruned before they can learn
COMING_CURVATURE = 0.1  # the share of a pass's curvature that shortens its steps from the start
WARM_UP = 4  # epochs before the factors' priors move, for the same reason
WARM_UP_GAIN = 1e-2  # fewer, where the gains asked of them would sum to more: large logs need fewer
FLAT_SHARE = 0.1  # of the quantities' mean variance, under which a direction among them is flat
FLAT_SIGNIFICANCE = 4.0  # standard errors of its gradient, from which it gets Newton's steps
# A diagonal posterior misses that factors can rotate together, so the plain rules prune too much.
CLASS_TEMPERATURE = 0.5  # multiplies the posterior variances and the weights' priors, for classes
LOSS_SMOOTHING = 0.6  # the share of a score's variance that smooths the logistic loss
FM_EVIDENCE = 0.8  # the share of an FM's effective parameters that counts. In FFM it is 1
# The calibration slopes under which the factors have fitted noise. At 0.75, real pairs are pruned.
LEAST_CLASS_SLOPE, LEAST_REGRESSION_SLOPE = 0.65, 0.9
TIGHTENING = 5  # the factors' precisions are then multiplied by this power of the shortfall
LOOSENING = 0.7  # of a factor's precision outlasts an epoch, or FFM's priors swing
LEAST_FACTOR_PRECISION, MOST_FACTOR_PRECISION = 0.3, 1e4  # from there, a factor can still come back
POOLED_PARAMETERS = 3  # a group's prior leans on all groups' variance, as if from this many weights
MAX_POOLED_VARIANCE = 1.0  # of a score in log odds, or of a standardised target
SCALE_PRECISION = 8.0  # keeps the calibration slope near 1 on few rows

# Streams, which meet each row once.
SETTLED_CURVATURE = 3000  # past which a weight's steps shrink only as its root, and follow drift
STREAM_LINEAR_RATE = 2.4  # over sqrt(m). It leaves the steps near Newton's
STREAM_FACTOR_RATE = 0.15
DENSE_STREAM_RATE = 0.45  # of that in mini-batches, whose rows do not see each other's steps
STREAM_TEMPERATURE = 0.05  # of FFM and networks, whose many wide priors would bias one pass
SETTLED_ROWS = 2000  # after which a stream knows its columns and the units of its targets
FALSE_START = 0.02  # of those and of the chunk: fewer rows are worth less than a fresh plan
UNSURE_ROWS = 10_000  # priors learned from this many rows keep half their say in a long stream
PRIOR_ROWS = 300  # a chunk this large moves the priors half way, so a tiny one cannot upset them
NEW_FACTOR_STD = 0.1  # sets a new id's factors apart from its parent's, in prior deviations

# Models with dense terms.
DENSE_RATES = {"adam": 3e-3, "adagrad": 1e-2}
WEIGHT_DECAY = 500  # over the rows: without it the dense terms memorise a small table
LEAST_BATCH, MOST_BATCH = 16, 256  # a sixteenth of the rows, within these bounds
ROWS_PER_CHECK, MAX_CHECKS = 250_000, 8  # in an epoch, since a network can collapse within one
NETWORK_EPOCHS = 115  # at most, with up to half for the FM. More gain under 0.001, and take long
PRUNED_SIZE = 0.02  # the factors' mean square, over their first prior's, below which they restart

# Threads, each of which trains its own copies of the frequent features.
MIN_THREAD_ROWS = 4096  # for each thread, or fewer threads train
MAX_COPIED = 2048  # features; more would not stay in a core's cache
MIN_COPIED_SHARE = 1e-3  # of the rows must hold a feature: threads seldom meet at a rarer one
EXCHANGE_ROWS = 128  # of a thread between two exchanges of the most frequent features; or more,
STALE_ROWS = 1024  # while all the other threads learn from no more than this many meanwhile
EXCHANGED_STEPS = 16  # that a copy takes between two exchanges, so that these cost little
MIN_EXCHANGES = 32  # of a copy in an epoch. With fewer, the delay costs accuracy, so it is shared
# The share of a row's entries that are taken to overshoot together. Higher is steadier and slower.
THREAD_COUPLING = 0.5
MIN_COUPLING = 8  # entries. Even in a short row, one direction has most of the factors' curvature
DENSE_OVERLAP = 0.1  # the share of the other threads' steps on the dense terms that one repeats
