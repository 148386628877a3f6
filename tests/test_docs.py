"""Run the manual's code and the examples, and compare the API reference with the signatures."""

import ast
import inspect
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import skctr
import skctr.dask

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "docs" / "examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")

MODULE_NAMES = "dask", "datasets", "export", "inspection", "io", "metrics"
PUBLIC = {name: getattr(skctr, name) for name in [*skctr.__all__, *MODULE_NAMES]}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
MODULES = [value for value in PUBLIC.values() if inspect.ismodule(value)]
MEMBERS = {name: getattr(module, name) for module in MODULES for name in module.__all__}

# What each job must have achieved, in terms of its page's variables.
RESULTS = {
    "clicks.md": "normalized_entropy(y[is_test], probabilities) < 1",
    "kaggle.md": "pd.read_csv('submission.csv')['id'].tolist() == list(range(3000, 4000))",
    "recommending.md": "pd.read_csv('recommendations.csv').merge(events).empty",
    "search.md": "answers[0][0] == 'Navy Sofa, 180 cm' and 'Olive Lamp' in answers[1][0]",
    "serving.md": "np.isclose(scores.max(), model.decision_function(request | best_ad)[0])",
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        exec(compile(block, str(page), "exec"), names)
    plt.close("all")
    assert eval(RESULTS.get(page.name, "True"), names | {"np": np})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
        for file, anchor in links:
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {file}#{anchor}"


def reference_rows(first_column):
    """Yield the heading and the cells of each row, in the tables that start with this column."""
    for paragraph in REFERENCE.split("\n\n"):
        if paragraph.startswith("#"):
            heading = paragraph.strip("#` ")
        elif paragraph.startswith(f"| {first_column} "):
            for line in paragraph.splitlines()[2:]:
                yield heading, line.strip("| ").split(" | ")


def estimators_in(cell):
    """Return the classes that a cell names, directly or by their groups."""
    groups = dict(cells for _, cells in reference_rows("Group"))
    names = []
    for name in cell.split(", "):
        names += estimators_in(groups[name]) if name in groups else [name.strip("`")]
    return names


def test_the_reference_has_every_parameter_with_its_default():
    documented = []
    for heading, (parameter, default, *rest) in reference_rows("Parameter"):
        owners = [heading] if heading in CLASSES else estimators_in(rest[0])
        value = ast.literal_eval(default.strip("`"))
        documented += [(owner, parameter.strip("`"), repr(value)) for owner in owners]
    actual = [
        (owner, name, repr(parameter.default))
        for owner, kind in CLASSES.items()
        for name, parameter in inspect.signature(kind).parameters.items()
    ]
    assert sorted(documented) == sorted(actual)


def call(name, function):
    """Write a signature as the reference does: without `self` and the annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    text = str(inspect.Signature(parameters)).replace("'", '"')
    return name + re.sub(r"<function (\w+) at \w+>", r"\1", text)


def methods_of(kind):
    """Return the public methods that skctr defines, leaving out scikit-learn's conventions."""
    return {
        name: method
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if method.__module__.startswith("skctr") and not re.match("_|set_", name)
    }


def test_the_reference_has_every_function_and_method_with_its_signature():
    functions = {name: f for name, f in (PUBLIC | MEMBERS).items() if inspect.isfunction(f)}
    functions["DaskEstimator"] = skctr.dask.DaskEstimator
    for name, member in MEMBERS.items():
        if hasattr(member, "from_estimator"):
            functions[f"{name}.from_estimator"] = member.from_estimator
    actual = {call(*item) for item in functions.items()}
    for name in [*estimators_in("All"), "DaskEstimator"]:
        actual |= {call(*item) for item in methods_of((CLASSES | MEMBERS)[name]).items()}

    documented = set()
    for first_column in "Method", "Function", "Class", "Name":
        for _, cells in reference_rows(first_column):
            documented.update(re.findall(r"`([^`]+\))`", cells[0]))
    assert documented == actual


def test_the_reference_has_every_public_name():
    names = {*PUBLIC, *MEMBERS}
    for kind in CLASSES.values():
        names.update(methods_of(kind))
        names.update(name for name in dir(kind) if re.fullmatch(r"[a-z]\w*_", name))
    assert names - set(re.findall(r"`(?:skctr\.)?(\w+)", REFERENCE)) == set()


def test_a_star_import_brings_no_module():
    assert not any(inspect.ismodule(getattr(skctr, name)) for name in skctr.__all__)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run an example's command line, in this process so that its kernels are loaded already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run_example(command):
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
        return capsys.readouterr()

    return run_example


@pytest.mark.parametrize(
    ("script", "shown"),
    [("kaggle.py", "Wrote 1,000 rows"), ("search.py", "Navy Oak Sofa"), ("daily.py", "2025-03-30")],
)
def test_examples_run_on_generated_data(run, script, shown):
    assert shown in run(f"{script} --rows 2000").out


@pytest.mark.filterwarnings("always:Almost no value recurs")
def test_every_model_is_compared_and_a_warning_is_shown_once(run, log):
    X, y = log
    X.assign(click=y, row=[f"r{at}x" for at in X.index])[:500].to_csv("log.csv", index=False)
    shown = run("compare_models.py log.csv --target click")
    assert "DeepFM" in shown.out
    assert shown.err.count("Almost no value recurs") == 1


@pytest.fixture
def competition(run):
    """Write a competition's two files, and return each test row's true click rate."""
    rng = np.random.default_rng(0)
    rates = pd.Series(rng.choice([0.1, 0.5, 0.8], 600))
    table = pd.DataFrame({"site": rates.map({0.1: "a", 0.5: "b", 0.8: "c"})})
    table["row"] = [f"00{at}" for at in table.index]
    table["user"] = [f"u{at // 5}" for at in table.index]
    views = rng.integers(30, size=600)
    clicked = rng.random(600) < rates
    targets = {
        "click": {"click": clicked.astype(int)},
        "words": {"click": np.where(clicked, "click", "no click")},
        "amounts": {"click": rates + rng.normal(0, 0.1, 600)},
        "counts": {"click": rng.binomial(views, rates), "views": views},
    }
    for name, columns in targets.items():
        train = pd.concat([pd.DataFrame(columns), table], axis=1)[:500]
        train.to_csv(f"{name}.csv", index=False)
        train.to_csv(f"{name}.tsv", index=False, header=False, sep="\t")
    table[500:].to_csv("test.csv", index=False)
    table[500:].to_csv("test.tsv", index=False, header=False, sep="\t")
    return rates[500:].set_axis(table["row"][500:])


@pytest.mark.parametrize(
    "arguments",
    [
        "click.csv test.csv --id row --groups user",
        "words.csv test.csv --id row --positive click",
        "amounts.csv test.csv --id row --loss squared_error",
        "amounts.csv test.csv --id row --loss quantile --quantile 0.5",
        "counts.tsv test.tsv --no-header --target 0 --impressions 1 --id 3",
    ],
)
def test_a_kaggle_entry_submits_each_rows_rate(run, competition, arguments):
    shown = run(f"kaggle.py {arguments}")
    assert ("in whole groups" in shown.out) == ("--groups" in arguments)
    ids, predictions = pd.read_csv("submission.csv", dtype=str).to_numpy().T
    assert ids.tolist() == competition.index.tolist()
    assert np.abs(predictions.astype(float) - competition).mean() < 0.08


@pytest.mark.parametrize(
    ("odd_row", "options"), [(0, ""), (399, ""), (0, "--no-header --target 1")]
)
def test_a_kaggle_entry_reads_both_files_alike(run, odd_row, options):
    codes = np.random.default_rng(0).choice(["01234", "02139", "90210"], 400)
    codes[odd_row] = "SW1A"
    table = pd.DataFrame({"zip": codes, "click": (codes == "01234").astype(int)})
    table[:300].to_csv("train.csv", index=False, header=not options)
    table[300:][["zip"]].to_csv("test.csv", index=False, header=not options)
    run(f"kaggle.py train.csv test.csv {options}")
    predictions = pd.read_csv("submission.csv").to_numpy()[:, 1]
    assert np.abs(predictions - table["click"][300:]).mean() < 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("click.csv test.csv --target label", "no column 'label'"),
        ("words.csv test.csv", "--positive 'click' or --positive 'no click'"),
        ("amounts.csv test.csv", "pass --loss"),
        ("words.csv test.csv --loss poisson", "plain numbers"),
        ("counts.csv test.csv --target views --impressions click", "clicks in"),
    ],
)
def test_a_kaggle_entry_stops_at_a_target_that_it_could_misread(
    run, competition, arguments, message
):
    with pytest.raises(SystemExit, match=message):
        run(f"kaggle.py {arguments}")


@pytest.mark.parametrize(
    ("cells", "message"), [("1.250 900 7", "may mark thousands"), ("1,5 2 3 6,5", "is the total")]
)
def test_a_kaggle_entry_stops_at_a_spreadsheets_doubtful_amounts(run, cells, message):
    Path("sheet.csv").write_text("site;click\n" + "".join(f"a;{cell}\n" for cell in cells.split()))
    with pytest.raises(SystemExit, match=message):
        run("kaggle.py sheet.csv sheet.csv --loss squared_error")
