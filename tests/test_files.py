import os
import stat
import sys

import pytest
from support import start_python

from skctr import _files
from skctr._files import replacing


@pytest.mark.parametrize("nameless", [True, False])
def test_a_file_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch, nameless):
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    path = tmp_path / ("long" * 60)
    path.write_bytes(b"old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    with replacing(path) as file:
        file.write(b"new")
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no nameless files")
def test_a_killed_writer_leaves_nothing_behind(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    program = f"""
        import os, runpy
        with runpy.run_path({_files.__file__!r})["replacing"]("model") as file:
            file.write(bytes(100_000))
            os.kill(os.getpid(), 9)
    """
    process = start_python(program, tmp_path)
    process.communicate()
    assert process.returncode == -9
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("model", b"old")]
