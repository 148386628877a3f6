"""Frames, arrays and matrices of any library, as columns of keys."""
