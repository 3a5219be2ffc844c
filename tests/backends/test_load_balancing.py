"""The division of work among threads of unequal speed."""

import numpy as np
import pytest

import glassnet as gn


@pytest.mark.slow
@pytest.mark.parametrize("speeds", [(1, 3), (1e-9, 1, 1e-9), (2, 1, 1, 5)])
def test_unequal_thread_speeds_change_no_result(speeds, cpu, force_threading, allocator):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(77, 190)).astype(np.float32)
    x, weights = gn.placeholder((None, 190)), gn.variable(rng.normal(size=(190, 300)))
    hidden = gn.tanh(x @ weights)
    outputs = [hidden @ gn.variable(rng.normal(size=(300, 50))), *gn.grad(gn.sum(hidden), [weights])]
    expected = gn.function([x], outputs, backend="native", threads=1)(samples)
    function = gn.function([x], outputs, backend="native", threads=len(speeds))
    function(np.zeros_like(samples))
    (executable,) = function.runner.programs.values()
    start = cpu.codegen.load_balancing.SPEED_OFFSET
    thread_speeds = executable._memory_blocks[0].view(np.float32).reshape(len(speeds), -1)[:, start : start + 2]
    assert (thread_speeds.max(axis=1) > 0).all()
    thread_speeds[:] = np.array(speeds)[:, None]
    for actual, reference in zip(function(samples), expected, strict=True):
        np.testing.assert_array_equal(actual, reference)
