"""What a column holds: the parsers of its spellings, and the tests of its kind."""
