"""Kernels that train towers on lists, and that select the best scores."""
