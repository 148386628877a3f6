"""Texts and vectors that both of DSSM's sides have, which match before any training."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from .._encoding.encoding import FeatureSpace
from .._kernels.rows import Rows, keep_fields, take
from .._models.growth import draw_factors
from .._models.table import ParameterTable
from . import constants
from .pairs import DOCUMENT, QUERY, Pairs, sample_size, to_csr

CONTENT_KINDS = ("text", "vector")


def shared_content(space: FeatureSpace, fields: Sequence[np.ndarray]) -> np.ndarray:
    """Return a mask of the texts and vectors, if both sides have text or both have vectors."""
    if space.whole_texts:  # then each column has features of its own
        return np.zeros(space.n_fields, bool)
    query_kinds = {space.kinds[field] for field in fields[QUERY]}
    document_kinds = {space.kinds[field] for field in fields[DOCUMENT]}
    both_have_some = bool(query_kinds & document_kinds & set(CONTENT_KINDS))
    return both_have_some & np.isin(space.kinds, CONTENT_KINDS)


def texts_are_names(space: FeatureSpace, fields: Sequence[np.ndarray], pairs: Pairs) -> bool:
    """Tell whether texts stand for users or items: they recur, and do not match the other side."""
    sides = [side for side in (QUERY, DOCUMENT) if _has_kind(space, fields[side], "text")]
    good = _good_pairs(pairs)
    by_side = good.queries, good.documents
    if not sides or not all(_recur(by_side[side]) for side in sides):
        return False
    return not shared_content(space, fields).any() or _are_unalike(space, good)


def content_is_unrelated(space: FeatureSpace, fields: Sequence[np.ndarray], pairs: Pairs) -> bool:
    """Tell whether known users' texts or vectors are as like any document's as their own.

    Such a log is one for recommending, where a match in spelling would only be noise.
    """
    good = _good_pairs(pairs)
    has_known_users = _has_kind(space, fields[QUERY], "ids") and _recur(good.queries)
    return has_known_users and _are_unalike(space, good)


def _has_kind(space: FeatureSpace, fields: np.ndarray, kind: str) -> bool:
    return any(space.kinds[field] == kind for field in fields)


def _recur(codes: np.ndarray) -> bool:
    return len(np.unique(codes)) <= len(codes) / 2


def _good_pairs(pairs: Pairs) -> Pairs:
    if pairs.grades is None:
        return pairs
    good_grade = min(pairs.grades.mean(), pairs.grades.max())  # a mean may round upwards
    return pairs.take(np.flatnonzero(pairs.grades >= good_grade))


def _are_unalike(space: FeatureSpace, pairs: Pairs) -> bool:
    """Tell whether the two sides of these pairs are hardly more alike than those of random ones."""
    # Each query of a shuffled sample also meets the document of the pair before its own.
    shuffled = np.random.default_rng(0).permutation(len(pairs.queries))
    size = min(map(sample_size, pairs.rows))
    pairs = pairs.take(shuffled[:size])
    previous = np.roll(np.arange(len(pairs.queries)), 1)
    usable = pairs.queries != pairs.queries[previous]
    if not usable.any():
        return False
    queries = _unit_content(space, pairs.rows[QUERY], pairs.queries[usable])
    clicked = _unit_content(space, pairs.rows[DOCUMENT], pairs.documents[usable])
    others = _unit_content(space, pairs.rows[DOCUMENT], pairs.documents[previous[usable]])
    chance_cosines = np.asarray(queries.multiply(others).sum(axis=1))
    leads = np.asarray(queries.multiply(clicked).sum(axis=1)) - chance_cosines
    highest_likely_lead = leads.mean() + 3 * leads.std() / len(leads) ** 0.5
    return bool(highest_likely_lead <= constants.MIN_LIKENESS * chance_cosines.std())


def _unit_content(space: FeatureSpace, rows: Rows, chosen: np.ndarray) -> sparse.csr_matrix:
    is_content = np.isin(space.kinds, CONTENT_KINDS)
    return normalize(to_csr(keep_fields(take(rows, chosen), is_content)))


def project_at_random(
    table: ParameterTable, space: FeatureSpace, features: np.ndarray, rng: np.random.Generator
) -> None:
    """Start these n-grams and vector components so that alike texts or vectors match."""
    table.factors[features] = 0  # what they inherited would make them all alike
    fields = space.fields[features]
    for field in np.unique(fields):
        of_field = features[fields == field]
        if space.kinds[field] == "vector":
            _start_orthogonal(table, of_field, rng)
        else:
            draw_factors(table, of_field, table.n_factors**-0.5, rng)


def _start_orthogonal(
    table: ParameterTable, features: np.ndarray, rng: np.random.Generator
) -> None:
    shape = len(features), table.n_factors
    rotation = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))[0]
    rotation *= constants.VECTOR_SCALE * (max(shape) / table.n_factors) ** 0.5
    table.vectors[features, 0] = rotation if shape[0] > shape[1] else rotation.T
