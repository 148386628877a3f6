"""Draw the README's chart from the other benchmarks' results."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from harness import RESULTS

OURS, THEIRS = "#1f6fb2", "#9a9a9a"
SPEEDS = {
    "epochs": ["LR epoch", "FM epoch, k=16", "FFM epoch, k=4"],
    "training": ["DeepFM epoch, (256, 128)"],
    "towers": ["DSSM epoch, paper's towers"],
    "serving": ["FM predict_proba, 500 raw rows"],
    "encoding": ["Encoding 26 Arrow string columns"],
}


def results(name):
    return pd.DataFrame(json.loads((RESULTS / f"{name}.json").read_text()))


speeds = pd.concat(results(name).set_index("job").loc[jobs] for name, jobs in SPEEDS.items())
losses = results("losses").pivot(index="data", columns="model", values="loss")
catboost = results("fit_times").set_index("data")["CatBoost's loss"]
gaps = 100 * (losses.assign(CatBoost=catboost).div(catboost, axis=0) - 1)
is_ours = results("losses").groupby("model")["AUC"].count().gt(0)
medians = gaps.median().drop("CatBoost").sort_values()

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
bars = left.barh(speeds.index + "\nvs " + speeds["peer"], speeds["ratio"], color=OURS)
left.bar_label(bars, fmt="%.1f×", padding=3)
left.axvline(1, color="black", linewidth=0.8)
left.set(title="Speed, as a multiple of the peer's", xlim=(0, 1.18 * speeds["ratio"].max()))
labels = [
    f"skctr {name}".replace("WideD", "Wide&D") if is_ours[name] else name for name in medians.index
]
bars = right.barh(
    labels, medians, color=[OURS if is_ours[name] else THEIRS for name in medians.index]
)
right.bar_label(bars, fmt="%+.1f%%", padding=3)
right.axvline(0, color="black", linewidth=0.8)
right.margins(x=0.2)
right.set(
    title="Test log loss against CatBoost's",
    xlabel="Median of six sets. Lower is better.",
)
for ax in left, right:
    ax.invert_yaxis()
    ax.tick_params(axis="y", labelsize=9, length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
figure.savefig(Path(__file__).parents[2] / "docs" / "images" / "benchmarks.png", dpi=110)
