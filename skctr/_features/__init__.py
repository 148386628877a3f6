"""Transformers that append columns to a raw frame."""
