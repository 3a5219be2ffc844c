"""Every use of NumPy's and llvmlite's internals. Each has no public equivalent, or only a much slower one."""

from __future__ import annotations

import ctypes
from typing import Any

import llvmlite.binding as llvm

from glassnet.graph.node import Array


def get_data_address(array: Array) -> int:
    """`array.ctypes.data`, five times as fast. In NumPy's ABI the data pointer directly follows the object header."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def run_passes_unlocked(pass_manager: Any, module: Any, pass_builder: Any) -> None:
    """`pass_manager.run` without llvmlite's global lock. LLVM is thread-safe across contexts and target machines."""
    llvm.ffi.lib.LLVMPY_RunNewModulePassManager._cfn(pass_manager, module, pass_builder)


def emit_object_unlocked(target_machine: Any, module: Any) -> bytes:
    """`target_machine.emit_object` without llvmlite's global lock."""
    library = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(target_machine, module, True, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def dispose_pass_manager(pass_manager: Any) -> None:
    """`ModulePassManager.close` frees nothing, because its base classes are in the wrong order."""
    llvm.NewPassManager._dispose(pass_manager)
    pass_manager.detach()
