"""The tuned constants of reading a log, each with its reason."""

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
