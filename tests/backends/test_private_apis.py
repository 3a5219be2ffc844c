"""The assumptions about NumPy's and llvmlite's internals, checked through their public APIs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

llvm = pytest.importorskip("llvmlite.binding")
private_apis = pytest.importorskip("glassnet.backends.cpu.private_apis")


def test_data_address_matches_ctypes():
    matrix = np.zeros((5, 7))
    for array in (matrix, matrix[2:, 3], np.broadcast_to(matrix, (2, 5, 7)), np.ma.array(matrix), np.empty(0)):
        assert private_apis.get_data_address(array) == array.ctypes.data


def test_unlocked_calls_match_llvmlite_and_do_not_need_its_lock():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target_machine = llvm.Target.from_default_triple().create_target_machine()
    pass_builder = llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options())
    text = "define i64 @f(i64 %x) { %slot = alloca i64 store i64 %x, ptr %slot %y = load i64, ptr %slot ret i64 %y }"
    module, expected_module = llvm.parse_assembly(text), llvm.parse_assembly(text)
    pass_builder.getModulePassManager().run(expected_module, pass_builder)
    arguments = pass_builder.getModulePassManager(), module, pass_builder
    with ThreadPoolExecutor(1) as pool, llvm.ffi.lib._lock:
        pool.submit(private_apis.run_passes_unlocked, *arguments).result(timeout=60)
    assert "alloca" not in str(module)
    assert private_apis.emit_object_unlocked(target_machine, module) == target_machine.emit_object(expected_module)


def test_disposed_pass_manager_is_closed():
    pass_manager = llvm.create_new_module_pass_manager()
    private_apis.dispose_pass_manager(pass_manager)
    assert pass_manager.closed
