"""Check exported models in onnxruntime, from Python and from Node.js, and time one row.

Run `npm install onnxruntime-web` in some folder, and set NODE_PATH to its node_modules.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from harness import main, timed

import skctr
from skctr.datasets import make_click_log
from skctr.export import onnx_inputs, to_onnx

sys.path.append(str(Path(__file__).parent.parent))
from every_kind import CROSSES, KINDS, every_kind


def median_seconds(call):
    return np.median([timed(call)[0] for _ in range(1000)])


def run_in_node(graph, feed):
    columns = {
        name: {
            "type": "string" if cells.dtype == object else "float64",
            "shape": cells.shape,
            "data": [None if cell != cell else cell for cell in cells.ravel().tolist()],
        }
        for name, cells in feed.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "model.onnx"), Path(folder, "feed.json")
        paths[0].write_bytes(graph)
        paths[1].write_text(json.dumps(columns))
        script = Path(__file__).with_name("onnx_node.js")
        return json.loads(subprocess.check_output(["node", script, *paths]))


def compare(data, model, rows):
    graph, feed, options = (
        to_onnx(model).SerializeToString(),
        onnx_inputs(model, rows),
        onnxruntime.SessionOptions(),
    )
    options.intra_op_num_threads = 1
    session, expected = onnxruntime.InferenceSession(graph, options), model.predict_proba(rows)
    node, row, first = (
        run_in_node(graph, feed),
        rows[:1].to_dict("records")[0],
        {name: cells[:1] for name, cells in feed.items()},
    )
    return {
        "data": data,
        "model": type(model).__name__,
        "error": np.abs(session.run(None, feed)[0] - expected).max(),
        "error in Node.js": np.abs(node["values"] - expected.ravel()).max(),
        "skctr µs": 1e6 * median_seconds(lambda: model.predict_proba(row)),
        "onnxruntime µs": 1e6 * median_seconds(lambda: session.run(["probabilities"], first)),
        "Node.js µs": 1e6 * node["seconds"],
    }


def one_row():
    X, y = make_click_log(21_000, random_state=0)
    for name in (name for name in skctr.__all__ if name.endswith("Classifier")):
        model = getattr(skctr, name)(random_state=0).fit(X[:20_000], y[:20_000])
        yield compare("click log", model, X[20_000:])
    encoder = skctr.FieldEncoder(kinds=KINDS, crosses=CROSSES)
    model = skctr.DeepFMClassifier(encoder=encoder, random_state=0).fit(*every_kind(2000, seed=0))
    yield compare("every kind", model, every_kind(1000, seed=1, n_ids=20)[0])


if __name__ == "__main__":
    main(one_row)
