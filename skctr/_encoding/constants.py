"""The tuned constants of reading columns, each with its reason."""

LINE_STD = 0.5  # of the values of a quantity's line, so that it weighs about as much as its knots
LINE_RANGE = 5.0  # their range at most: the long tail of a skewed column would upset a network
SLIGHT_BEND = 0.25  # the value of knots where the target shows no bend: a prior 16 times tighter
TREND_BEND = 0.5  # that of a time's knots where it may bend: the last one sets all the future
NUMBERS_PER_NEW_KNOT = 200  # that a stream must bring from beyond the outer knots
LEAST_ITEM_WEIGHT = 0.02  # in a sequence, where the newest has 1. Older items only cost time
VECTOR_SQUARED_NORM = 2.0  # the mean of a vector column's, where an id has 1
WILD_COMPONENT = 5.0  # standard deviations, at which a vector's components are clipped
# Multiply the priors of the columns' own effects, in turn until a cross is found. Fitted in full,
# rare ids can take up all that their pairs explain.
COLUMN_STIFFNESSES = 1, 4
