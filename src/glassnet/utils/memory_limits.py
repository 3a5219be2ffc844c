"""Rejects allocations that exceed the free memory. The system would overcommit, and then swap or kill the process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glassnet.utils.cgroups import iter_cgroup_directories
from glassnet.utils.locks import import_lock

UNCHECKED_BYTES = 2**26  # below this, the check takes longer than the allocation
_LIMIT_FILES = {2: "memory.max", 1: "memory.limit_in_bytes"}
"""By cgroup version."""
_UNRECLAIMABLE_KEYS = {2: ("anon", "shmem"), 1: ("total_rss", "total_shmem")}
"""Keys of memory.stat. Page cache, mapped or not, is excluded: the kernel reclaims it when the limit is reached."""


def require_memory(byte_count: float, operation: str, recovery_hint: str) -> None:
    """Raises `MemoryError` unless `byte_count` more bytes are free. `operation` is the message's subject."""
    if byte_count > UNCHECKED_BYTES and byte_count > (available_bytes := get_available_memory()):
        raise MemoryError(
            f"{operation} needs {_format_bytes(byte_count)} of memory, "
            f"but only {_format_bytes(available_bytes)} is free. {recovery_hint}"
        )


def require_address_space(byte_count: float, operation: str, recovery_hint: str) -> None:
    """Raises `MemoryError` unless `byte_count` more bytes of virtual memory are within the process's limit."""
    with import_lock:
        import psutil

    if not hasattr(psutil, "RLIMIT_AS"):  # only Linux and FreeBSD enforce it
        return
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    if limit != psutil.RLIM_INFINITY and limit < process.memory_info().vms + byte_count:
        raise MemoryError(
            f"{operation} reserves {_format_bytes(byte_count)} of address space, "
            f"but this process is limited to {_format_bytes(limit)}. {recovery_hint}"
        )


def get_available_memory() -> int:
    """The bytes that this process can still allocate without swapping, within its container's limit."""
    with import_lock:
        import psutil  # slow to import, and small jobs never check

    usage = psutil.Process().memory_info()
    anonymous_bytes = usage.rss - getattr(usage, "shared", 0)  # on Linux, "shared" includes mapped files
    cgroup_free_bytes = [limit - (cgroup_bytes or anonymous_bytes) for limit, cgroup_bytes in _read_cgroups()]
    return max(min([int(psutil.virtual_memory().available), *cgroup_free_bytes]), 0)


def _read_cgroups() -> Iterator[tuple[int, int | None]]:
    """(limit, unreclaimable usage) in bytes, for this process's cgroup and each ancestor that has a limit."""
    for version, directory in iter_cgroup_directories("memory"):
        with suppress(OSError, ValueError):  # not mounted here, or "max"
            limit = int((directory / _LIMIT_FILES[version]).read_text())
            yield limit, _read_usage(directory, _UNRECLAIMABLE_KEYS[version])


def _read_usage(directory: Path, keys: tuple[str, ...]) -> int | None:
    """`None` where the cgroup has no statistics, as in gVisor."""
    with suppress(OSError):
        counters = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
        return sum(int(counters.get(key, 0)) for key in keys)
    return None


def _format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e6:.0f} MB" if byte_count < 1e9 else f"{byte_count / 1e9:,.1f} GB"
