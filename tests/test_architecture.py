import ast
from collections import defaultdict
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import pytest
from support import run_python

import skctr

PACKAGE = Path(skctr.__file__).parent
# A part may import only from the lines above its own.
LAYERS = [
    {"_constants", "_support"},
    {"_kernels", "_onnx"},
    {"_input"},
    {"_schema"},
    {"_encoding"},
    {"_models"},
    {"_training"},
    {"_data"},
    {"_solvers"},
    {"_boosting", "_ranking"},
    {"_fitting"},
    {"_estimators"},
    {"_cluster", "_features", "_persistence"},
    {"dask", "datasets", "export", "inspection", "io", "metrics"},
    {"__init__"},
]
DEPTHS = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imports_of(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_run_one_way():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imports_of(path):
            assert top != "skctr" or rest[0] == part or DEPTHS[rest[0]] < DEPTHS[part], path
            assert top != "sklearn" or part != "_kernels", path


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_no_part_reads_anothers_private_members():
    defined, used = defaultdict(set), []
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                defined[node.name].add(part)
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                defined[getattr(node, "attr", None) or node.id].add(part)
            elif isinstance(node, ast.Attribute):
                used.append((part, node.attr))
            elif isinstance(node, ast.ImportFrom):
                used += [(part, alias.name) for alias in node.names]
    assert not {
        (part, name)
        for part, name in used
        if is_private(name) and name in defined and part not in defined[name]
    }


def test_only_the_models_and_their_estimators_name_a_term():
    """So nothing else can ask which model it has. Format 1 named its models, and is migrated."""
    terms = {"FFM", "MLP", "CrossNetwork"}
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0]
        if part not in ("_models", "_kernels", "_estimators", "_ranking"):
            assert not terms & {names[-1] for names in imports_of(path)}, path


# To read one of these attributes is to ask which model one has.
MODEL_QUESTIONS = {
    "dense_terms",
    "has_pairs",
    "network",
    "pooling",
    "typical_partners",
    "works_by_field",
}
# Anything else calls a method of `Model`, of a term or of a solver.
MAY_ASK = (
    "_kernels/",
    "_models/",
    "_training/",  # chooses the kernel
    "_ranking/towers.py",  # defines the rankers' models
    "inspection/",  # shows pairs and networks apart
    "_estimators/base.py",  # refuses too many fields for some terms
    "_estimators/score.py",
    "_fitting/boosted_first.py",
    "_solvers/bayes.py",
    "_solvers/evidence_rule.py",
    "_solvers/networks.py",
    "_solvers/posterior.py",
    "_solvers/priors.py",
    "_solvers/solver.py",
    "_solvers/stochastic.py",
    "_solvers/uncertainty.py",
)


@cache
def nodes_by_module():
    nodes = []
    for path in PACKAGE.rglob("*.py"):
        module = path.relative_to(PACKAGE).as_posix()
        nodes += [(module, node) for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    return nodes


def test_only_the_listed_modules_ask_which_model_they_have():
    questions = [
        f"{module}:{node.lineno} reads .{node.attr}"
        for module, node in nodes_by_module()
        if isinstance(node, ast.Attribute)
        and node.attr in MODEL_QUESTIONS
        and not module.startswith(MAY_ASK)
    ]
    assert not questions


def test_nothing_asks_which_towers_a_ranker_has():
    type_checks = [
        f"{module}:{node.lineno}"
        for module, node in nodes_by_module()
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) == "isinstance"
        and "Towers" in ast.unparse(node.args[1])
    ]
    assert not type_checks


def test_no_two_classes_share_a_name():
    modules_by_name = defaultdict(list)
    for module, node in nodes_by_module():
        if isinstance(node, ast.ClassDef):
            modules_by_name[node.name].append(module)
    assert not {name: modules for name, modules in modules_by_name.items() if len(modules) > 1}


@pytest.mark.parametrize(
    ("call", "extra"),
    [
        ("import skctr.dask", "dask"),
        ("skctr.inspection.HistoryDisplay.from_estimator(model)", "plot"),
    ],
)
def test_the_core_needs_no_extra_and_a_missing_one_is_named(call, extra):
    out = run_python(f"""
        import sys
        class Absent:
            def find_spec(self, name, *_):
                if name in ("dask", "distributed", "matplotlib", "polars", "torch"):
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, Absent())
        import skctr
        X, y = skctr.datasets.make_click_log(50, random_state=0)
        model = skctr.LRClassifier(max_iter=1).fit(X, y)
        try:
            {call}
        except ImportError as error:
            print(error)
    """)
    assert f'pip install ".[{extra}]"' in out
