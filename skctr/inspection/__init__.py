"""See what a model learned, in the names and values of its own columns."""

from ._columns import column_summary, unseen_shares
from ._displays import ExplanationDisplay, HistoryDisplay, InteractionDisplay
from ._embeddings import embedding, nearest_neighbors
from ._explanation import Explanation, explain
from ._priors import learned_priors
from ._strengths import field_importances, interaction_strengths, strongest_pairs

__all__ = [
    "Explanation",
    "ExplanationDisplay",
    "HistoryDisplay",
    "InteractionDisplay",
    "column_summary",
    "embedding",
    "explain",
    "field_importances",
    "interaction_strengths",
    "learned_priors",
    "nearest_neighbors",
    "strongest_pairs",
    "unseen_shares",
]
