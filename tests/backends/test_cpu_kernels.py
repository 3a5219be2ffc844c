"""The native backend against the array backend, which is in turn checked against finite differences."""

import numpy as np
import pytest
from backends.random_graphs import build_random_network
from markers import mark_slow_after

import glassnet as gn
from glassnet import nn, optim

TARGETS = ["avx512", "avx2", "baseline"]
pytestmark = pytest.mark.usefixtures("force_threading")


def run_epoch(x, output, loss, samples, batch_size, allocator, **options):
    """Runs one SGD epoch, then restores the variables. Returns ([outputs, losses, *variable deltas], function)."""
    updates = optim.SGD(0.05).minimize(loss)
    initial_values = {variable: variable.value for variable in gn.variables(*updates.values())}
    function = gn.function([x], [output, loss], updates, **options)
    order = np.random.default_rng(0).permutation(len(samples))
    results = function.over_batches(allocator.copy_array(samples), batch_size=batch_size, order=order)
    results += [variable.value - value for variable, value in initial_values.items()]
    for variable, value in initial_values.items():
        variable.value = value
    return results, function


def assert_backends_agree(x, output, loss, samples, batch_size, allocator):
    """Returns the kernels that ran."""
    expected, _ = run_epoch(x, output, loss, samples, batch_size, allocator, backend="array")
    serial_results, function = run_epoch(x, output, loss, samples, batch_size, allocator, backend="native", threads=1)
    for actual, reference in zip(serial_results, expected, strict=True):
        np.testing.assert_allclose(actual, reference, rtol=0, atol=3e-4 * np.abs(reference).max() + 1e-6)
    for threads in (2, 3):
        allocator.aligns_to_end = threads == 2
        parallel_results, _ = run_epoch(
            x, output, loss, samples, batch_size, allocator, backend="native", threads=threads
        )
        assert [array.tobytes() for array in parallel_results] == [array.tobytes() for array in serial_results]
    return [kernel for program in function.runner.programs.values() for kernel in program.plan.kernels]


@pytest.mark.parametrize("seed", mark_slow_after(3, range(18)))
def test_random_graphs_match_the_reference_and_are_bitwise_equal_across_thread_counts(seed, use_target, allocator):
    use_target(TARGETS[seed % 3])
    x, output, loss, sample_shape = build_random_network(seed, images=seed % 2)
    batch_size, sample_count = [(1, 2), (5, 13), (16, 23)][seed // 6]
    samples = np.random.default_rng(seed).normal(size=(sample_count, *sample_shape)).astype(np.float32)
    assert_backends_agree(x, output, loss, samples, batch_size, allocator)


@pytest.mark.parametrize("seed", mark_slow_after(3, range(24)))
def test_gradients_of_random_graphs_match_finite_differences(seed):
    x, _, loss, sample_shape = build_random_network(seed, images=seed % 2)
    feed = {x: np.random.default_rng(seed).normal(size=(1 + seed % 4, *sample_shape))}
    weights = [variable for variable in gn.variables(loss) if variable.trainable]
    gn.check_gradients(loss, [x, *weights], feed, tolerance=1e-4)
    gn.check_gradients(gn.grad(loss, weights[:1])[0], [x, *weights], feed, tolerance=1e-3)


def match_class(name):
    return lambda kernel: type(kernel).__name__ == name


# Algorithms that are selected only for larger sizes. Each case has the layers, the batch's shape, the fraction of
# nonzero inputs, and predicates for the kernels that must run.
ALGORITHM_CASES = {
    "sparse input": (
        lambda: [nn.Dense(131, "relu"), nn.Dropout(0.5), nn.Dense(70, "relu"), nn.Dense(3)],
        *((37, 203), 0.15),
        [match_class("SparseLhsMatmulKernel")],
    ),
    "sparse input with a long k axis": (
        lambda: [nn.Dense(331, "relu"), nn.Dense(3)],
        *((150, 290), 0.15),
        [lambda kernel: match_class("SparseLhsMatmulKernel")(kernel) and kernel.transpose_a],
    ),
    "strided convolution before pooling": (
        lambda: [nn.Conv2D(9, 1), nn.Conv2D(70, (3, 5), (1, 2), "same", "relu"), nn.MaxPool2D(2), nn.GlobalAvgPool2D()],
        *((35, 22, 37, 1), 1),
        [match_class("SparseConvBackwardFilterKernel"), match_class("SparseConvBackwardInputKernel")],
    ),
    "sparse gradient": (
        lambda: [nn.Dense(141, "relu"), nn.Dropout(0.5), nn.Dense(3)],
        *((75, 211), 1),
        [match_class("SparseRhsMatmulKernel")],
    ),
    "blocked k axis": (
        lambda: [nn.Dense(3301, "tanh"), nn.Dense(45, "tanh")],
        *((13, 9), 1),
        [lambda kernel: getattr(kernel, "is_k_blocked", False)],
    ),
    "few rows by several panels": (
        lambda: [nn.Dense(331, "tanh"), nn.Dense(70, "tanh")],
        *((1, 83), 1),
        [lambda kernel: match_class("MatmulKernel")(kernel) and kernel.tile_width > kernel.panel_width],
    ),
    "sharded large batch": (
        lambda: [nn.Dense(53, "tanh"), nn.Dense(2)],
        *((1500, 7), 1),
        [match_class("ShardedReduceKernel"), match_class("SplitKMatmulKernel")],
    ),
    "sharded large batch with zeros": (
        lambda: [nn.Dense(131, "relu"), nn.Dense(67, "tanh"), nn.Dense(2)],
        *((1301, 75), 1),
        [lambda kernel: kernel.target.name == "avx512" or match_class("SparseSplitKMatmulKernel")(kernel)],
    ),
    "winograd 3x3": (
        lambda: [nn.Conv2D(19, 1), nn.Conv2D(21, 3, padding="same", activation="tanh"), nn.GlobalAvgPool2D()],
        *((9, 23, 19, 3), 1),
        [match_class("WinogradConvKernel"), match_class("WinogradConvBackwardFilterKernel")],
    ),
    "winograd 5x5": (
        lambda: [nn.Conv2D(17, 1), nn.Conv2D(18, 5, padding="same", activation="tanh"), nn.GlobalAvgPool2D()],
        *((7, 15, 19, 1), 1),
        [lambda kernel: match_class("WinogradConvBackwardFilterKernel")(kernel) and kernel.patch_size == 8],
    ),
    "winograd 5x5 before pooling": (
        lambda: [nn.Conv2D(20, 1), nn.Conv2D(35, 5, activation="relu"), nn.MaxPool2D(2), nn.GlobalAvgPool2D()],
        *((9, 18, 21, 2), 1),
        [
            match_class("WinogradConvKernel"),
            match_class("SparseConvBackwardFilterKernel"),
            match_class("SparseConvBackwardInputKernel"),
        ],
    ),
}


@pytest.mark.parametrize("target", mark_slow_after(1, TARGETS[:2]))
@pytest.mark.parametrize("case", ALGORITHM_CASES)
def test_specialized_algorithms_match_the_reference(case, target, use_target, allocator):
    use_target(target)
    layers, (batch_size, *sample_shape), density, predicates = ALGORITHM_CASES[case]
    rng = np.random.default_rng(1)
    shape = (batch_size + batch_size // 3, *sample_shape)
    samples = (rng.normal(size=shape) * (rng.random(shape) < density)).astype(np.float32)
    samples[:, :70] *= density == 1  # inputs that are always zero
    x = gn.placeholder((None, *sample_shape))
    with nn.tracing(0):
        output = nn.Sequential(*layers())(x)
    kernels = assert_backends_agree(x, output, gn.mean(gn.sum(gn.sin(output + 0.3), 1)), samples, batch_size, allocator)
    assert all(any(map(predicate, kernels)) for predicate in predicates)
