import pytest

import worldbatch as wb
from tests.tasks import make
from worldbatch.runtime.memory import parse_size
from worldbatch.util import machine

VERSION_2 = {
    "membership": "0::/pod/box\n",
    "pod/memory.max": "5000000\n",
    "pod/memory.current": "3000000\n",
    "pod/memory.stat": "anon 7\ninactive_file 1000000\n",
    "pod/box/memory.max": "max\n",
    "pod/box/memory.current": "5\n",
    "pod/box/cpu.max": "250000 100000\n",
    "pod/cpu.max": "max 100000\n",
}
VERSION_1 = {
    "membership": "3:cpu,cpuacct:/hidden\n2:memory:/hidden\n",
    "memory/memory.limit_in_bytes": "5000000\n",
    "memory/memory.usage_in_bytes": "3000000\n",
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 1000000\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "250000\n",
    "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
}


@pytest.fixture(params=[VERSION_1, VERSION_2], ids=["cgroup 1", "cgroup 2"])
def _container(request, tmp_path, monkeypatch):
    for name, text in request.param.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)


@pytest.mark.usefixtures("_container")
def test_a_containers_memory_limit_counts():
    with pytest.raises(wb.OutOfMemory, match=r"3000000 bytes \(3.0 MB\) are free"):
        make("puck", num_envs=100_000)


@pytest.mark.usefixtures("_container")
def test_threads_follow_the_quota_other_ranks_and_the_batch(monkeypatch):
    assert [make("puck", num_envs=rows).threads for rows in (100, 300, 9000)] == [1, 2, 3]
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    assert make("puck", num_envs=9000).threads == 1


def test_sizes_are_read_in_either_system():
    assert list(map(parse_size, [7, "7", "1.5GB", "2 MiB", "3k"])) == [7, 7, 15e8, 2**21, 3000]
