"""The tuned constants of CTRBoost's later stages, each with its reason."""

FOLD_SLACK = 0.004  # a fold's first stage trains until the whole one was so near its best loss,
FOLD_EPOCHS = 3  # and for at least this many epochs
CLIPPED_SHARE = 0.1  # of the targets beyond a quantile, that the first stage sees clipped
STOPPING_ROWS = 2000  # folds are set aside in turn until so many rows were,
MAX_TRIALS = 3  # or so many folds
STOPPING_EVENTS = 10  # rows among them without the usual target, below which nothing is kept
STAGE_LEAD = 0.5  # standard errors that the crosses must gain there,
LONE_LEAD = 2.5  # and that any stage must gain if the first has found nothing
CLOCK_CORRELATION = 0.9  # with the blocks of time, beyond which a number is the time itself
SEARCH_CELLS = 2_000_000  # views times rows in the search for crosses,
SEARCH_ROWS = 50_000  # which takes at least this many rows
BACKFITTING_PASSES = 2
DESCRIBED_IDS = 64  # whose counts and means the trees see,
DESCRIBED_CROSSES = 32  # and pairs and triples of them,
DESCRIBED_CELLS = 1e8  # with fewer of those once their number times the rows passes this
COMMON_CELLS = 8192  # the commonest cells of those are stored, which keeps the model small,
CELLS_PER_MERIT = 16  # or so many for each unit of merit of the best of those
MEAN_SMOOTHING = 1.0  # rows' worth of the overall mean
RELEARNED_SIGNAL = 0.25  # of the score, in units of the noise, that the trees start without
# Trees apart from the score must validate better than stacked ones by this share of the loss. The
# final first stage is better than the folds', and better on new rows than trees that memorise.
APART_LEAD = 0.03
TREE_SHARE = 0.75  # of what the trees change, that is best kept: a blend with the score before
TREE_SHARE_STD = 0.2  # from log to log. The held rows tell the rest
TREE_RATE = 0.06  # the default learning rate,
TREE_RATE_ROWS = 20_000  # which past this many rows grows as their cube root,
MAX_TREE_RATE = 0.3  # up to this
MORE_TREES = 1.25  # the final fit has more rows than a trial, so it overfits later
LEAF_PENALTY = 10.0  # L2, on the summed loss
# The noise of sampled rows, inputs and edges smooths the trees.
SPLIT_ROWS = 40  # splits are chosen on this times sqrt(n) rows,
SPLIT_EDGES = 1  # and a leaf tries so many edges of each of its tree's inputs
UPDATE_ROUNDS = 100  # that partial_fit adds, times a chunk's share of all the rows so far
UPDATE_SHARE = 0.5  # of what they change, that is kept. They see one chunk, and nothing stops them
TREES_PER_CHECK = 10
TREE_PATIENCE = 48  # a trial stops at round `MORE_TREES * (that of its last gain + this)`
TREE_TOL = 2e-4  # a smaller share of the loss is no gain, or a large log's trees would never end
