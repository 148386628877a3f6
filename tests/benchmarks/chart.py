"""Draw the README's chart from the results of `accuracy.py boosted catboost`."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import RESULTS
from real_data import TABLES

COLOURS = {"LightGBM": "#1f6fb2", "CatBoost": "#e69f00"}


def results(*names):
    rows = [row for name in names for row in json.loads((RESULTS / f"{name}.json").read_text())]
    return pd.DataFrame(rows).pivot(index="data", columns="model").loc[TABLES]


table = results("boosted", "catboost")
losses = table["loss"]
seconds = table["seconds"]
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 7.5), layout="constrained", sharey=True)
for shift, (peer, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
    places = np.arange(len(TABLES)) + shift
    gaps = 100 * (losses["CTRBoost"] / losses[peer] - 1)
    bars = left.barh(places, gaps, 0.4, color=colour, label=f"Against {peer}")
    left.bar_label(bars, fmt="%+.1f%%", padding=3, fontsize=8)
    speeds = seconds[peer] / seconds["CTRBoost"]
    bars = right.barh(places, speeds - 1, 0.4, left=1, color=colour)
    right.bar_label(bars, [f"{speed:.1f}×" for speed in speeds], padding=3, fontsize=8)
left.set_xscale("symlog", linthresh=5)
left.set_xticks([-70, -30, -10, -5, 0, 5], labels=[-70, -30, -10, -5, 0, 5])
left.set(title="CTRBoost's test loss", xlabel="Percent above the peer's. Lower is better.")
left.set_yticks(range(len(TABLES)), TABLES)
left.axvline(0, color="black", linewidth=0.8)
left.invert_yaxis()
left.legend(loc="upper left", frameon=False)
right.set(title="Speed of its whole default fit", xlabel="Times as fast as the peer", xscale="log")
right.set_xticks([0.5, 1, 2, 5, 10, 20, 50], labels=[0.5, 1, 2, 5, 10, 20, 50])
right.axvline(1, color="black", linewidth=0.8)
for axes in left, right:
    axes.use_sticky_edges = False
    axes.margins(x=0.12, y=0.01)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
figure.savefig(Path(__file__).parents[2] / "docs" / "images" / "benchmarks.png", dpi=110)
