"""Available memory under a container's limit, with fake cgroup files."""

import sys

import numpy as np
import psutil
import pytest

import glassnet as gn
from glassnet import nn
from glassnet.utils import cgroups, memory_limits

MB = 10**6
CGROUP_VERSIONS = {
    "v2": ("0::/jobs/current", "jobs/memory.max", "anon {}\nfile 420000000\nfile_mapped 400000000\nshmem {}\n"),
    "v1": (
        "4:memory:/jobs/current",
        "memory/memory.limit_in_bytes",
        "rss 1\ntotal_cache 420000000\ntotal_rss {}\ntotal_shmem {}\ntotal_mapped_file 400000000\n",
    ),
}


@pytest.fixture(params=CGROUP_VERSIONS)
def set_cgroup(request, tmp_path, monkeypatch):
    """Sets the limit on an ancestor of the process's cgroup, and optionally its (anonymous, shared) usage."""
    membership, limit_file, statistics = CGROUP_VERSIONS[request.param]
    (tmp_path / "jobs/current").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    (tmp_path / "jobs/current/memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text(f"3:cpu:/\n{membership}\n")
    monkeypatch.setattr(cgroups, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_PROCESS_CGROUPS", tmp_path / "cgroup")

    def write_files(limit, usage=None):
        (tmp_path / limit_file).write_text(f"{limit}\n")
        if usage:
            (tmp_path / limit_file).with_name("memory.stat").write_text(statistics.format(*usage))

    return write_files


def test_available_memory_is_bounded_by_cgroup_limit(set_cgroup):
    assert memory_limits.get_available_memory() > 0
    set_cgroup(4096)
    assert memory_limits.get_available_memory() == 0


def test_anonymous_and_shared_memory_count_as_used_but_page_cache_does_not(set_cgroup):
    set_cgroup(500 * MB, (60 * MB, 20 * MB))
    assert memory_limits.get_available_memory() == 420 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups exist only on Linux")
def test_fit_accepts_memory_mapped_array_near_cgroup_limit(set_cgroup, tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (100_000, 1000))  # a sparse file of 400 MB
    set_cgroup(psutil.Process().memory_info().rss + 300 * MB)
    monkeypatch.setattr(memory_limits, "UNCHECKED_BYTES", 0)
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert x.max() == 0  # makes every page resident
    model = gn.Model(nn.Dense(2), seed=0, backend="array")
    model.fit(x, np.arange(len(x)) % 2, steps=2, record=False)
    assert model.step == 2
