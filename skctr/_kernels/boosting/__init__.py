"""Kernels of CTRBoost's crosses and trees."""
