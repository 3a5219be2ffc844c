"""The optimizations that are applied while IR is emitted, checked on the text and by running it."""

import numpy as np
import pytest

pytest.importorskip("llvmlite")
builder_module = pytest.importorskip("glassnet.backends.cpu.ir.builder")
FunctionBuilder, Pointer = builder_module.FunctionBuilder, builder_module.Pointer


def list_blocks(builder):
    """The text of each basic block."""
    return builder.finish_function().body.split(":\n")[1:]


def find_block(blocks, text):
    (index,) = [index for index, block in enumerate(blocks) if text in block]
    return index


def run_function(cpu, builder, array, *integers):
    target, name = cpu.target.select_target(), cpu.codegen.entry_point.ENTRY_POINT_NAME
    text = cpu.ir.assembly.format_module({name: builder.finish_function()}, target.triple)
    compiler = cpu.runtime.object_files
    ir_module = cpu.codegen.module.IrModule(text, is_cold=False)
    object_file = compiler._compile_module(ir_module, compiler.create_target_machine(target))
    module = cpu.runtime.jit.JitModule([object_file], target)
    module.entry_point(array.ctypes.data, *integers, *[0] * (5 - len(integers)))


def test_equal_instructions_are_reused_only_where_they_dominate():
    builder = FunctionBuilder(0, 1)
    x = builder.int_arguments[0].to_value()
    before_branch = x * 3
    for _ in builder.branch_if(x > 0):
        assert (x * 3).operand == before_branch.operand
        inside_branch = x * 5
    assert (x * 5).operand != inside_branch.operand


def test_instructions_are_hoisted_to_the_outermost_loop_in_which_they_vary():
    builder = FunctionBuilder(0, 1)
    x = builder.int_arguments[0].to_value()
    for i, j in builder.loop_grid([10, 20]):
        _ = x * 101, i.to_value() * 102, j.to_value() * 103
    blocks = list_blocks(builder)
    outer_loop, inner_loop = [index for index, block in enumerate(blocks) if "phi" in block]
    assert [find_block(blocks, f", {factor}\n") for factor in (101, 102, 103)] == [0, outer_loop, inner_loop]


@pytest.mark.parametrize(("divisor", "expected"), [(0, -1), (4, 25)])
def test_guarded_division_is_not_hoisted(cpu, divisor, expected):
    builder = FunctionBuilder(1, 5)
    memory, x = Pointer(builder, builder.pointer_arguments[0], "int64"), builder.int_arguments[0].to_value()
    for i in builder.loop_range(0, 3):
        for _ in builder.branch_if(x > 0):
            memory.store(i, 100 / x)
    blocks = list_blocks(builder)
    assert find_block(blocks, "udiv") == find_block(blocks, "store")
    array = np.full(3, -1, np.int64)
    run_function(cpu, builder, array, divisor)
    assert array.tolist() == [expected] * 3


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (7, 2), (2, 3), (1, 11), (1, 12)])
def test_loops_and_addresses_match_python(cpu, start, stop):
    builder = FunctionBuilder(1, 5)
    memory = Pointer(builder, builder.pointer_arguments[0], "int64")
    for i in builder.loop_range(*builder.int_arguments[:2], 5):
        for bit in builder.loop_set_bits(i.to_value()):
            memory.store(0, memory.load(0) + 1)  # a load from an invariant address must see each store
            memory.store(1 + i * 4 + bit, memory.load(0))
    actual, expected = np.zeros((2, 50), np.int64)
    for i in range(start, stop, 5):
        for bit in (bit for bit in range(4) if i >> bit & 1):
            expected[0] += 1
            expected[1 + i * 4 + bit] = expected[0]
    run_function(cpu, builder, actual, start, stop)
    np.testing.assert_array_equal(actual, expected)


def test_float_constants_are_rounded_like_numpy(cpu):
    values = [0.1, -0.0, 1e-45, 1e39, -np.inf, np.nan, 2**24 + 1]
    builder, actual = FunctionBuilder(1, 5), np.zeros(len(values), np.float32)
    Pointer(builder, builder.pointer_arguments[0], "float32").store(0, builder.build_constant(values))
    run_function(cpu, builder, actual)
    with np.errstate(over="ignore"):
        assert actual.tobytes() == np.array(values, np.float32).tobytes()
