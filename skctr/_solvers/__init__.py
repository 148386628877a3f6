"""`solver.fit(models, dataset, monitor, rng)`: regularisation, stopping, refitting, calibration."""
