"""Available memory, under control groups made of mock files and under real resource limits."""

import math
import subprocess
import sys

import pytest

from dualfit.runtime import cgroups, memory

MB = 2**20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


def group_files(version, limit, used, cached):
    half = cached * MB // 2
    if version == 1:
        return {
            "memory.limit_in_bytes": 2**63 - 4096 if limit is None else limit * MB,
            "memory.usage_in_bytes": used * MB,
            "memory.stat": f"active_file 0\ntotal_active_file {half}\ntotal_inactive_file {half}",
        }
    return {
        "memory.max": "max" if limit is None else limit * MB,
        "memory.high": "max",
        "memory.current": used * MB,
        "memory.stat": f"file {used * MB}\nactive_file {half}\ninactive_file {half}",
    }


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Puts the process in the group `own`. `groups` have a limit, a usage and a cache, in MB."""
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    monkeypatch.setattr(memory, "_physical_memory", memory._PhysicalMemory())

    def make(version, own, groups, root="/"):
        top = tmp_path / "control groups"
        point = str(top).replace(" ", r"\040")
        source = "cgroup cgroup rw,memory" if version == 1 else "cgroup2 cgroup2 rw"
        (tmp_path / "mountinfo").write_text(
            "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
            f"30 20 0:30 {root} {point} rw shared:9 - {source}\n"
        )
        lines = f"4:memory:{own}\n1:cpu:/other\n0::/\n" if version == 1 else f"0::{own}\n"
        (tmp_path / "cgroup").write_text(lines)
        for name, sizes in groups.items():
            (top / name).mkdir(parents=True, exist_ok=True)
            for file, content in group_files(version, *sizes).items():
                (top / name / file).write_text(f"{content}\n")
        return top

    return make


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("groups", "left"),
    [
        ({"job": (None, 50, 0), "job/step": (200, 50, 0)}, 150),
        ({"job": (100, 30, 0), "job/step": (None, 30, 0)}, 70),
        ({"job": (300, 280, 0), "job/step": (200, 50, 0)}, 20),  # a sibling took the rest
        ({"job/step": (200, 200, 160), "job/other": (10, 10, 0)}, 160),  # full of mapped files
        ({"job/step": (200, 210, 0)}, 0),
    ],
)
def test_the_tightest_group_decides(mount, version, groups, left):
    mount(version, "/job/step", groups)
    assert memory.available_bytes() == left * MB


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("own", "left"), [("/box/inner", 40), ("/box", 90), ("/../far", 90)])
def test_a_container_sees_only_its_own_groups(mount, version, own, left):
    mount(version, own, {"": (100, 10, 0), "inner": (50, 10, 0)}, root="/box")
    assert memory.available_bytes() == left * MB


@pytest.mark.parametrize(
    ("version", "file", "text"),
    [(1, "memory.stat", f"hierarchical_memory_limit {60 * MB}"), (2, "memory.high", 60 * MB)],
)
def test_hidden_and_soft_limits_count(mount, version, file, text):
    (mount(version, "/", {"": (None, 10, 0)}) / file).write_text(f"{text}\n")
    assert memory.available_bytes() == 50 * MB


def test_a_system_without_groups_has_no_limit(mount):
    assert cgroups.headroom() == math.inf


def test_a_tight_limit_holds_for_modest_sizes(mount):
    mount(2, "/", {"": (100, 40, 0)})
    assert memory.affordable(200 * MB) == 30 * MB
    with pytest.raises(MemoryError, match=r"needs 0\.1 GB, but only 63 MB"):
        memory.require(100 * MB, "This", "")


def test_the_system_is_asked_seldom(mount, monkeypatch):
    readings = []
    now = [0.0]
    monkeypatch.setattr(cgroups, "headroom", lambda: readings.append(now[0]) or 100 * MB)
    monkeypatch.setattr(memory.time, "monotonic", lambda: now[0])
    assert memory.fits(MB)
    assert readings == []
    for now[0] in (1.0, 1.0001, 2.0):
        assert memory.fits(50 * MB)
    assert readings == [1.0, 2.0]


@linux_only
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_the_kernel_cache_shrinks_to_a_resource_limit(limit, field):
    """The whole kernel matrix would take 196 MB."""
    script = f"""
import resource, numpy as np, psutil, dualfit
X = np.random.default_rng(0).standard_normal((7000, 200))
y = X[:, 0] > 0
dualfit.SVC(n_jobs=1).fit(X[:2500], y[:2500])
most = psutil.Process().memory_info().{field} + 150 * 2**20
resource.setrlimit(resource.{limit}, (most, most))
print(dualfit.SVC(n_jobs=1).fit(X, y).certificate_.converged)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"True"
