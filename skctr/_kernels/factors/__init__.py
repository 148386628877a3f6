"""Kernels of the models that learn row by row: LR, FM and FFM."""
