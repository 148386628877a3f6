"""The tuned constants of the rankers, each with its reason."""

# What a log teaches.
SHOWN_MISSES = 0.3  # with this share of rows at y <= 0, a log is wholly one of shown lists
LONGEST_COMPARED = 32  # pairs in a list that are compared with each other
ACROSS_QUERIES = 16  # weighs lists that mix queries, whose pairs have no other miss to learn from
SAMPLED_NEGATIVES = 16  # for each click, under a loss on pairs

# Validation, and samples of the documents.
MIN_HELD_PAIRS = 100  # fewer would stop a fit by chance
MAX_HELD_PAIRS = 20_000  # also the size of the sample of documents that they are ranked in
MAX_HELD_QUERIES = 2000  # a check scores each with every one of those documents
CATALOGUE_DOCUMENTS = 2**15  # kept for streams, where each chunk copies them
SAMPLE_ENTRIES = 2**20  # the most features, over all its rows, in any sample of a side

# Penalties.
PENALTY_POWER = 0.75  # of a feature's count
PENALTY_SHARE = 0.53  # of the noise's largest singular value, below which real tastes lie too
ATTRIBUTE_PENALTY = 2.0  # times that for all but a side's id, which mostly repeat what it knows
PAIRWISE_PENALTY = 0.25  # of both under a loss on pairs, where most random negatives teach nothing
LIST_PENALTY = 4.0  # times a side's squared norm, for every factor where there is no catalogue

# Models and steps.
RANKING_STD = 0.3  # the norm of a side's first vector
RANKING_RATE = 0.4  # of the factors of a side's id
MATCHING_RATE = 0.015  # texts and vectors match from the start, which long steps would undo
GRADED_MATCHING_RATE = 0.025
TOWER_RATE = 1e-3  # Adam's, for DSSM's layers
GAMMA = 40.0  # multiplies DSSM's cosines, which bias components bring close together
MATCHING_GAMMA = 20.0
FFM_RANKER_FLOATS = 4096  # in all the vectors of a row

# Batches and epochs.
BATCH_PAIRS = 512  # in a batch, at least; and in a list, at most
BATCH_LISTS = 256  # in a batch, at least, where its documents stand in for the catalogue
MIN_RANKING_STEPS = 16  # in an epoch, which makes a small log's batches smaller
EPOCHS_PER_REFIT = 3  # of those that validated, for each one on all the pairs
FOLD_IN_PASSES = 3  # over a chunk's new queries, before the pass over all of it

# Where one side has a history.
HISTORY_FACTORS = 96  # of DSSM. Its larger batches are slow, and 128 gain only 2% of the NDCG
HISTORY_BATCH = 1024  # pairs: each query has one click, and only the batch's others as negatives
SHARED_SIZES = 1.0, 3.0  # tried for the part of a vector that an item and its id share

# Where both sides have texts, or both have vectors.
MIN_LIKENESS = 0.5  # standard deviations of random pairs' cosines, by which a log's own must lead
VECTOR_SCALE = 1.2  # of the first projection of pretrained vectors

# The regression of ids on their attributes.
ATTRIBUTE_STEPS = 15  # of conjugate gradients
ATTRIBUTE_LOSS = 0.01  # of the squared scores of FFM's pair of fields, that the credit may cost
ATTRIBUTE_CHANGES = 0.05  # a column that differs in more of an id's rows is context
