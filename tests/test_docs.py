"""Run every Python block of the README and the manual, and every example."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import skctr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        exec(compile(block, str(page), "exec"), names)
    plt.close("all")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"::: skctr\.(\w+)", text)) == {*skctr.__all__, "dask"}


def run(script, folder, *arguments):
    command = [sys.executable, ROOT / "docs" / "examples" / script, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ("compare_models.py", "DeepFM"),
        ("kaggle.py", "Wrote 1,000 rows"),
        ("search.py", "Navy Oak Sofa"),
        ("daily.py", "2025-03-30"),
    ],
)
def test_examples_run_on_generated_data(script, shown, tmp_path):
    result = run(script, tmp_path, "--rows", "2000")
    assert shown in result.stdout, result.stderr


def test_examples_read_files(log, tmp_path):
    frame = log[0].assign(click=log[1], row=[f"00{at}" for at in range(1500)])
    frame[:1000].to_csv(tmp_path / "train.csv", index=False)
    frame[1000:].drop(columns="click").to_csv(tmp_path / "test.csv", index=False)
    assert not run("kaggle.py", tmp_path, "train.csv", "test.csv", "--id", "row").returncode
    submission = pd.read_csv(tmp_path / "submission.csv", dtype={"row": str})
    assert submission["row"].tolist() == frame["row"][1000:].tolist()
    assert submission["click"].corr(pd.Series(log[1][1000:])) > 0.1
    assert (
        "no column 'label'"
        in run("compare_models.py", tmp_path, "train.csv", "--target", "label").stderr
    )
