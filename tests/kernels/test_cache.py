"""The kernel cache saves time, and nothing that happens to it may change a result."""

import errno
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite import binding
from numba.core.caching import IndexDataCacheFile
from support import output_of, run_python, start_python

import skctr
from skctr._kernels.encoding.orders import _shuffle
from skctr._kernels.jit import exact_kernel

SHUFFLE = """
    import numpy as np
    from skctr._kernels.encoding.orders import _shuffle
    items = np.arange(20, dtype="{}")
    _shuffle(items, 0)
    print(items, "from the cache" if _shuffle.stats.cache_hits else "compiled")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def is_cached():
    """Run a kernel as a new process would, and say whether the cache supplied it."""
    kernel, items = exact_kernel(_shuffle.py_func), np.arange(20)
    kernel(items, 0)
    assert sorted(items) == list(range(20)) != items.tolist()
    return bool(kernel.stats.cache_hits)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_file_is_replaced(folder, suffix, kept):
    assert not is_cached()
    (file,) = folder.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert [is_cached(), is_cached()] == [False, True]


def test_a_full_disk_only_means_compiling_again(folder, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full_disk:
        full_disk.setattr(IndexDataCacheFile, "_save_data", fail)  # the index is written first
        assert [is_cached(), is_cached()] == [False, False]
    assert [is_cached(), is_cached()] == [False, True]


def test_different_processors_share_no_file(folder, monkeypatch):
    is_cached()
    before = {file: file.read_bytes() for file in folder.rglob("*.nb?")}
    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: "another processor")
    assert [is_cached(), is_cached()] == [False, True]
    assert len(list(folder.rglob("*.nb?"))) == 2 * len(before)
    assert all(file.read_bytes() == content for file, content in before.items())


@pytest.fixture
def installed(tmp_path):
    """A copy of the kernels alone, which is quick to import."""
    kernels = Path(skctr.__file__).with_name("_kernels")
    shutil.copytree(kernels, tmp_path / "skctr/_kernels", ignore=shutil.ignore_patterns("__py*"))
    (tmp_path / "skctr/__init__.py").touch()
    return tmp_path


def test_racing_processes_fill_the_cache_and_an_edited_helper_empties_it(installed):
    programs = [SHUFFLE.format(dtype) for dtype in ("int64", "int32")]
    env = {"cwd": installed, "NUMBA_CACHE_DIR": installed / "cache"}
    racing = [start_python(code, **env, PYTHONHASHSEED=seed) for seed, code in enumerate(programs)]
    (compiled,) = set(map(output_of, racing))
    assert compiled.endswith("compiled")
    for code in programs:
        assert run_python(code, **env) == compiled.replace("compiled", "from the cache")
    with (installed / "skctr/_kernels/encoding/keys.py").open("a") as helpers:
        helpers.write("\n\n@exact_inline\ndef mix(bits):\n    return bits\n")
    edited = run_python(programs[0], **env)
    assert edited.endswith("compiled")
    assert edited != compiled


def test_an_edited_model_empties_the_cache_of_the_loop_that_all_models_share(installed):
    """`sweep.py` does not import `linear.py`, so only the arguments' types lead there."""
    program = """
        import numpy as np
        from skctr._kernels.factors.linear import LinearView
        from skctr._kernels.factors.sweep import add_scores
        from skctr._kernels.rows import Rows
        ones, features, scores = np.ones((1, 8), "f4"), np.zeros(1, "u4"), np.zeros(1, "f4")
        rows = Rows(np.arange(2), features, None, features)
        add_scores(LinearView(ones, ones), rows, np.arange(1), None, scores)
        print(scores[0])
    """
    env = {"cwd": installed, "NUMBA_CACHE_DIR": installed / "cache"}
    assert run_python(program, **env) == "2.0"
    model = installed / "skctr/_kernels/factors/linear.py"
    model.write_text(model.read_text().replace("score += term\n", "score += term + term\n"))
    assert run_python(program, **env) == "3.0"


def test_an_install_with_nowhere_to_write(installed):
    blocked = installed / "skctr/_kernels/encoding/__pycache__"
    blocked.touch()  # a file in a folder's place refuses even the superuser
    env = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), blocked / "nowhere")
    assert run_python(SHUFFLE.format("int64"), installed, **env).endswith("compiled")
    assert not list(installed.rglob("*.nbc"))


def test_kernels_run_and_are_cached_from_a_zip(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("worker")
    archive = shutil.make_archive(folder / "shipped", "zip", installed)
    env = {"PYTHONPATH": archive, "HOME": folder, "XDG_CACHE_HOME": folder}
    program = SHUFFLE.format("int64") + "    import skctr; assert '.zip' in skctr.__file__"
    compiled = run_python(program, folder, **env)
    assert compiled.endswith("compiled")
    assert run_python(program, folder, **env) == compiled.replace("compiled", "from the cache")


def test_models_fit_from_a_zip_while_numba_is_switched_off_for_other_code(tmp_path):
    """The cache starts empty, since a kernel that comes from it never meets the switch."""
    package, bare = Path(skctr.__file__).parent, tmp_path / "bare"
    shutil.copytree(package, bare / "skctr", ignore=shutil.ignore_patterns("__pycache__"))
    archive = shutil.make_archive(tmp_path / "shipped", "zip", bare)
    program = """
        import numba, pandas as pd, skctr
        X, y = pd.DataFrame({"ad": ["a", "b"] * 20}), [0, 1] * 20
        for model in skctr.LRClassifier(), skctr.FMClassifier():
            print(model.fit(X, y).predict(X[:2]), end=" ")
        assert skctr.WordHasher().transform(["café"]).nnz  # which reads a table of letters
        print(".zip" in skctr.__file__, type(numba.njit(lambda: 0)).__name__)
    """
    env = {"PYTHONPATH": archive, "HOME": tmp_path, "XDG_CACHE_HOME": tmp_path}
    shown = run_python(program, tmp_path, **env, NUMBA_DISABLE_JIT=1)
    assert shown == "[0 1] [0 1] True function"
