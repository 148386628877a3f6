"""The tuned constants, each with its reason. They were chosen on held-out training rows.

`m` is the mean of a row's squared values, which is about its number of fields.
"""

# Reading columns.
LINE_STD = 0.5  # of the values of a quantity's line, so that it weighs about as much as its knots
LINE_RANGE = 5.0  # their range at most: the long tail of a skewed column would upset a network
SLIGHT_BEND = 0.25  # the value of knots where the target shows no bend: a prior 16 times tighter
NUMBERS_PER_NEW_KNOT = 200  # that a stream must bring from beyond the outer knots
LEAST_ITEM_WEIGHT = 0.02  # in a sequence, where the newest has 1. Older items only cost time
VECTOR_SQUARED_NORM = 2.0  # the mean of a vector column's, where an id has 1
WILD_COMPONENT = 5.0  # standard deviations, at which a vector's components are clipped
# Multiply the priors of the columns' own effects, in turn until a cross is found. Fitted in full,
# rare ids can take up all that their pairs explain.
COLUMN_STIFFNESSES = 1, 4

# Reading a log.
MAX_HELD_ROWS = 100_000  # more would not change a decision
FEW_PATTERN_TRIALS = 8000  # that a log is worth at least, where chance explains why its rows recur
TRIALS_PER_LONE_ID = 8  # the same for each id, where X has no other column
MEMORISING_TRIES = 3  # with one, too few pairs with nearly fixed labels part for the trees to see
TIE_SAMPLE = 64  # times the root of the number of rows: about 2,000 pairs for each partner of a row
TIE_STANDARD_ERRORS = 4.0  # of the pairs that are seen, since about a hundred keys are tried
ORDINARY_CORRELATION = 0.4  # as from an id's effect with a deviation of 2 in the log odds
JOINED_CORRELATION = 0.8  # the same without one column: a join copies a label exactly
# Rows in a guessed order are held out in stretches: so many in each sequence, and so many in all.
STRETCHES_PER_RUN = 6
MIN_STRETCHES = 300
PIECES_PER_ROW = 4  # a table of counts is cut into this many pieces a row,
MIN_PIECES = 50_000  # or this many in all, so that a small table still gets enough steps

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

# A fixed L2 penalty.
L2_FACTOR_RATE = 0.15  # and at most 1 / m
L2_FACTOR_PENALTY = 1.5  # times m, on the summed loss, where priors cannot be learned
L2_FACTOR_STD = 0.1  # of the first factors, and at most 0.7 / m
WEAK_FACTOR_PENALTY = 0.03  # times m, in the first epochs of a default fit, which memorise pairs
WEAK_LEAD = 0.5  # standard errors by which they must validate better, or an outlier could choose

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
STREAM_FACTOR_RATE = 0.22
DENSE_STREAM_RATE = 0.3  # of that in mini-batches, whose rows do not see each other's steps
DENSE_STREAM_TEMPERATURE = 0.05  # one pass cannot memorise, so draws would only add noise
SETTLED_ROWS = 2000  # after which a stream knows its columns and the units of its targets
FALSE_START = 0.02  # of those and of the chunk: fewer rows are worth less than a fresh plan
UNSURE_ROWS = 10_000  # priors learned from this many rows keep half their say in a long stream
PRIOR_ROWS = 300  # a chunk this large moves the priors half way, so a tiny one cannot upset them
NEW_FACTOR_STD = 0.1  # sets a new id's factors apart from its parent's, in prior deviations

# Rankers: what a log teaches.
SHOWN_MISSES = 0.3  # with this share of rows at y <= 0, a log is wholly one of shown lists
CONSUMED_FLOOR = 0.25  # of a click, that even the least liked of the consumed documents is worth
LONGEST_LIST = 256  # pairs that share a row of logits; a query with more gets several steps
LONGEST_COMPARED = 32  # where a list's pairs are compared with each other
ACROSS_QUERIES = 16  # weighs lists that mix queries, whose pairs have no other miss to learn from
SAMPLED_NEGATIVES = 16  # for each click, under a loss on pairs
MIN_NEGATIVES = 256  # a batch with fewer pairs is topped up from the catalogue
CATALOGUE_DOCUMENTS, CATALOGUE_ENTRIES = 2**15, 2**20  # kept for streams, which each chunk copies
MIN_HELD_PAIRS, MAX_HELD_PAIRS = 100, 20_000  # fewer than the least would stop a fit by chance
MAX_HELD_QUERIES, MAX_HELD_DOCUMENTS = 2000, 15_000  # a check scores each with each
VALIDATION_DEPTH = 100  # NDCG over this many ranks is steadier than over ten

# Rankers: penalties and steps. `m` is the mean of the two sides' squared norms.
PENALTY_POWER = 0.75  # of a feature's count
PENALTY_SHARE = 0.53  # of the noise's largest singular value, below which real tastes lie too
ATTRIBUTE_PENALTY = 2.0  # times that for all but a side's id, which mostly repeat what it knows
ATTRIBUTE_RATE = 0.3  # of the factors' rate
LIST_PENALTY = 4.0  # times m, for every factor where there is no catalogue
LIST_RATE = 0.5  # of the factors' rate there
RANKING_STD = 0.3  # the norm of a side's first vector
RANKING_RATE = 0.4  # over m / FEW_FIELDS, where that is above 1
FEW_FIELDS = 4
MATCHING_RATE = 0.015  # texts and vectors match from the start, which long steps would undo
GRADED_MATCHING_RATE = 0.025
# Where the query is a history. Its items are each in many pairs, so shorter steps do.
HISTORY_RATE = 0.4  # of DSSM's usual rate, which would need twice the epochs for the same result
HISTORY_FACTORS = 96  # of DSSM. Its larger batches are slow, and 128 gain only 2% of the NDCG
HISTORY_PENALTY = 0.75  # of the usual penalties: a sum of several items' vectors averages its noise
HISTORY_BATCH = 1024  # pairs: each query has one click, and only the batch's others as negatives
SHARED_SIZES = 0.3, 1.0, 3.0, 10.0  # tried for the part of a vector that an item and its id share
# In standard deviations of random pairs' cosines: the lead of a log's own pairs that shows a match.
MIN_LIKENESS, LIKENESS_PAIRS = 0.5, 2000
LIKENESS_QUERIES = 20  # with fewer, a random pair is too often one of the log's own
VECTOR_SCALE = 1.2  # of the first projection of pretrained vectors
TOWER_RATE = 1e-3  # Adam's, for DSSM's layers
GAMMA, MATCHING_GAMMA = 40.0, 20.0  # with bias components, cosines lie closer together
RANKING_BATCH, COMPARED_PAIRS = 256, 512  # lists in a batch; or its pairs, with no catalogue
MATCHING_BATCH = 512  # clicks, each a list of its own, so that a text meets more negatives
MIN_RANKING_STEPS = 16  # in an epoch
RANKING_WARM_UP = 8  # epochs in which small factors grow, and only popularity may show
RANKING_DECAY = 0.8  # multiplies the rates at a stall
EPOCHS_PER_REFIT = 5  # of those that validated, for each one on all the pairs
FOLD_IN_PASSES = 3  # over a chunk's new queries, before the pass over all of it
FFM_RANKER_FLOATS = 4096  # in all the vectors of a row
ATTRIBUTE_RIDGE, ATTRIBUTE_STEPS = 10.0, 15  # of the first regression of ids on their attributes
ATTRIBUTE_ENTRIES = 10**6  # the most that it is fitted on
ATTRIBUTE_LOSS = 0.01  # of the squared scores of FFM's pair of fields, that the credit may cost
ATTRIBUTE_CHANGES = 0.05  # a column that differs in more of an id's rows is context

# Models with dense terms.
DENSE_RATES = {"adam": 3e-3, "adagrad": 1e-2}
WEIGHT_DECAY = 500  # over the rows: without it the dense terms memorise a small table
DENSE_DECAY = 0.8  # multiplies the learning rates at each stall
LEAST_BATCH, MOST_BATCH = 16, 256  # a sixteenth of the rows, within these bounds
ROWS_PER_CHECK, MAX_CHECKS = 250_000, 8  # in an epoch, since a network can collapse within one
NETWORK_EPOCHS = 115  # at most, with up to half for the FM. More gain under 0.001, and take long
PRUNED_SIZE = 0.02  # the factors' mean square, over their first prior's, below which they restart
NETWORK_LEAD = 1.0  # standard errors by which it must beat its FM, as its best check is partly luck
NETWORK_WARM_UP = 6  # checks in which the dense terms catch up

# CTRBoost's later stages.
FOLD_SLACK = 0.01  # a fold's first stage trains until the whole one was this near its best loss,
FOLD_EPOCHS = 6  # and for at least this many epochs
CLIPPED_SHARE = 0.1  # of the targets beyond a quantile, that the first stage sees clipped
MEAN_FOLDS = 12  # for target means: with many more, a cell's means give away its rows' labels
STOPPING_ROWS = 10_000  # folds are set aside in turn until so many rows were,
MAX_TRIALS = 3  # or so many folds
STOPPING_EVENTS = 10  # rows among them without the usual target, below which nothing is kept
STAGE_LEAD = 0.5  # standard errors that a stage must gain there,
LONE_LEAD = 2.5  # or this many if the first stage has found nothing
CLOCK_CORRELATION = 0.9  # with the blocks of time, beyond which a number is the time itself
SEARCH_CELLS = 20_000_000  # views times rows in the search for crosses,
SEARCH_ROWS = 200_000  # which takes at least this many rows
BACKFITTING_PASSES = 2
DESCRIBED_IDS = 64  # whose counts and means the trees see,
DESCRIBED_CROSSES = 70  # and pairs and triples of them,
DESCRIBED_CELLS = 1e8  # with fewer of those once their number times the rows passes this
MOST_CELLS = 4096  # the commonest cells of those are stored, which keeps the model small,
RARE_CELL_GAIN = 0.005  # unless all the cells lower the loss by this share
RACE_ROUNDS = 40  # after so many rounds of trees
MEAN_SMOOTHING = 1.0  # rows' worth of the overall mean
RELEARNED_SIGNAL = 0.25  # of the score, in units of the noise, that the trees start without
TREE_SHARES = 0.95, 0.6  # of what the trees change, that may be kept: a blend with the score before
TREE_RATE = 0.08  # the default learning rate,
TREE_RATE_ROWS = 20_000  # which past this many rows grows as their cube root,
MAX_TREE_RATE = 0.3  # up to this
TREE_SEQUENCES = 2  # that are averaged: as good as one with half the steps, and threads share them
MORE_TREES = 1.4  # the final fit has more rows and is an average, so it overfits later
LEAF_PENALTY = 20.0  # L2, on the summed loss
LEAST_LEAF = 1.0  # the summed curvature on each side of a split
# The noise of three samples smooths the trees.
SPLIT_ROWS = 30  # splits are chosen on this times sqrt(n) rows,
SPLIT_INPUTS = 0.75  # among this times sqrt(n) inputs in each leaf,
SPLIT_EDGES = 2  # and so many edges of each
UPDATE_ROUNDS = 200  # that partial_fit adds, times a chunk's share of all the rows so far
TREES_PER_CHECK = 10
TREE_PATIENCE = 80  # rounds without a gain, besides a quarter of those so far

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

# Dask workers, which merge their steps after each round.
ROUNDS_PER_WORKER = 4  # in an epoch: momentum takes about one round a worker to deliver a step
MIN_ROUND_ROWS, MAX_ROUND_ROWS = 200, 100_000  # of one worker
WORKER_COUPLING = 2  # as for threads, but a round is far longer. At 0.3, 39 fields diverge
ENTRIES_PER_MERGE = 200  # that a worker learns from for each feature it merges, which costs as 80
FREE_BYTES = 2**23  # of parameters in an epoch, which take less time than the rounds' messages do
