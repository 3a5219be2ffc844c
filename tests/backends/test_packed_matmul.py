"""Matmuls with a packed left operand, against NumPy and the array backend."""

import numpy as np
import pytest
from backends.test_cpu_kernels import TARGETS, assert_backends_agree

import glassnet as gn
from glassnet import nn

pytestmark = [pytest.mark.usefixtures("force_threading"), pytest.mark.slow]


def list_packed_kernels(kernels):
    return [kernel for kernel in kernels if type(kernel).__name__ == "PackedMatmulKernel"]


@pytest.mark.parametrize("target", TARGETS)
def test_all_three_matmuls_of_a_layer_match_the_reference(target, use_target, allocator, cpu, monkeypatch):
    use_target(target)
    monkeypatch.setattr(cpu.target.CpuTarget, "l2_cache_bytes", 320 * 1024)
    monkeypatch.setattr(cpu.kernels.packed_matmul, "MIN_PANEL_COUNT", 1)
    monkeypatch.setattr(cpu.kernels.packed_matmul, "MIN_TRANSPOSED_PANEL_COUNT", 1)
    samples, x = np.random.default_rng(0).normal(size=(401, 5)).astype(np.float32), gn.placeholder((None, 5))
    with nn.tracing(0):
        output = nn.Sequential(nn.Dense(211, "tanh"), nn.Dense(197, "tanh"))(x)
    kernels = list_packed_kernels(assert_backends_agree(x, output, gn.mean(gn.sin(output)), samples, 251, allocator))
    assert sorted(kernel.depth for kernel in kernels) == [197, 211, 251]
    assert any(kernel.panels_per_group > 1 for kernel in kernels)


@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize(("row_count", "depth"), [(523, 263), (43, 3301)])
def test_product_of_unpadded_arrays_matches_numpy(row_count, depth, transpose_a, transpose_b, use_target, allocator):
    use_target("avx2")
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((row_count, depth), np.float32), rng.standard_normal((depth, 587), np.float32)
    arrays = [allocator.copy_array(a.T if transpose_a else a), allocator.copy_array(b.T if transpose_b else b)]
    lhs, rhs = (gn.placeholder(array.shape) for array in arrays)
    product = (lhs.T if transpose_a else lhs) @ (rhs.T if transpose_b else rhs)
    function = gn.function([lhs, rhs], product, backend="native", threads=3)
    np.testing.assert_allclose(function(*arrays), a.astype(np.float64) @ b, atol=1e-3)
    (program,) = function.runner.programs.values()
    assert list_packed_kernels(program.plan.kernels)


def test_large_variable_in_panels_is_read_on_several_threads():
    rng = np.random.default_rng(0)
    samples, initial_weights = rng.standard_normal((7, 2101), np.float32), rng.standard_normal((2101, 2009), np.float32)
    x, weights = gn.placeholder(samples.shape), gn.variable(initial_weights)
    gn.function([x], x @ weights, {weights: 2 * weights}, backend="native", threads=3)(samples)
    np.testing.assert_array_equal(weights.value, 2 * initial_weights)
