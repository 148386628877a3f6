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
_WHOLE_FIT = """
import time, xlearn
model = xlearn.create_{kind}()
model.setTrain("first")
model.setValidate("last")
start = time.perf_counter()
model.fit({{"task": "binary", "nthread": 1, **{params}}}, "model")
open("seconds", "w").write(str(time.perf_counter() - start))
model.setTest("test")
model.setSigmoid()
model.predict("model", "chances")
"""


class XLearn:
    def __init__(self, folder, X, y, X_test, y_test, fields):
        self.folder = Path(folder)
        dump_libffm(X, y, self.folder / "train", fields)
        dump_libffm(X_test, y_test, self.folder / "test", fields)

    def _run(self, script):
        env = {"USER": "benchmark", **os.environ}  # it aborts without one
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=self.folder, env=env, text=True)

    def whole_fit(self, kind, **params):
        """Return the seconds of a default fit from text files, and its test probabilities."""
        lines = (self.folder / "train").read_bytes().splitlines(keepends=True)
        (self.folder / "first").write_bytes(b"".join(lines[: len(lines) * 9 // 10]))
        (self.folder / "last").write_bytes(b"".join(lines[len(lines) * 9 // 10 :]))
        for parsed in self.folder.glob("*.bin"):
            parsed.unlink()
        self._run(_WHOLE_FIT.format(kind=kind, params=params))
        return float((self.folder / "seconds").read_text()), np.loadtxt(self.folder / "chances")

    def train(self, kind, validate=True, threads=1, **params):
        """Return the seconds and the last loss column of each epoch, as xLearn reports them.

        Reading the files is left out. With `validate` the loss is the test loss.
        """
        validation = 'model.setValidate("test")' * validate
        script = _SCRIPT.format(kind=kind, validation=validation, threads=threads, params=params)
        out = self._run(script)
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
