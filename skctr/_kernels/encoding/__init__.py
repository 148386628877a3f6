"""Kernels that turn cells into keys, and keys into rows."""
