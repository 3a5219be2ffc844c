"""Compiles an execution plan to object files with LLVM, on every usable core."""

from __future__ import annotations

import functools
import threading
from typing import Any

import llvmlite.binding as llvm

from glassnet.backends.cpu.codegen.module import IrModule, emit_modules
from glassnet.backends.cpu.execution_plan import ExecutionPlan
from glassnet.backends.cpu.private_apis import dispose_pass_manager, emit_object_unlocked, run_passes_unlocked
from glassnet.backends.cpu.target import CpuTarget
from glassnet.utils.cores import count_usable_cores

MAX_COMPILE_THREADS = 8  # more would only wait for Python, which emits the IR on one thread at a time


def compile_plan(plan: ExecutionPlan) -> list[bytes]:
    """Object files for `plan.target`, which need not be the host. Their bytes do not depend on the thread count."""
    ir_modules, emission_lock = enumerate(emit_modules(plan)), threading.Lock()
    object_files: dict[int, bytes] = {}
    errors: list[BaseException] = []

    def compile_modules(target_machine: Any) -> None:
        try:
            while not errors:
                with emission_lock:
                    index, ir_module = next(ir_modules, (0, None))
                if ir_module is None:
                    return
                # The default register allocator takes quadratic time on the thousands of calls of a deep network.
                is_unoptimized = ir_module.is_entry_point and ir_module.is_cold
                machine = create_target_machine(plan.target, 0) if is_unoptimized else target_machine
                object_files[index] = _compile_module(ir_module, machine)
        except BaseException as error:  # Ctrl-C too, which then stops the other threads
            errors.append(error)

    thread_count = min(count_usable_cores(), MAX_COMPILE_THREADS)
    target_machines = [create_target_machine(plan.target) for _ in range(thread_count)]
    # `ThreadPoolExecutor` would reject the tasks once the main thread has ended, though others may still compile.
    workers = [
        threading.Thread(target=compile_modules, args=[target_machine], name="glassnet-llvm")
        for target_machine in target_machines[1:]
    ]
    for worker in workers:
        worker.start()
    compile_modules(target_machines[0])
    for worker in workers:
        worker.join()
    if errors:
        raise errors[0]
    return [object_files[index] for index in sorted(object_files)]


def _compile_module(ir_module: IrModule, target_machine: Any) -> bytes:
    """No other thread may use `target_machine` meanwhile."""
    with llvm.create_context() as context, llvm.parse_assembly(ir_module.text, context) as module:
        module.data_layout = str(target_machine.target_data)
        module.verify()
        _promote_stack_slots(module, target_machine)
        for function in module.functions if ir_module.is_cold else ():
            if not function.is_declaration:
                function.add_function_attribute("optnone")  # selects LLVM's fast instruction selector
        return emit_object_unlocked(target_machine, module)


def _promote_stack_slots(module: Any, target_machine: Any) -> None:
    """The IR is emitted vectorized, tiled and with invariant code hoisted, so it needs no further passes."""
    pass_manager = llvm.create_new_module_pass_manager()
    pass_manager.add_sroa_pass()
    pass_manager.add_simplify_cfg_pass()
    pass_builder = llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options())
    run_passes_unlocked(pass_manager, module, pass_builder)
    dispose_pass_manager(pass_manager)


def create_target_machine(target: CpuTarget, optimization_level: int = 2) -> Any:
    _initialize_llvm()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=optimization_level, codemodel="jitdefault", jit=True
    )


@functools.cache
def _initialize_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
