import os
import stat
import sys
import threading
from functools import partial
from pathlib import Path

import pytest
from golden.make import CLICKS, FOLDER, MATRIX
from support import start_python

from skctr import load, save
from skctr._persistence import writing as _files
from skctr._persistence.writing import replacing
from skctr.io import dump_libffm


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


def read_in_background(pipe):
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    return reader, received


@pytest.mark.skipif(sys.platform == "win32", reason="it has no named pipes among its files")
@pytest.mark.parametrize("writer", ["save", "dump_libffm"])
def test_a_pipe_gets_what_a_file_would_and_stays_a_pipe(writer, tmp_path):
    write = {
        "save": partial(save, load(FOLDER / "format2" / "FMClassifier.skctr")),
        "dump_libffm": lambda path: dump_libffm(MATRIX, CLICKS, path, fields=[0] * 12),
    }[writer]
    pipe, link, file = tmp_path / "pipe", tmp_path / "link", tmp_path / "file"
    os.mkfifo(pipe)
    link.symlink_to(pipe)
    write(file)
    for path in pipe, link:
        reader, received = read_in_background(pipe)
        write(path)
        reader.join(10)
        assert received == [file.read_bytes()]
        assert pipe.is_fifo()


@pytest.mark.skipif(sys.platform == "win32", reason="it has no terminals among its files")
def test_a_device_gets_whole_contents_or_nothing():
    screen, terminal = os.openpty()
    device = Path(os.ttyname(terminal))
    with pytest.raises(KeyboardInterrupt), replacing(device) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    with replacing(device) as file:
        file.write(b"whole")
    assert os.read(screen, 100) == b"whole"
    assert device.is_char_device()
    os.close(terminal)
    os.close(screen)
