"""Write a small file of each model, with its scores. Run once for each new format version."""

import json
from pathlib import Path

import pandas as pd

import skctr
from skctr._persistence import FORMAT

ROWS = pd.DataFrame(
    {
        "user": ["ann", "bo", "cy", None, "ann", "bo"] * 10,
        "ad": [7, 2**60 + 1, 7, 9, 9] * 12,
        "title": ["Red café table", "blue saw", "你好", ""] * 15,
        "tags": [["a", "b"], [], ["b"]] * 20,
        "price": [at * 0.37 % 5 for at in range(60)],
        "time": pd.date_range("2025-01-01", periods=60, freq="7h"),
    }
)
CLICKS = [at * at % 7 % 2 for at in range(60)]
FOLDER = Path(__file__).parent

if __name__ == "__main__":
    folder, expected = FOLDER / f"format{FORMAT}", {}
    folder.mkdir()
    for name in [
        name for name in skctr.__all__ if name.endswith(("Classifier", "Regressor", "Ranker"))
    ]:
        model = getattr(skctr, name)(max_iter=3, random_state=0)
        small = {
            "n_factors": 3,
            "hidden_layer_sizes": (4,),
            "batch_norm": True,
            "query": ["user", "tags"],
            "crosses": [("user", "tags")],
        }
        model.set_params(
            **{key: value for key, value in small.items() if key in model.get_params()}
        )
        skctr.save(model.fit(ROWS, CLICKS), folder / f"{name}.skctr")
        expected[name] = (
            getattr(model, "decision_function", model.predict)(ROWS[:12]).round(6).tolist()
        )
    lines = [f"{json.dumps(name)}: {json.dumps(scores)}" for name, scores in expected.items()]
    (folder / "scores.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
