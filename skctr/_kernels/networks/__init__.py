"""Kernels of the dense terms, which learn in mini-batches."""
