"""Timing side by side, and the table of results."""

import json
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from threadpoolctl import threadpool_limits

from skctr._solvers.epochs import EpochLoop

RESULTS = Path(os.environ.get("SKCTR_RESULTS", "benchmark-results"))


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


@contextmanager
def timing_epochs():
    """Yield a list that gets the seconds of each run of epochs in a fit."""
    run, spent = EpochLoop.run, []

    def timed_run(*given, **named):
        seconds, result = timed(lambda: run(*given, **named))
        spent.append(seconds)
        return result

    with patch.object(EpochLoop, "run", timed_run):
        yield spent


def race(*calls, repeats=3):
    """Return each call's best time. They take turns, so a busy moment hurts them alike."""
    rounds = [[timed(call)[0] for call in calls] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def versus(job, ours, peer, theirs, **more):
    return {
        "job": job,
        "skctr": ours,
        "peer": peer,
        "theirs": theirs,
        "ratio": theirs / ours,
        **more,
    }


def main(*benchmarks):
    """Run the benchmarks named on the command line, or all, with BLAS and OpenMP on one thread."""
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    RESULTS.mkdir(exist_ok=True)
    for name in sys.argv[1:] or by_name:
        rows = []
        with threadpool_limits(1):
            for row in by_name[name]():
                rows.append(row)
                print(*row.values(), file=sys.stderr, flush=True)
        (RESULTS / f"{name}.json").write_text(json.dumps(rows, default=float))
        table = pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format, na_rep="")
        print(f"\n{name}\n{table}", flush=True)
