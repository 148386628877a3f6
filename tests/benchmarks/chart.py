"""Draw the README's chart from the results of `accuracy.py models catboost`."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import RESULTS
from real_data import CLICK_SETS

COLOURS = {"CTRBoost": "#1f6fb2", "FM": "#e69f00"}


def results(name):
    return pd.DataFrame(json.loads((RESULTS / f"{name}.json").read_text())).set_index("data")


ours, catboost = results("models"), results("catboost").loc[CLICK_SETS]
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5.6), layout="constrained", sharey=True)
for shift, (model, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
    own, places = ours[ours["model"] == model].loc[CLICK_SETS], np.arange(len(CLICK_SETS)) + shift
    gaps, speeds = 100 * (own["loss"] / catboost["loss"] - 1), catboost["seconds"] / own["seconds"]
    bars = left.barh(places, gaps, 0.4, color=colour, label=f"{model}Classifier")
    left.bar_label(bars, fmt="%+.1f%%", padding=3, fontsize=8)
    right.bar_label(
        right.barh(places, speeds, 0.4, color=colour), fmt="%.0f×", padding=3, fontsize=8
    )
left.set_xscale("symlog", linthresh=5)
left.set_xticks([-30, -10, -5, 0, 5, 10, 30, 100], labels=[-30, -10, -5, 0, 5, 10, 30, 100])
left.set(title="Test log loss against CatBoost's default", xlabel="Percent. Lower is better.")
left.set_yticks(range(len(CLICK_SETS)), CLICK_SETS)
left.axvline(0, color="black", linewidth=0.8)
left.invert_yaxis()
left.margins(x=0.12)
left.legend(loc="lower right", frameon=False)
right.set(title="Speed of a whole default fit", xlabel="Times as fast as CatBoost", xscale="log")
right.set_xlim(1, 2 * right.get_xlim()[1])
for ax in left, right:
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
figure.savefig(Path(__file__).parents[2] / "docs" / "images" / "benchmarks.png", dpi=110)
