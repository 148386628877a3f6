"""The thresholds by which a column's kind is inferred, each with its reason.

They act only when a column is planned, so a change here leaves fitted models as they are.
"""

# Samples.
SPELLING_ROWS = 1000  # show how a column is spelled
FEW_SPELLING_ROWS = 250  # with fewer cells present, look for more; a stream waits for more
GLANCE = 50  # distinct texts, which are enough to rule out a spelling
TARGET_ROWS = 10_000  # show the range and the levels of a target
NUMBER_ROWS = 50_000  # place knots and show trends
RECURRENCE_ROWS = 100_000  # show how often values recur
NEARLY_ALL = 0.9  # of the texts must look like a spelling, which leaves room for "unknown"
MOST_MARKERS = 12  # distinct words, such as "?" and "n.a.", that a column may use for missing

# Ids.
FEW_VALUES = 20  # distinct texts, which do as ids whatever they spell
OUTGROWN_VALUES = 40  # new ones in a chunk, after which a stream judges such a column again
SINGLES_SHARE = 0.2  # with fewer rows whose value occurs once, whole cells recur enough to be ids

# The target.
TARGET_QUANTILES = 0.01, 0.99  # it is clipped to these, or its extremes would decide every test
MOST_GRADES = 12  # distinct values of a target that holds grades, and so is bounded
ROWS_PER_GRADE = 4  # or any small sample would pass for grades

# Numbers: ids or quantities.
SIGNIFICANT = 3.0  # standard errors, for a bend in a quantity or for numbers to be ids
TESTED_CLASSES = 8  # a number column is judged against each of this many of the largest classes
SUGGESTIVE = 1.5  # enough to give a quantity ids beside its knots, as a prior prunes useless ids
LINE_SHARE = 0.7  # of a bent effect, that a line must explain to be worth an entry in every row
FEW_NUMBERS = 12  # whole ones, such as months, which each deserve a weight of their own
USUAL_COUNT = 5  # rows; a value with fewer may be there in one week and not in the next
STRAY_SHARE = 0.01  # of the rows may hold such values, in a column of a few labels
DISTINCT_SHARE = 0.5  # of the rows; fractions with more distinct values are measurements
REPEATED_SHARE = 0.1  # of the rows; with fewer in values that repeat, ids would learn nothing
FREQUENT_SHARE = 0.3  # of the rows must be in values seen thrice, for counts alone to show ids
SMOOTH_CORRELATION = 0.4  # of neighbouring values' log counts: near 0 for ids, 1 for quantities
SMOOTH_BEND = 2.0  # the median second difference of the counts' roots, where noise gives 0.83
MOST_VOTES = 10  # rows of one value that count in a test of order, so that no one id decides it
NEARBY_ROWS = 10  # within which equal measurements are taken to come from one query

# Counts, which are never ids alone.
MOST_COUNTS = 100  # usual values; with more, they could be ids that are numbered by popularity
TAIL_HEIGHT = 0.1  # of the peak's rows, at most, for the last usual value
PLATEAU_HEIGHT = 0.4  # the same of the runner-up's: ids lie level beside a common 0 for none
NOISY_STEP = 2.0  # between the roots of neighbours' rows: three standard errors
HUMP_RISES = 0.25  # of the peak's root, that the tail may rise beyond noise, as at 7 and 14 nights

# Runs of 0/1 columns.
CHANCE_OVERLAPS = 7  # that unrelated flags would have: the chance of none is then 1 in 1,000

# Numbers that may pass through float32.
FLOAT32_ERROR = 1e-4  # of a column's range: the most that rounding its fractions may cost
INEXACT_SHARE = 0.25  # of its large ids must change; round amounts mostly would not
ROUNDED_VALUES = 50  # large ids that float32 all holds, which has a chance below one in a million

# Whole numbers above 2^53.
MOST_LONG_CODES = 3  # so few, in a minority of the rows, stand for "missing" in a quantity
LONG_ROWS = 100  # are needed to tell such codes, or a quantity, from ids
LONG_DISTINCT_SHARE = 0.9  # a quantity of that size hardly ever repeats
LONG_BINS = 10  # between which the target must differ, since hashes do not repeat either

# Codes such as 9999 for "not known", among a quantity's numbers.
MOST_CODES = 2
CODE_DISTANCE = 30  # times the width of the middle 80% of the numbers
CODE_GAP = 5  # times the distance of the farthest other number, which a long tail would not leave

# Numbers written as text.
GLANCE_NUMBERS = 0.5  # of the first texts must be numbers for the others to be tried
NUMBERS_SHARE = 0.98  # of the texts with digits must fit one notation; the rest are typing errors
FIXED_DECIMALS_SHARE = 0.9  # have decimals of one length where a program has formatted amounts
PADDED_SHARE = 0.01  # with a leading zero or a country code show postcodes or phone numbers
GROUPS_NEEDED = 100  # groups of three digits, of which a tenth start with 0 in real numbers
ZERO_GROUPS_SHARE = 0.01  # with fewer, they are lists of ids such as "120,455"

# Times.
LIKELY_SECONDS = 6e8, 2.5e9  # 1989 to 2049: numbers that all lie here may be Unix times
LEAST_STATED_SECONDS = 1e7  # April 1970: sets the unit of numbers that kinds= calls times
DISTINCT_TIMES_SHARE = 0.8  # of the rows; ids of the size of a Unix time recur more
RHYTHM_CORRELATION = 0.8  # of the counts by hour on odd and even days, where chance gives 0.2
PACKED_SECONDS = -2.3e9, 4.2e9  # 1897 to 2103, for the likes of 20240131
PACKED_DAYS = 7  # distinct numbers, as fewer could all be dates by chance
PACKED_HOURS = 48  # the same for the likes of 24013113, which more numbers fit
SERIAL_DAYS = 7000, 60_000  # 1919 to 2064, in a spreadsheet's days
# Whole names, in lower case, that settle what the numbers alone cannot.
DATE_NAMES = frozenset({"date", "datetime"})
TIME_NAMES = DATE_NAMES | {"time", "timestamp", "ts", "epoch"}
RECENT_SERIAL_DAY = 36_000  # 1998: earlier days are read as such only on request
DATES_SHARE = 0.95  # of the texts with digits must be dates
STATED_DATES_SHARE = 0.5  # the same where kinds= calls them dates
MOST_FORMATS = 8  # in one column
FORMAT_GUESSES = 20  # unread texts that are tried for one more format
SPAN_QUANTILES = 0.01, 0.99  # of the times, so that a stray date does not cover a cycle
# The days that the rows must span before a cycle is used. Until then it would stand in for the
# trend, and mislead once the calendar moves on. Few effects follow the day of the month.
CYCLE_DAYS = {"month": 350, "day": 58, "weekday": 6, "hour": 0.9}

# Lists written as text.
LISTS_SHARE = 0.15  # of the texts must have several items, unless those look like the other cells
STRAY_LISTS_SHARE = 1 - NUMBERS_SHARE  # fewer are typing errors among ids
# The most items that may occur only once. Prose has spaces and commas too, but keeps bringing
# new words.
NEW_ITEMS_SHARES = {"|": 0.9, ";": 0.9, ",": 0.25, "\t": 0.9, "^": 0.9, " ": 0.01}
MOVED_SHARE = 0.3  # of the later items also come first somewhere, unlike the state in "Austin, TX"
SAME_LENGTH_SHARE = 0.85  # of the texts; if more have one number of parts, they are compound ids
MOST_ID_PARTS = 4  # texts that all have more parts are padded lists, or a history's last items
NEW_PARTS_SHARE = 0.5  # parts seen once, for each text; in "shop_eu_1043" there is one
WEIGHTED_SHARE = 0.95  # of the items must end in a weight
SEPARATOR_SHARE = 0.2  # of the commonest mark's texts, for a likelier mark to be preferred

# Lists that hold the ids of another column.
HISTORY_ITEMS = 200_000  # in a sample of lists: a pair of an item and an id must recur in it
MATCH_ROWS = 20_000  # in which a row's id is looked for in its list
RECENCY_ROWS = 1_000_000  # from which the rows of some ids are picked
SHARED_VALUES = 0.7  # the likeness of two columns' frequencies, which is 0.7 if half are shared
DECAYS = 1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.45, 0.3  # that are tried; the loss is flat between them
USUAL_DECAY = 0.8  # for a stated sequence whose rows are too few to show its own
VOTE_SMOOTHING = 3  # rows without any effect, so that a pair that is seen once has a small vote

# Vectors of whole numbers, which could be lists of ids.
LARGEST_BYTE = 128  # a quantised embedding holds signed bytes
NEGATIVE_BYTES = 3  # distinct values below -1 show one, as a single value may be padding
EMBEDDING_WIDTH = 16  # from this width on, a single value is enough

# Pairs of numbers, such as a latitude and a longitude.
SQUARE_SIDES = 2.0, 1.0, 0.5, 0.125, 0.03125  # standard deviations: from a region to a district
SQUARE_ROWS = 20  # that earn a square a feature, so the grid is fine only where rows are dense

# Free text.
WORDY_SHARE = 0.5  # of the texts must not look like codes
LONGEST_CODE = 2  # characters, as in "US"
PHRASE_WORDS = 2  # on average; single words are labels
SENTENCE_WORDS = 4  # on average, which make text even of a small table's cells
SENTENCE_SHARE = 0.5  # of those cells must differ
VARIED_TEXTS = 50  # distinct ones; fewer do as labels
VARIED_SHARE = 0.05  # of the cells must differ, or each text has enough rows to be an id
MATCHED_SHARE = 0.2  # the same for single words, where two towers can match them
