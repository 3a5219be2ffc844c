"""Generated Triton kernels against the array backend on NumPy."""

import textwrap
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from backends.random_graphs import ACTIVATIONS, build_random_network
from backends.test_batch_matmul import build_embedding_ensemble_step

import glassnet as gn
from glassnet import nn, optim, recipes
from glassnet.nn.ensemble import MemberBroadcast, MemberDense
from glassnet.optim.registry import OPTIMIZERS

# The interpreter also computes the masked elements of a block.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")]


@pytest.fixture(params=["interpreter", "cuda"])
def fused_options(request, torch, monkeypatch):
    """Keyword arguments for `function` with which training steps run as generated kernels."""
    if find_spec("triton") is None:
        pytest.skip("Triton is not installed: pip install triton")
    if request.param == "cuda":
        return request.getfixturevalue("cuda_options")
    if torch.cuda.is_available():
        pytest.skip("one process cannot both compile and interpret Triton kernels")
    from gpu.interpreter import install_interpreter

    install_interpreter(monkeypatch)
    return {"backend": "torch"}


def assert_matches_numpy(build_graph, arrays, backend_options, tolerance=1e-4, **batch_options):
    """`build_graph` returns (inputs, outputs, updates), with new variables on each call."""

    def run(options):
        function = gn.function(*build_graph(), **options)
        results = function.over_batches(*arrays, **batch_options)
        return function, results + [variable.value for variable in function.graph_function.updates]

    function, actual_results = run(backend_options)
    assert any(function.runner.executables.values())
    for actual, expected in zip(actual_results, run({"backend": "array"})[1], strict=True):
        scale = np.abs(np.nan_to_num(expected.astype(float), posinf=0, neginf=0)).max(initial=1)
        np.testing.assert_allclose(actual, expected, 10 * tolerance, tolerance * scale, strict=True)


def count_steps():
    """An update, without which a function gets no generated kernels."""
    step_count = gn.variable(0, dtype="int32")
    return {step_count: step_count + 1}


def build_classifier(layers, sample_shape, optimizer):
    x, labels = gn.placeholder((None, *sample_shape)), gn.placeholder((None, 1), "int32")
    with nn.tracing(0):
        logits = nn.Sequential(*layers)(x)
    one_hot = gn.where(gn.equal(labels, np.arange(logits.shape[1], dtype=np.int32)), 1.0, 0.0)
    loss = -gn.mean(gn.sum(one_hot * nn.log_softmax(logits), 1))
    return [x, labels], [loss, logits], optimizer.minimize(loss)


def build_mlp(widths, input_width, optimizer):
    hidden = [layer for width in widths[:-1] for layer in (nn.Dense(width, "relu"), nn.Dropout(0.25))]
    return build_classifier([*hidden, nn.Dense(widths[-1])], (input_width,), optimizer)


def generate_samples(sample_count, sample_shape):
    generator = np.random.default_rng(0)
    return generator.normal(size=(sample_count, *sample_shape)), generator.integers(3, size=(sample_count, 1))


def assert_random_graph_matches_numpy(seed, images, batch_size, step_count, backend_options):
    def build_graph():
        x, output, loss, _ = build_random_network(seed, images)
        return [x], [output, loss], optim.Momentum(0.002).minimize(loss)

    x, _ = generate_samples(batch_size * step_count + 1, build_random_network(seed, images)[3])
    assert_matches_numpy(build_graph, [x], backend_options, batch_size=batch_size)


@pytest.mark.parametrize(("seed", "images"), [*((seed, False) for seed in range(5)), (0, True), (3, True)])
def test_random_graphs(seed, images, fused_options):
    assert_random_graph_matches_numpy(seed, images, 1 + seed // 2, 1, fused_options)


@pytest.mark.parametrize("images", [False, True])
@pytest.mark.parametrize("seed", range(5, 45))
def test_random_graphs_over_several_steps_on_cuda(seed, images, cuda_options):
    assert_random_graph_matches_numpy(seed, images, 5, 3, cuda_options)


def test_split_k_row_chains_and_shuffled_batches(fused_options):
    def build_graph():
        return build_mlp([65, 9, 3], 260, optim.Adam(optim.Cosine(0.01, 9), epsilon=1e-3))

    order = [5, 1, 1, 7, 0]
    assert_matches_numpy(build_graph, generate_samples(8, (260,)), fused_options, batch_size=2, order=order)


def test_convolutions_pooling_and_batch_norm(fused_options):
    def build_graph():
        layers = [nn.Conv2D(4, 3, padding="same"), nn.BatchNorm(), nn.MaxPool2D(3, 2, "same")]
        layers += [nn.Conv2D(5, 2, 1, "same"), nn.Conv2D(3, 2, 2, "same"), nn.Flatten(), nn.Dense(3)]
        return build_classifier(layers, (10, 9, 2), optim.SGD(0.1, clip_norm=1))

    assert_matches_numpy(build_graph, generate_samples(3, (10, 9, 2)), fused_options, batch_size=3)


@pytest.mark.parametrize(("channel_count", "groups", "size", "stride"), [(8, 8, 3, 1), (6, 6, 5, 2), (6, 2, 3, 1)])
def test_depthwise_and_grouped_convolutions(channel_count, groups, size, stride, fused_options):
    def build_graph():
        layers = [nn.Conv2D(channel_count, 1), nn.Conv2D(channel_count, size, stride, size // 2, groups=groups)]
        return build_classifier([*layers, "tanh", nn.Flatten(), nn.Dense(3)], (7, 6, 2), optim.SGD(0.1))

    assert_matches_numpy(build_graph, generate_samples(2, (7, 6, 2)), fused_options, batch_size=2)


def test_large_matmuls_call_pytorch(fused_options, monkeypatch):
    def build_graph():
        layers = [nn.Dense(4), nn.Flatten(), MemberBroadcast(2), MemberDense(3), nn.Flatten()]
        return build_classifier(layers, (5, 4, 2), optim.SGD(0.1))

    for name in "MATMUL", "TRANSPOSED_MATMUL", "ROW_MATMUL":
        monkeypatch.setattr(f"glassnet.backends.gpu.tiling.MAX_{name}_SIZE", 0)
    assert_matches_numpy(build_graph, generate_samples(4, (5, 4, 2)), fused_options, batch_size=2)


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (1, 2, 0), (5, (3, 1), "same"), (2, 3, "valid")])
def test_strided_convolutions_with_large_blocks(size, stride, padding, fused_options, monkeypatch):
    def build_graph():
        layers = [nn.Conv2D(5, 1), nn.Conv2D(48, size, stride, padding), "tanh", nn.GlobalAvgPool2D()]
        return build_classifier(layers, (7, 6, 2), optim.SGD(1.0))

    monkeypatch.setattr("glassnet.backends.gpu.tiling.MIN_LARGE_CONTRACTION_SIZE", 0)
    assert_matches_numpy(build_graph, generate_samples(2, (7, 6, 2)), fused_options, 1e-5, batch_size=2)


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_winograd_convolutions(padding, fused_options, monkeypatch):
    def build_graph():
        layers = [nn.Conv2D(3, 1), nn.Conv2D(5, 3, 1, padding), "tanh", nn.GlobalAvgPool2D()]
        return build_classifier(layers, (9, 6, 2), optim.SGD(1.0))

    for name in "MIN_MULTIPLICATIONS", "MIN_CHANNEL_COUNT":
        monkeypatch.setattr(f"glassnet.backends.gpu.winograd.{name}", 0)
    assert_matches_numpy(build_graph, generate_samples(2, (9, 6, 2)), fused_options, 1e-5, batch_size=2)


def test_row_sparse_updates(fused_options):
    def build_graph():
        indices = gn.placeholder((None, 2), "int32")
        with nn.tracing(0):
            loss = gn.mean(gn.sin(nn.Embedding(9, 4)(indices) + 1))
        return [indices], [loss], optim.Adam(0.1).minimize(loss)

    assert_matches_numpy(build_graph, [[[1, 1], [8, 0], [2, 1], [3, 4]]], fused_options, batch_size=2)


def test_table_ensemble(fused_options):
    generator = np.random.default_rng(0)
    columns = {"a": generator.normal(size=96), "b": generator.normal(size=96), "c": list("pqr") * 32}
    data = gn.load_data(pd.DataFrame(columns | {"y": list("yn") * 48}), target="y")
    recipe = replace(recipes.choose(data), members=2, hidden=(24,), bins=6, batch_size=24, epochs=None, steps=2)
    models = [recipes.make_model(recipe, data, **options) for options in (fused_options, {"backend": "array"})]
    actual, expected = (recipes.fit(model, recipe, data).batch_losses for model in models)
    np.testing.assert_allclose(actual, expected, 1e-4)
    for name, expected in models[1].weights.items():
        np.testing.assert_allclose(models[0].weights[name], expected, atol=2e-4, err_msg=name)


def test_every_elementwise_function_and_non_finite_values(fused_options):
    def build_graph():
        x = gn.placeholder((None, 3))
        outputs = [function(x) for function in ACTIVATIONS.values()]
        return [x], [*outputs, gn.max(x, 1), gn.max(x, 0), gn.max(x), x > 0], count_steps()

    x = np.array([[0.5, -2, 0], [np.nan, 1, 3], [-np.inf, np.inf, 1e-4], [-1, -2, -3]])
    assert_matches_numpy(build_graph, [x], fused_options, tolerance=1e-6, batch_size=2)


def test_random_bits_are_identical(fused_options):
    def build_graph():
        x = gn.placeholder((None, 5))
        return [x], [gn.random_uniform(x, 1), gn.random_uniform(gn.constant(np.zeros((2, 7, 99))), 2)], count_steps()

    assert_matches_numpy(build_graph, [np.zeros((12, 5))], fused_options, tolerance=0, batch_size=4)


def test_updates_read_the_old_values(fused_options):
    def build_graph():
        x, scale = gn.placeholder((None, 2)), gn.placeholder(())
        a, b, c = (gn.variable(np.arange(4.0).reshape(2, 2) + offset) for offset in range(3))
        return [x, scale], [a, a.T, x @ c], {a: b, b: a.T + x * scale, c: c @ c / gn.sum(c)}

    assert_matches_numpy(build_graph, [np.arange(12.0).reshape(6, 2), 0.5], fused_options, batch_size=2)


def test_a_recomputed_update_reads_the_old_value(fused_options):
    def build_graph():
        x, count, total = gn.placeholder((None, 2)), gn.variable(0.0), gn.variable(np.zeros(3))
        next_count = count + 1
        return [x], [x], {total: total + next_count * np.arange(3), count: next_count}

    assert_matches_numpy(build_graph, [np.zeros((4, 2))], fused_options, batch_size=2)


def test_long_reductions_are_split(fused_options):
    def build_graph():
        x = gn.placeholder((None, 900, 11))
        return [x], [gn.sum(x * x), gn.max(x, (0, 1)), gn.sum(x, 1)], count_steps()

    assert_matches_numpy(build_graph, generate_samples(2, (900, 11))[:1], fused_options, batch_size=2)


def test_hyperparameter_changes_and_invalid_indices(fused_options):
    table, indices = gn.variable([1.0, 2.0, 3.0]), gn.placeholder((None,), "int32")
    learning_rate = gn.variable(1.0, trainable=False)
    (gradient,) = gn.grad(gn.sum(gn.gather(table, indices)), [table])
    step = gn.function([indices], [], {table: table - learning_rate * gradient}, **fused_options)
    step.over_batches([0, -1, 0, 0], batch_size=2)
    with pytest.raises(IndexError):
        step.over_batches([0, 1, 1, 3], batch_size=2)
    learning_rate.value = 10
    step.over_batches([1, 1], batch_size=2)
    assert table.value.tolist() == [-2, -18, 2]


def test_embedding_bag(fused_options):
    def build_graph():
        x, table = gn.placeholder((None, 3)), gn.variable(np.cos(np.arange(40).reshape(5, 2, 4)))
        loss = gn.mean(gn.sin(gn.embedding_bag(table, gn.cast(4 * gn.logistic(x), "int32"), x)))
        return [x], [loss], optim.SGD(1.0).minimize(loss)

    x = np.random.default_rng(0).normal(size=(8, 3))
    assert_matches_numpy(build_graph, [x], fused_options, batch_size=4)


def test_kernel_count_of_a_deep_mlp(torch):
    from glassnet.backends.gpu.codegen import KernelSource
    from glassnet.backends.gpu.plan import build_plan

    function = gn.function(*build_mlp([200, 100, 60, 30, 10], 784, optim.Adam()), backend="array")
    plan = build_plan(function.graph_function, [(100, 784), (100, 1)], 100, "ieee")
    assert [type(launch) for launch in plan.launches] == [KernelSource] * 3


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_on_cuda(name, cuda_options):
    def build_graph():
        return build_mlp([70, 3], 50, optim.by_name(name, learning_rate=1e-3))

    assert_matches_numpy(build_graph, generate_samples(320, (50,)), cuda_options, tolerance=1e-3, batch_size=32)


@pytest.mark.parametrize(
    ("widths", "batch_size"), [([200, 100, 60, 30, 10], 100), ([1000, 10], 32), ([1500, 700, 3], 500), ([9, 3], 5000)]
)
def test_replays_are_correct_and_independent_of_their_length_on_cuda(widths, batch_size, cuda_options):
    def build_graph():
        return build_mlp(widths, 784, optim.Momentum(1e-3))

    def compute_losses(call_count):
        function = gn.function(*build_graph(), **cuda_options)
        orders = np.array_split(order.reshape(-1, batch_size), call_count)
        losses = [function.over_batches(*arrays, batch_size=batch_size, order=part.ravel())[0] for part in orders]
        return np.concatenate(losses)

    arrays, order = generate_samples(1000, (784,)), np.arange(200 * batch_size) % 997
    assert_matches_numpy(build_graph, arrays, cuda_options, 1e-3, batch_size=batch_size, order=order[: 6 * batch_size])
    np.testing.assert_array_equal(compute_losses(1), compute_losses(29))


@pytest.mark.parametrize("name", ["efficientnet_b0", "mobilenetv4_conv_small", "resnet18"])
def test_backbone_gradients_on_cuda(name, cuda_options, tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    import torch
    from safetensors.torch import save_file

    monkeypatch.setattr("glassnet.backends.gpu.winograd.MIN_MULTIPLICATIONS", 0)
    torch.manual_seed(0)
    images = np.random.default_rng(0).random((8, 96, 96, 3))
    module = timm.create_model(name, num_classes=0, **{"zero_init_last": False} if name == "resnet18" else {}).double()
    x = (torch.tensor(images) - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    torch.optim.swa_utils.update_bn([x.permute(0, 3, 1, 2)], module)
    save_file({key: value.float() for key, value in module.state_dict().items()}, tmp_path / "model.safetensors")
    module.eval()(x.permute(0, 3, 1, 2)).sin().mean().backward()
    expected_gradients = {key: weight.grad.numpy() for key, weight in module.named_parameters()}

    inputs = gn.placeholder((None, 96, 96, 3))
    loss = gn.mean(gn.sin(nn.pretrained(name, trainable=True, directory=tmp_path)(inputs)))
    weights = [weight for weight in gn.variables(loss) if weight.trainable]
    function = gn.function([inputs], [], dict(zip(weights, gn.grad(loss, weights), strict=True)), **cuda_options)
    function.over_batches(images, batch_size=8)
    assert any(function.runner.executables.values())
    max_norm = max(map(np.linalg.norm, expected_gradients.values()))
    for weight in weights:
        expected = expected_gradients[weight.name.split("/")[-1]]
        expected = expected.transpose(2, 3, 1, 0).reshape(weight.shape) if expected.ndim == 4 else expected
        assert np.linalg.norm(weight.value - expected) < 0.02 * np.linalg.norm(expected) + 1e-5 * max_norm, weight.name


def test_packed_index_arithmetic_on_cuda(cuda_options):
    """Unless its packed 16-bit additions are replaced, the assembler of CUDA 12.8 miscompiles this kernel."""
    import torch

    from glassnet.backends.gpu.codegen import KernelSource
    from glassnet.backends.gpu.jit import compile_kernels

    source = textwrap.dedent("""\
        import triton
        import triton.language as tl

        @triton.jit(do_not_specialize=["step"])
        def kernel(step, images, result):
            if (tl.program_id(0) >= 0) & (tl.program_id(0) < 2):
                m, k = tl.program_id(0) % 2 * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 32)[None, :]
                row, column = m // 5 % 5 + k // 10 - 1, m % 5 + k // 5 % 2 - 1
                mask = (m < 75) & (k < 20) & (row >= 0) & (row < 5) & (column >= 0) & (column < 5)
                pixels = tl.load(images + (m // 25 * 125 + row * 25 + column * 5 + k % 5), mask, 0)
                tl.store(result + k * 75 + m, pixels, mask)
    """)
    kernel = KernelSource(source, [gn.placeholder(())] * 2, program_count=2, warp_count=4)
    images, result = torch.rand(3, 5, 5, 5, device="cuda"), torch.zeros(2, 2, 5, 3, 5, 5, device="cuda")
    compile_kernels([(kernel, [images, result])], result.device)[0](0, images, result)
    windows = torch.nn.functional.pad(images, (0, 0, 1, 0, 1, 0)).unfold(1, 2, 1).unfold(2, 2, 1)
    assert torch.equal(result, windows.permute(4, 5, 3, 0, 1, 2))


def test_tf32_is_used_only_on_request_on_cuda(cuda_options):
    def compute_error(backend):
        x = gn.placeholder((None, 512))
        function = gn.function([x], x @ weights, count_steps(), backend=backend, **cuda_options)
        results = function(samples), function.over_batches(samples, batch_size=64)
        return np.array([np.abs(result - samples @ weights).max() for result in results])

    samples, weights = np.random.default_rng(0).normal(size=(2, 512, 512)) / 5
    assert (compute_error("torch") < 2e-5).all()
    assert (np.abs(np.log10(compute_error("torch-tf32")) + 2.7) < 1).all()


def test_batch_matmul_and_cumsum_match_numpy(fused_options):
    indices = np.random.default_rng(0).integers(15, size=(8, 3), dtype=np.int32)
    assert_matches_numpy(build_embedding_ensemble_step, [indices], fused_options, batch_size=4)
