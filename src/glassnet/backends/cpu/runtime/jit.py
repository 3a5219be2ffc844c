"""Loads the machine code of an execution plan as a function that Python can call."""

from __future__ import annotations

import ctypes
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from glassnet.backends.cpu.codegen.entry_point import ENTRY_POINT_NAME
from glassnet.backends.cpu.execution_plan import ExecutionPlan
from glassnet.backends.cpu.runtime import cache
from glassnet.backends.cpu.runtime.object_files import compile_plan, create_target_machine
from glassnet.backends.cpu.target import CpuTarget
from glassnet.utils.locks import create_fork_safe_lock

MAX_LOADED_MODULES = 64
_ENTRY_POINT_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 5)
_llvm_lock = create_fork_safe_lock()  # llvmlite's internal lock is not fork-safe
_loaded_modules: OrderedDict[str, JitModule] = OrderedDict()
# A finalizer cannot take `_llvm_lock`: it may run on a compiling thread, for which the lock's owner waits.
_unused_engines: list[tuple[Any, Any]] = []


class JitModule:
    """Machine code in executable memory, which the first `load_module` after its garbage collection unloads."""

    def __init__(self, object_files: Sequence[bytes], target: CpuTarget) -> None:
        context = llvm.create_context()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", context), create_target_machine(target))
        weakref.finalize(self, _unused_engines.append, (engine, context)).atexit = False
        for object_file in object_files:
            engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        engine.finalize_object()
        self.entry_point = _ENTRY_POINT_TYPE(engine.get_function_address(ENTRY_POINT_NAME))


def _close_unused_engines() -> None:
    while _unused_engines:
        engine, context = _unused_engines.pop()
        engine.close()  # must precede its context
        context.close()


def load_module(plan: ExecutionPlan) -> JitModule:
    """Looks up the plan's code in memory and then in the disk cache, and compiles it if both miss."""
    key = cache.compute_key(str(plan))
    with _llvm_lock:
        module = _loaded_modules.pop(key, None)
        if module is None:
            object_files = cache.read_entry(key)
            if object_files is None:
                object_files = compile_plan(plan)
                cache.write_entry(key, object_files)
            module = JitModule(object_files, plan.target)
        _loaded_modules[key] = module
        if len(_loaded_modules) > MAX_LOADED_MODULES:
            _loaded_modules.popitem(last=False)
        _close_unused_engines()
        return module
