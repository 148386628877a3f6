"""A model is a sum of terms over one table of parameters."""
