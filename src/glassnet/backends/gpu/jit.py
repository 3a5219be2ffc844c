"""Loads generated source as a Triton kernel, which Triton compiles and caches on disk."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import linecache
import re
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from glassnet.backends.gpu.codegen import KernelSource
from glassnet.utils.cores import count_usable_cores

KernelCall = tuple[KernelSource, Sequence[torch.Tensor]]
MIN_COMPUTE_CAPABILITY = 8, 0
_PACKED_INSTRUCTION = re.compile(r"\b(\w+\.[su]16)x2\s+(%\w+), (%?[\w-]+), (%?[\w-]+);")
_SCALAR_INSTRUCTIONS = (
    r"{ .reg .b32 a, b; .reg .b16 a0, a1, b0, b1; mov.b32 a, \3; mov.b32 b, \4; mov.b32 {a0, a1}, a; "
    r"mov.b32 {b0, b1}, b; \1 a0, a0, b0; \1 a1, a1, b1; mov.b32 \2, {a0, a1}; }"
)


@functools.cache
def supports_triton(device: torch.device) -> bool:
    if device.type != "cuda" or importlib.util.find_spec("triton") is None:
        return False
    if torch.cuda.get_device_capability(device) < MIN_COMPUTE_CAPABILITY:
        return False
    from triton.runtime import driver

    try:
        driver.active.get_current_device()  # builds Triton's launcher, which is a C extension
    except Exception as error:
        message = f"Training runs without fused kernels, because Triton could not start: {error}"
        warnings.warn(f"{message} Triton needs a C compiler and Python's header files.", stacklevel=2)
        return False
    return True


def compile_kernels(calls: Sequence[KernelCall], device: torch.device) -> list[Callable[..., object]]:
    """Compiles in parallel. For each call, returns a function of `(step, *buffers)` that launches its kernel."""
    # Triton specializes a kernel for its buffers' dtypes and alignments.
    signatures = [
        (kernel.source, *((buffer.dtype, buffer.data_ptr() % 16 == 0) for buffer in buffers))
        for kernel, buffers in calls
    ]
    distinct_calls = dict(zip(signatures, calls, strict=True))
    with ThreadPoolExecutor(count_usable_cores()) as executor:
        futures = {key: executor.submit(_compile_kernel, *call, device) for key, call in distinct_calls.items()}
    return [futures[signature].result() for signature in signatures]


def _compile_kernel(kernel: KernelSource, buffers: Sequence[torch.Tensor], device: torch.device) -> Any:
    function, options = load_kernel(kernel.source), dict[str, Any](num_warps=kernel.warp_count)
    if device.type == "cuda":  # otherwise Triton's interpreter runs it
        from triton.runtime.cache import get_cache_manager

        with torch.cuda.device(device):
            compiled = function.warmup(0, *buffers, grid=(1,), **options)
            if (ptx := unpack_integer_instructions(compiled.asm["ptx"])) != compiled.asm["ptx"]:
                options["ir_override"] = get_cache_manager(compiled.hash).put(ptx, "unpacked.ptx")
                function.warmup(0, *buffers, grid=(1,), **options)
    return functools.partial(function[kernel.program_count,], **options)


def unpack_integer_instructions(ptx: str) -> str:
    """Replaces each instruction on a pair of 16-bit integers, which LLVM uses for small indices, with two scalar ones.

    The assembler of CUDA 12.8 and 12.9 can drop its constant operand: github.com/triton-lang/triton/issues/11581.
    """
    return _PACKED_INSTRUCTION.sub(_SCALAR_INSTRUCTIONS, ptx)


@functools.cache  # also keeps each kernel loaded for the CUDA graphs that launch it
def load_kernel(source: str) -> Any:
    filename = f"<glassnet-{hashlib.sha256(source.encode()).hexdigest()}>"
    # Triton reads a function's source through `inspect`.
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    module_globals: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, filename, "exec", dont_inherit=True), module_globals)
    return module_globals["kernel"]
