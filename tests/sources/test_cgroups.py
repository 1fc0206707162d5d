import math

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.sources.cgroups import cgroup_room

V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Lays out a process's view of its control groups: `files` are under the mount point."""
    monkeypatch.setattr("kmbackend.sources.cgroups.PROC", tmp_path)

    def lay_out(version, group, files, root="/"):
        point = tmp_path / "the groups"
        escaped = str(point).replace(" ", r"\040")
        kind = "cgroup2 cgroup2 rw,nsdelegate" if version == 2 else "cgroup cgroup rw,memory"
        own = f"0::{group}" if version == 2 else f"5:cpu,cpuacct:/other\n4:memory:{group}\n0::/"
        (tmp_path / "cgroup").write_text(own + "\n")
        (tmp_path / "mountinfo").write_text(
            f"22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n36 22 0:32 {root} {escaped} rw shared:9 - {kind}\n"
        )
        for name, text in files.items():
            (point / name).parent.mkdir(parents=True, exist_ok=True)
            (point / name).write_text(f"{text}\n")

    return lay_out


def slurm(version, limit, used=0):
    """The job has the limit, and the task runs two groups below it."""
    name, none = ("memory.max", "max") if version == 2 else ("memory.limit_in_bytes", V1_UNLIMITED)
    stat = f"anon {used}\nfile 900" if version == 2 else f"rss 0\ntotal_rss {used}\ntotal_cache 900"
    files = {f"slurm/job_7/{name}": limit, "slurm/job_7/memory.stat": stat, f"slurm/job_8/{name}": 1}
    files |= {f"{folder}/{name}": none for folder in ("slurm", "slurm/job_7/step_0", "slurm/job_7/step_0/task_0")}
    return version, "/slurm/job_7/step_0/task_0", files


@pytest.mark.parametrize("version", [1, 2])
def test_an_ancestors_limit_counts_less_what_its_processes_hold(system, version):
    system(*slurm(version, 5000, used=1200))
    assert cgroup_room() == 3800


@pytest.mark.parametrize("version", [1, 2])
def test_a_job_under_a_nested_limit_streams(system, monkeypatch, version):
    monkeypatch.setattr("kmbackend.sources.budget.SMALL", 1 << 20)
    system(*slurm(version, 8_000_000))
    assert "streamed" in kmb.KMeans(1).fit(np.ones((10_000, 40))).run_.notes[0]


@pytest.mark.parametrize(
    ("version", "group", "root", "files"),
    [
        (2, "/", "/", {"memory.max": 700}),
        (2, "/a/b", "/", {"a/memory.max": 900, "a/b/memory.high": 700, "a/b/memory.max": "max"}),
        (2, "/../outside", "/", {"memory.max": 700, "../outside/memory.max": 1}),
        (1, "/docker/abc", "/docker/abc", {"memory.limit_in_bytes": 700}),
        (1, "/docker/abc/in", "/docker/abc", {"memory.limit_in_bytes": 900, "in/memory.limit_in_bytes": 700}),
        (1, "/", "/", {"memory.limit_in_bytes": V1_UNLIMITED, "memory.stat": "hierarchical_memory_limit 700"}),
    ],
)
def test_containers_and_services(system, version, group, root, files):
    system(version, group, files, root)
    assert cgroup_room() == 700


def test_a_system_without_control_groups(system):
    assert cgroup_room() == math.inf
