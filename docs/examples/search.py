"""Product search: learn from clicked pairs, embed the catalogue once, and answer queries.

    python docs/examples/search.py
    python docs/examples/search.py clicks.csv --ask "cordless drill"

The file needs the columns `query` and `title`, with a row for each click.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit
from tables import brief_messages, read_table

from skctr import DSSMRanker

# What shoppers type, and what the catalogue calls it.
COLOURS = {"red": "Crimson", "blue": "Navy", "green": "Olive", "grey": "Slate", "white": "Ivory"}
MATERIALS = {"wooden": "Oak", "metal": "Steel", "plastic": "Acrylic", "cloth": "Linen"}
THINGS = {"couch": "Sofa", "closet": "Wardrobe", "light": "Lamp", "seat": "Chair", "desk": "Table"}


def generated_clicks(n_rows):
    words = [part.items() for part in (COLOURS, MATERIALS, THINGS)]
    pairs = [tuple(map(" ".join, zip(*parts, strict=True))) for parts in itertools.product(*words)]
    chosen = np.random.default_rng(0).integers(len(pairs), size=n_rows)
    return pd.DataFrame(pairs, columns=["query", "title"]).iloc[chosen]


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("file", nargs="?", help="CSV, TSV or Parquet; by default, generated clicks")
parser.add_argument("--ask", nargs="+", default=["blue wooden couch", "metal lihgt"])
parser.add_argument("--rows", type=int, default=5000, help="number of generated clicks")
arguments = parser.parse_args()

if arguments.file:
    clicks = read_table(arguments.file, "query", "title")[["query", "title"]].dropna()
else:
    clicks = generated_clicks(arguments.rows)

with brief_messages():
    splitter = GroupShuffleSplit(test_size=0.1, random_state=0)
    train, test = next(splitter.split(clicks, groups=clicks["query"]))
    ranker = DSSMRanker("query", "title", text=["query", "title"], random_state=0)
    ranker.fit(clicks.iloc[train])
    print(f"NDCG on unseen queries: {ranker.score(clicks.iloc[test]):.3f}")

titles = clicks["title"].unique().tolist()
catalogue = ranker.embed_documents(titles)
for query in arguments.ask:
    indices, scores = ranker.top_k([query], catalogue, k=3)
    print(f"\n{query}")
    for index, score in zip(indices[0], scores[0], strict=True):
        print(f"  {score:.2f}  {titles[index]}")
