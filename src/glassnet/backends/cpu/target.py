"""The processor for which code is generated."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm

# The x86-64 microarchitecture levels, widest first: LLVM's name and the required features.
_X86_LEVELS = {
    "avx512": ("x86-64-v4", ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")),
    "avx2": ("x86-64-v3", ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe", "f16c")),
    "baseline": ("x86-64", ()),
}


@dataclass(frozen=True)
class CpuTarget:
    name: str  # avx512, avx2, baseline or neon
    triple: str
    cpu: str
    features: str = ""

    @property
    def lanes(self) -> int:
        """The number of float32 elements in a vector register."""
        return {"avx512": 16, "avx2": 8}.get(self.name, 4)

    @property
    def register_count(self) -> int:
        """The vector registers available to a microkernel. Without fused multiply-add, one holds a temporary."""
        return {"avx2": 16, "baseline": 15}.get(self.name, 32)

    @property
    def l2_cache_bytes(self) -> int:
        """The typical size per core among the processors with this instruction set."""
        return {"avx2": 512, "baseline": 256}.get(self.name, 1024) * 1024

    @property
    def architecture(self) -> str:
        return self.triple.split("-")[0].replace("arm64", "aarch64")


@functools.cache
def detect_host_targets() -> dict[str, CpuTarget]:
    """The targets that this processor supports, by name, widest first."""
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if not triple.startswith("x86_64"):
        name = "neon" if triple.startswith(("aarch64", "arm64")) else "baseline"
        return {name: CpuTarget(name, triple, "generic")}
    features = llvm.get_host_cpu_features()
    targets = {
        name: CpuTarget(name, triple, level)
        for name, (level, required_features) in _X86_LEVELS.items()
        if all(map(features.get, required_features))
    }
    default_name = next(iter(targets))
    # `features` is empty if LLVM could not query them. The CPU's name alone could then imply unsupported features.
    return targets | ({default_name: CpuTarget(default_name, triple, cpu, features.flatten())} if features else {})


def select_target() -> CpuTarget:
    """The target named by `GLASSNET_TARGET`, or by default the widest."""
    targets = detect_host_targets()
    name = os.environ.get("GLASSNET_TARGET") or next(iter(targets))
    if name not in targets:
        raise ValueError(f"GLASSNET_TARGET is {name!r}, but this processor supports only {', '.join(targets)}.")
    return targets[name]
