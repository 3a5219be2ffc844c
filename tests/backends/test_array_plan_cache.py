"""Functions of the same structure share a plan, but no values."""

import gc
import weakref

import numpy as np
from numpy.testing import assert_allclose

import glassnet as gn
from glassnet.graph.node import Constant


def build_accumulator(offsets, rate, scale=2.0):
    x, total = gn.placeholder((2,)), gn.variable(np.zeros(2))
    increment = x * (gn.variable(rate) * scale) + gn.exp(Constant(offsets))
    return gn.function([x], increment, updates={total: total + increment}, backend="array"), total


def test_functions_that_share_a_plan_keep_their_own_variables_and_constants():
    cases = [([0.0, 1.0], 0.5), ([2.0, -1.0], 3.0)]
    accumulators = [build_accumulator(*case) for case in cases]
    assert accumulators[0][0].runner._plan is accumulators[1][0].runner._plan
    for call_count in (1, 2):
        for (function, total), (offsets, rate) in zip(accumulators, cases, strict=True):
            expected = np.array([1, 2]) * rate * 2 + np.exp(offsets)
            assert_allclose(function([1, 2]), expected, rtol=1e-6)
            assert_allclose(total.value, call_count * expected, rtol=1e-6)


def test_scalar_constants_and_operand_order_distinguish_plans():
    for scale in (2.0, 5.0):
        function, _ = build_accumulator([0.0, 0.0], 1.0, scale)
        assert_allclose(function([1, 1]), scale + 1)
    a, b = gn.placeholder(()), gn.placeholder(())
    assert gn.function([a, b], a - b, backend="array")(3, 1) == 2
    assert gn.function([a, b], b - a, backend="array")(3, 1) == -2
    assert gn.function([b, a], a - b, backend="array")(3, 1) == -2


def test_cache_retains_no_variable_or_constant_array():
    x, weights, data = gn.placeholder((7,)), gn.variable(np.ones(7)), Constant(np.arange(7.0))
    gn.function([x], x * weights + data, updates={weights: weights - data}, backend="array")(np.ones(7))
    references = [weakref.ref(value) for value in (weights, weights.value, data, data.value)]
    del weights, data
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
