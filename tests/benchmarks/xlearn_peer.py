"""xLearn on the same encoded rows, through its files."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from skctr.io import dump_libffm

_SCRIPT = """
import xlearn
model = xlearn.create_{kind}()
model.setTrain("train")
model.disableEarlyStop()
{validation}
model.fit({{"task": "binary", "nthread": {threads}, **{params}}}, "model")
"""


class XLearn:
    def __init__(self, folder, X, y, X_test, y_test, fields):
        self.folder = Path(folder)
        dump_libffm(X, y, self.folder / "train", fields)
        dump_libffm(X_test, y_test, self.folder / "test", fields)

    def train(self, kind, validate=True, threads=1, **params):
        """Return the seconds and the last loss column of each epoch, as xLearn reports them.

        Reading the files is left out. With `validate` the loss is the test loss.
        """
        validation = 'model.setValidate("test")' * validate
        script = _SCRIPT.format(kind=kind, validation=validation, threads=threads, params=params)
        env = {"USER": "benchmark", **os.environ}  # it aborts without one
        out = subprocess.run(
            [sys.executable, "-c", script],
            cwd=self.folder,
            env=env,
            check=True,
            capture_output=True,
            text=True,
        ).stdout
        rows = [
            line.split() for line in re.findall(r"% +\]([\d. ]+)", re.sub(r"\x1b\[\d*m", "", out))
        ]
        return np.array([float(row[-1]) for row in rows]), np.array(
            [float(row[-2]) for row in rows]
        )

    @property
    def model_bytes(self):
        """The last model's file, which holds its weights and accumulators as they lie in memory."""
        return (self.folder / "model").stat().st_size
