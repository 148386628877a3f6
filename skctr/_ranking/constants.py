"""The tuned constants of the rankers, each with its reason."""

# What a log teaches.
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

# Penalties and steps. `m` is the mean of the two sides' squared norms.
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
