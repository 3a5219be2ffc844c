"""The kernels that skip zeros, and register transposes, at sizes with partial tiles."""

import numpy as np
import pytest
from backends.test_cpu_kernels import TARGETS, assert_backends_agree

import glassnet as gn
from glassnet import nn, optim

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("force_threading")]


def generate_sparse_samples(shape, density):
    rng = np.random.default_rng(0)
    return (rng.normal(size=shape) * (rng.random(shape) < density)).astype(np.float32)


@pytest.mark.parametrize("target", TARGETS)
def test_transposes_of_the_last_axis_match_numpy(target, use_target, allocator):
    use_target(target)
    cases = [((37, 21), (1, 0)), ((2, 3), (1, 0)), ((5, 19, 3, 34), (3, 0, 2, 1)), ((9, 4, 17), (0, 2, 1))]
    arrays = [allocator.copy_array(generate_sparse_samples(shape, 1)) for shape, _ in cases]
    inputs = [gn.placeholder(shape) for shape, _ in cases]
    outputs = [gn.transpose(x, axes) for x, (_, axes) in zip(inputs, cases, strict=True)]
    results = gn.function(inputs, outputs, backend="native", threads=3)(*arrays)
    for result, array, (_, axes) in zip(results, arrays, cases, strict=True):
        np.testing.assert_array_equal(result, array.transpose(axes))


@pytest.mark.parametrize(
    ("target", "density", "batch_size", "optimizer"),
    [
        ("avx2", 1, 45, "adam"),
        ("avx2", 1, 150, "adagrad"),
        ("avx2", 0.15, 101, "adagrad"),
        ("baseline", 0.15, 140, "adam"),
    ],
)
def test_optimizers_in_sparse_matmuls_match_the_reference(
    target, density, batch_size, optimizer, use_target, allocator
):
    use_target(target)
    samples = generate_sparse_samples((2 * batch_size + 7, 219), density)
    samples[:, :70] *= density == 1

    def train_weights(**options):
        network = nn.Sequential(nn.Dense(149, "relu"), nn.Dropout(0.5), nn.Dense(3))
        model = gn.Model(network, "cross_entropy", optim.by_name(optimizer, learning_rate=0.01), seed=0, **options)
        model.fit(allocator.copy_array(samples), np.arange(len(samples)) % 3, epochs=1, batch_size=batch_size)
        return np.concatenate([weight.ravel() for weight in model.weights.values()])

    actual = train_weights(backend="native", threads=1)
    np.testing.assert_allclose(actual, train_weights(backend="array"), atol=2e-4)
    np.testing.assert_array_equal(actual, train_weights(backend="native", threads=3))


@pytest.mark.parametrize(
    ("target", "channel_count", "window_size", "padding"),
    [("avx2", 1, 5, "same"), ("avx512", 3, (2, 4), "same"), ("baseline", 2, 3, "valid")],
)
def test_filter_gradient_of_sparse_images_matches_the_reference(
    target, channel_count, window_size, padding, use_target, allocator
):
    use_target(target)
    samples = generate_sparse_samples((13, 17, 22, channel_count), 0.15)
    x = gn.placeholder((None, *samples.shape[1:]))
    with nn.tracing(0):
        output = nn.Conv2D(21, window_size, padding=padding)(x)
    kernels = assert_backends_agree(x, output, gn.mean(gn.sum(gn.sin(output + 0.3), 1)), samples, 9, allocator)
    assert "SparseConvBackwardFilterKernel" in [type(kernel).__name__ for kernel in kernels]
