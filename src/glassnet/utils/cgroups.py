"""Locates the cgroups that limit this process on Linux."""

from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT, _PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def iter_cgroup_directories(controller: str) -> Iterator[tuple[int, Path]]:
    """(cgroup version, directory) for this process's cgroup and each ancestor. A directory may not be mounted."""
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 lists no controllers
            cgroup = Path(name.lstrip("/"))
            for ancestor in (cgroup, *cgroup.parents):
                yield 1 if controllers else 2, _CGROUP_ROOT / controllers / ancestor
