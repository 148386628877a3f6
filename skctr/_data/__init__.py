"""From a raw log to what a solver reads: its evidence, its hold-out and its dataset."""
