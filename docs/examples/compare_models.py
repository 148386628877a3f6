"""Show how each column is read, then every model's log loss, AUC and seconds with its defaults.

python docs/examples/compare_models.py
python docs/examples/compare_models.py clicks.csv --target click
"""

import argparse
import time

from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from tables import brief_messages, pop_labels, read_table

import skctr
from skctr.inspection import column_summary

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("file", nargs="?", help="CSV, TSV or Parquet; by default, a generated log")
parser.add_argument("--target", help="the column of clicks")
parser.add_argument("--no-header", action="store_true", help="name the columns 0, 1, 2 and so on")
parser.add_argument("--rows", type=int, default=50_000, help="size of the generated log")
arguments = parser.parse_args()
if bool(arguments.file) != bool(arguments.target):
    parser.error("a file and --target go together")

if arguments.file:
    X = read_table(arguments.file, arguments.target, header=not arguments.no_header)
    y = pop_labels(X, arguments.target)
else:
    X, y = skctr.datasets.make_click_log(arguments.rows, random_state=0)

with brief_messages():
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)

    summary = column_summary(skctr.FieldEncoder().fit(X, y))
    print(summary[["kind", "reason"]].to_string(), end="\n\n")

    print(f"{len(X):,} training rows. A model's first run also compiles its kernels.")
    print(f"{'model':<10}{'log loss':>10}{'AUC':>8}{'seconds':>9}")
    for name in "Constant", "LR", "FM", "FFM", "WideDeep", "DeepFM", "DCN", "CTRBoost":
        model = getattr(skctr, f"{name}Classifier", DummyClassifier)(random_state=0)
        start = time.perf_counter()
        chances = model.fit(X, y).predict_proba(X_test)[:, 1]
        seconds = time.perf_counter() - start
        loss, auc = log_loss(y_test, chances), roc_auc_score(y_test, chances)
        print(f"{name:<10}{loss:>10.4f}{auc:>8.4f}{seconds:>9.1f}", flush=True)
