"""Architecture-specific instructions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from glassnet.backends.cpu.ir.builder import FunctionBuilder
from glassnet.backends.cpu.ir.values import Value

_MXCSR_FTZ_DAZ = 0x8040
_FPCR_FZ = 1 << 24


@contextmanager
def flush_subnormals(builder: FunctionBuilder, architecture: str) -> Iterator[None]:
    """Treats subnormals as zero, since each can cost 100 cycles. Restores the caller's floating-point mode on exit."""
    if architecture == "x86_64":
        saved_mode, flush_mode = (builder.declare_local(0, "int32") for _ in range(2))
        builder.call_function("llvm.x86.sse.stmxcsr", [saved_mode.address])
        flush_mode.store(saved_mode.load() | _MXCSR_FTZ_DAZ)
        builder.call_function("llvm.x86.sse.ldmxcsr", [flush_mode.address])
        yield
        builder.call_function("llvm.x86.sse.ldmxcsr", [saved_mode.address])
    elif architecture == "aarch64":
        writer = builder.writer
        fpcr = Value(writer, writer.emit_result(writer.format_call("llvm.aarch64.get.fpcr", "i64", [], [])), "int64")
        builder.call_function("llvm.aarch64.set.fpcr", [], [fpcr | _FPCR_FZ])
        yield
        builder.call_function("llvm.aarch64.set.fpcr", [], [fpcr])
    else:
        yield


def emit_spin_hint(builder: FunctionBuilder, architecture: str) -> None:
    if architecture == "x86_64":
        builder.call_function("llvm.x86.sse2.pause", [])
    elif architecture == "aarch64":
        builder.call_function("llvm.aarch64.hint", [], [builder.build_constant(1, "int32")])


def clobber_vector_registers(builder: FunctionBuilder, architecture: str) -> None:
    """Emits no instruction, but prevents LLVM from keeping any vector in a register across this point."""
    if prefix := {"x86_64": "xmm", "aarch64": "v"}.get(architecture):
        constraints = ",".join(f"~{{{prefix}{index}}}" for index in range(32))
        builder.writer.emit_statement(f'call void asm sideeffect "", "{constraints}"()')


def read_clock(builder: FunctionBuilder, architecture: str) -> Value:
    """A counter that advances at a constant rate, or 0 on an architecture where reading it may be privileged."""
    if architecture not in ("x86_64", "aarch64"):
        return builder.build_constant(0, "int64")
    writer = builder.writer
    return Value(writer, writer.emit_result(writer.format_call("llvm.readcyclecounter", "i64", [], [])), "int64")
