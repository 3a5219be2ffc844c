"""The thread pool respects cgroup CPU quotas and joblib's thread limit."""

import os
import subprocess
import sys

import pytest

from glassnet.utils import cgroups, cores

DEFINE_COUNT_WORKERS = """
def count_workers():
    import threading, numpy as np, glassnet as gn
    x = gn.placeholder((None, 512))
    gn.function([x], x @ np.ones((512, 512), np.float32))(np.ones((512, 512), np.float32))
    return sum(thread.name == "glassnet" for thread in threading.enumerate())
"""
COUNT_IN_JOBLIB_WORKER = """
import joblib
with joblib.parallel_config("loky", inner_max_num_threads=1):
    print(max(joblib.Parallel(2)([joblib.delayed(count_workers)()])))
"""


def run_worker_count_script(script):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return int(subprocess.check_output([sys.executable, "-c", script], env=environment))


@pytest.mark.parametrize(
    ("membership", "files", "expected_count"),
    [
        ("0::/job", {"job/cpu.max": "max 100000"}, 8),
        ("0::/job", {"job/cpu.max": "max 100000", "cpu.max": "250000 100000"}, 3),
        ("2:cpu,cpuacct:/job", {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 8),
        ("2:cpu,cpuacct:/job", {"cpu,cpuacct/cpu.cfs_quota_us": "500", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, 1),
    ],
)
def test_core_count_is_bounded_by_physical_cores_and_quota(membership, files, expected_count, tmp_path, monkeypatch):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 8)
    assert cores._count_physical_cores.__wrapped__(0) == expected_count


@pytest.mark.slow
def test_joblib_limit_of_one_starts_no_worker_threads():
    if not run_worker_count_script(DEFINE_COUNT_WORKERS + "print(count_workers())"):
        pytest.skip("requires at least two cores")
    assert run_worker_count_script(DEFINE_COUNT_WORKERS + COUNT_IN_JOBLIB_WORKER) == 0
