"""The kernels and passes for large convolutional networks, against the array backend."""

import numpy as np
import pytest
from backends.test_cpu_kernels import TARGETS, assert_backends_agree
from markers import mark_slow_after

import glassnet as gn
from glassnet import nn

pytestmark = pytest.mark.usefixtures("force_threading")


@pytest.fixture(autouse=True)
def use_kernels_for_large_images(cpu, monkeypatch):
    monkeypatch.setattr(cpu.passes.lower_convolutions, "MIN_PACKED_MULTIPLICATIONS", 0)
    monkeypatch.setattr(cpu.passes.assign_buffers, "CHUNK_BYTES", 1)
    monkeypatch.setattr(cpu.kernels.convolution, "MIN_PARALLEL_IMAGE_CYCLES", 0)
    monkeypatch.setattr(cpu.kernels.depthwise, "BLOCK_BYTES", 1)
    for module in cpu.kernels.convolution, cpu.kernels.packed_convolution:
        monkeypatch.setattr(module, "BLOCK_BYTES", 1)
        monkeypatch.setattr(module, "MIN_BLOCK_PIXELS", 30)


def build_random_blocks(seed):
    """Returns (input, output, 7 samples) of a stem and an inverted bottleneck with random sizes."""
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(7, *rng.integers(9, 24, 2), 3)).astype(np.float32)
    width, hidden_width = map(int, rng.choice([5, 16, 24, 41], 2))
    size, stride = int(rng.choice([2, 3, 5])), int(rng.integers(1, 4))
    x = gn.placeholder((None, *samples.shape[1:]))
    with nn.tracing(seed):
        network = nn.Sequential(
            nn.Conv2D(width, 3, 2, 1, "silu"),
            nn.Residual(
                nn.Conv2D(hidden_width, 1, activation="tanh"),
                nn.DepthwiseConv2D(3, padding=1, activation="silu"),
                nn.Conv2D(width, (1, 2), padding="same"),
            ),
            nn.DepthwiseConv2D(size, stride, size // 2),
            nn.Conv2D(hidden_width, size, stride, size - 1),
            nn.GlobalAvgPool2D(),
        )
        return x, network(x), samples


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_training_matches_the_reference(seed, use_target, allocator, cpu, monkeypatch):
    if seed < 2:
        monkeypatch.setattr(cpu.passes.select_algorithms, "MIN_UNCACHED_WEIGHT_COUNT", 0)
    use_target(TARGETS[seed % 3])
    x, output, samples = build_random_blocks(seed)
    assert_backends_agree(x, output, gn.mean(gn.sum(gn.sin(output), 1)), samples, [4, 1, 5][seed % 3], allocator)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("window_size", "stride", "padding", "sample_shape", "part_count"),
    [
        (3, 1, "same", (6, 17, 29), 1),
        (4, 1, "same", (9, 14, 29), 1),
        (7, 1, "same", (14, 19, 13), 2),
        (7, 2, 3, (39, 58, 3), 2),
        (11, 4, "valid", (57, 80, 5), 4),
    ],
)
def test_winograd_schemes_match_the_reference(window_size, stride, padding, sample_shape, part_count, allocator):
    samples = np.random.default_rng(0).normal(size=(14, *sample_shape)).astype(np.float32)
    x = gn.placeholder((None, *sample_shape))
    with nn.tracing(0):
        output = nn.Conv2D(43, window_size, stride, padding)(x + gn.variable(np.zeros(sample_shape[2])))
    kernels = assert_backends_agree(x, output, gn.mean(gn.sin(output + 0.3)), samples, 11, allocator)
    schemes = {type(kernel).__name__: kernel.scheme for kernel in kernels if hasattr(kernel, "scheme")}
    for name in ("WinogradConvKernel", "WinogradConvBackwardFilterKernel"):
        assert (schemes[name].patch_size, schemes[name].part_count) == (8, part_count)
    frozen_outputs = gn.function([x], output, backend="native")(samples)  # with filters that NumPy transforms
    np.testing.assert_allclose(frozen_outputs, output.eval({x: samples}), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "filter_count", "window_shape", "strides", "padding"),
    [("avx2", 8, (5, 5), 1, "valid"), ("avx512", 11, (2, 4), (2, 1), "same"), ("baseline", 3, (3, 4), 1, 2)],
)
def test_narrow_kernels_match_the_reference(
    target, filter_count, window_shape, strides, padding, use_target, allocator
):
    use_target(target)
    samples = np.random.default_rng(0).normal(size=(7, 9, 23, 2)).astype(np.float32)
    x = gn.placeholder((None, 9, 23, 2))
    with nn.tracing(0):
        output = nn.Conv2D(filter_count, window_shape, strides, padding, "tanh")(x)
    kernels = assert_backends_agree(x, output, gn.mean(gn.sin(output + 0.3)), samples, 5, allocator)
    assert {"NarrowConvKernel", "NarrowConvBackwardFilterKernel"} <= {type(kernel).__name__ for kernel in kernels}


@pytest.mark.slow
def test_winograd_kernels_for_large_filters_match_the_reference(allocator, cpu, monkeypatch):
    monkeypatch.setattr(cpu.kernels.winograd, "MIN_STREAMED_FILTER_BYTES", 0)
    monkeypatch.setattr(cpu.passes.select_algorithms, "MIN_UNCACHED_WEIGHT_COUNT", 0)
    samples, x = (
        np.random.default_rng(0).normal(size=(9, 15, 11, 37)).astype(np.float32),
        gn.placeholder((None, 15, 11, 37)),
    )
    with nn.tracing(0):
        output = nn.Conv2D(70, 3, padding=1)(x)
    kernels = assert_backends_agree(x, output, gn.mean(gn.sin(output + 0.3)), samples, 6, allocator)
    assert ("WinogradConvBackwardFilterKernel", "tiles") in [
        (type(kernel).__name__, kernel.partition.kind) for kernel in kernels
    ]


@pytest.mark.parametrize("batch_size", mark_slow_after(1, [1, 4]))
def test_frozen_weights_are_folded_and_follow_assignments(batch_size, use_target, allocator):
    use_target("avx2")
    rng = np.random.default_rng(0)
    samples, x = rng.normal(size=(5, 7, 6, 3)).astype(np.float32), gn.placeholder((None, 7, 6, 3))
    with nn.tracing(0):
        convolutions = nn.Conv2D(260, 1), nn.Conv2D(258, 3, padding=1), nn.DepthwiseConv2D(3, 2), nn.Conv2D(9, 1)
        output = nn.Sequential(*(nn.Sequential(layer, nn.BatchNorm(), "relu") for layer in convolutions))(x)
    function = gn.function([x], output, backend="native", threads=3)
    for _ in range(2):
        for variable in gn.variables(output):
            variable.value = variable.value + 0.2 * rng.random(variable.shape) * (variable.ndim == 1)
        actual = function.over_batches(samples, batch_size=batch_size)
        np.testing.assert_allclose(actual, output.eval({x: samples}), atol=1e-4)
    (program,) = function.runner.programs.values()
    kernels = program.plan.kernels[1:-1]
    assert [type(kernel).__name__ for kernel in kernels] == [
        f"{name}ConvKernel" for name in ("Packed", "Winograd", "Depthwise", "Packed")
    ]
    assert all([node.primitive.label for node in kernel.group.epilogue] == ["add", "maximum"] for kernel in kernels)


@pytest.mark.parametrize("batch_size", [1, 8])
def test_memory_for_images_does_not_grow_with_depth(batch_size, cpu):
    def count_image_bytes(depth):
        x = gn.placeholder((None, 12, 12, 8))
        blocks = (nn.Residual(nn.Conv2D(16, 1), nn.DepthwiseConv2D(3, 1, 1), nn.Conv2D(8, 1)) for _ in range(depth))
        function = gn.function([x], nn.Sequential(*blocks)(x), backend="native").graph_function
        argument = cpu.execution_plan.ArgumentSpec((batch_size, 12, 12, 8), is_batched=True)
        plan = cpu.execution_plan.build_execution_plan(function, [argument], cpu.target.select_target())
        allocations = {plan.allocations[buffer] for buffer in plan.buffers if buffer.layout.shape[1:3] == (12, 12)}
        return sum(allocation.nbytes for allocation in allocations)

    assert count_image_bytes(6) == count_image_bytes(3)
