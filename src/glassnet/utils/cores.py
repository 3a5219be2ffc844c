"""The number of CPU cores that the process may use."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress

from glassnet.utils.cgroups import iter_cgroup_directories
from glassnet.utils.locks import import_lock

_QUOTA_FILES = {2: ["cpu.max"], 1: ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
"""By cgroup version."""


def count_usable_cores() -> int:
    """The physical cores within this process's affinity and quota, capped by `OMP_NUM_THREADS`, which joblib sets."""
    core_count, limit = _count_physical_cores(os.getpid()), os.environ.get("OMP_NUM_THREADS", "")
    return min(core_count, int(limit)) if limit.isdigit() and int(limit) else core_count


@functools.cache
def _count_physical_cores(process_id: int) -> int:
    """Cached by `process_id`, because a forked child may have another affinity."""
    with import_lock:
        import psutil  # slow to import, and not needed for small networks

    logical_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(logical_count, psutil.cpu_count(logical=False) or logical_count, *_read_cpu_quotas())


def _read_cpu_quotas() -> Iterator[int]:
    """The limit of each cgroup that has one, rounded up to whole cores."""
    for version, directory in iter_cgroup_directories("cpu"):
        with suppress(OSError, ValueError):  # not mounted here, or "max"
            quota, period = map(int, " ".join((directory / name).read_text() for name in _QUOTA_FILES[version]).split())
            if quota > 0:
                yield math.ceil(quota / period)
