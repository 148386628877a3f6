"""Fitting on a Dask cluster. The rows stay on the workers, and the client holds the model."""
