"""The lists of estimators that the suites run over, and a few shared helpers."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

import skctr

FAMILIES = ["LR", "FM", "FFM", "WideDeep", "DeepFM", "DCN"]
CLASSIFIERS = [getattr(skctr, f"{family}Classifier") for family in FAMILIES]
REGRESSORS = [getattr(skctr, f"{family}Regressor") for family in FAMILIES]
RANKERS = [skctr.FMRanker, skctr.FFMRanker, skctr.DSSMRanker]
SHALLOW, NETWORKS = CLASSIFIERS[:3], CLASSIFIERS[3:]

LIBRARIES = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "polars": pl.from_pandas,
    "pandas-arrow": lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


def over(kinds):
    return pytest.mark.parametrize("kind", kinds)


def small(kind, **params):
    """Return a seeded estimator with a network small enough for a test."""
    model = kind(random_state=0)
    if "DSSM" in kind.__name__:
        model.set_params(n_factors=32)
    elif "hidden_layer_sizes" in model.get_params():
        model.set_params(hidden_layer_sizes=(16, 8))
    return model.set_params(**params)


def quick(kind, **params):
    return small(kind, **{"max_iter": 2, **params})


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


def constant_loss(y):
    return log_loss(y, np.full(len(y), np.mean(y)))


def start_python(code, cwd=None, **env):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, **{name: str(value) for name, value in env.items()}},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    out, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return out.strip()


def run_python(code, cwd=None, **env):
    return output_of(start_python(code, cwd, **env))
