import sys

import pytest

from skctr._support.memory import check_memory, memory_limit

V1, V2 = "memory/{}memory.limit_in_bytes", "{}memory.max"


@pytest.mark.skipif(sys.platform == "win32", reason="needs sysconf")
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {V2.format(""): 5000}),
        ("0::/pod/job", {V2.format("pod/job/"): "max", V2.format("pod/"): 5000}),
        ("5:cpu:/\n4:memory:/job", {V1.format("job/"): 5000, V1.format(""): 2**63 - 4096}),
        ("4:cpu,memory:/docker/name:of:the:host", {V1.format(""): 5000}),
    ],
)
def test_the_limit_of_a_container_is_found(tmp_path, membership, files):
    assert memory_limit(tmp_path) > 10**8
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory_limit(tmp_path) == 5000


@pytest.mark.skipif(sys.platform == "win32", reason="needs sysconf")
def test_a_refusal_states_the_size_and_the_remedy():
    check_memory(10**8, "Fits.")
    with pytest.raises(ValueError, match=r"Scoring would need 1,000,000\.0 GB.* Use fewer rows\."):
        check_memory(10**15, "Use fewer rows.", "Scoring")
