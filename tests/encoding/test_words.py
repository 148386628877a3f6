import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer

from skctr import WordHasher
from skctr._schema.words import looks_like_text

pytestmark = pytest.mark.bounds


def test_inner_products_match_scikit_learns_trigrams():
    rng = np.random.default_rng(0)
    texts = [
        " ".join("".join(rng.choice(list("abcde"), rng.integers(1, 7))) for _ in range(4))
        for _ in range(50)
    ]
    ours, theirs = (
        WordHasher(2**30).transform(texts),
        CountVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit_transform(texts),
    )
    ours = ours.tocoo()
    dense = pd.crosstab(ours.row, ours.col, ours.data, aggfunc="sum").fillna(0).to_numpy()
    assert_array_equal(dense @ dense.T, (theirs @ theirs.T).toarray())


@pytest.mark.parametrize(
    "variant",
    [
        "CAFÉ STRASSE",
        "café, straße!",
        unicodedata.normalize("NFD", "Café strasse"),
        "ｃａｆｅ\tstrasse",
    ],
)
def test_case_accents_and_forms_make_no_difference(variant):
    counts = WordHasher().transform(["cafe strasse", variant])
    assert (counts[0] != counts[1]).nnz == 0


def test_unspaced_scripts_give_letters_and_pairs():
    counts = WordHasher().transform(["你好吗", "好", "", None])
    assert counts.sum(axis=1).A1.tolist() == [5, 1, 0, 0]
    assert counts[0].multiply(counts[1]).sum() == 1


def test_a_single_string_is_refused():
    with pytest.raises(ValueError, match="not a string"):
        WordHasher().transform("text")


def test_codes_are_not_text():
    assert not looks_like_text(["1043", "a99f214a", "user_17"])
    assert looks_like_text(["hammer", "drill", "2x4 stud"])


def test_hashes_do_not_depend_on_pythons_unicode_version():
    # U+1FA77 (a pink heart) and U+1E030 (a letter that folds to another) came with Unicode 15.
    newer, spaced = WordHasher().transform(["ab\U0001fa77cd\U0001e030ef", "ab cd ef"])
    assert (newer != spaced).nnz == 0
    assert WordHasher(2**16).transform(["Größe 東京 ☀"]).indices.tolist() == [
        15634,
        17966,
        20175,
        33978,
        37572,
        38049,
        43310,
        45083,
        56898,
        56924,
    ]
