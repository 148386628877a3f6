"""Arrays in, arrays out: weights, epochs, stopping, priors and threads."""
