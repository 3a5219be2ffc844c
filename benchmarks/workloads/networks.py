"""The timed networks, described once for glassnet and its peers, and their training data."""

import gzip
import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

RELU, POOL, NORM, FLATTEN, AVERAGE = ("relu",), ("pool",), ("norm",), ("flatten",), ("average",)


@dataclass(frozen=True)
class Network:
    layers: list
    optimizer: str
    learning_rate: float
    batch_size: int
    input_shape: tuple = (784,)  # MNIST if it has 784 elements, otherwise seeded random numbers
    loss: str = "cross_entropy"
    chunk_size: int = 200  # steps per call of a peer's trainer
    use_fashion_mnist: bool = False
    use_random_data: bool = False  # even with 784 elements


def dense(*widths, dropout=0.0, activation=RELU):
    hidden = [activation, ("dropout", dropout)] if dropout else [activation]
    return [layer for width in widths[:-1] for layer in [("dense", width), *hidden]] + [("dense", widths[-1])]


def conv(filters, size, stride=1, padding="same", bias=True):
    return "conv", filters, size, stride, padding, bias


def conv_norm(filters, size=3, stride=1):
    return [conv(filters, size, stride, bias=False), NORM]


def residual(filters, stride=1):
    shortcut = conv_norm(filters, 1, stride) if stride > 1 else []
    return [("residual", [*conv_norm(filters, 3, stride), RELU, *conv_norm(filters)], shortcut), RELU]


HEADLINE = {
    "wide": Network(dense(1000, 10, dropout=0.5), "sgd", 0.05, 32),
    "deep": Network(dense(200, 100, 60, 30, 10, dropout=0.25), "adam", 0.003, 100),
    "adagrad": Network(dense(300, 10, dropout=0.24), "adagrad", 0.18, 100, loss="softmax_squared_error"),
    "tiny": Network(dense(24, 24, 24, 24, 24, 2), "adam", 0.002, 32, input_shape=(5,), chunk_size=1000),
    "cnn": Network(
        [conv(32, 5), RELU, POOL, conv(64, 5), RELU, POOL, FLATTEN, *dense(1024, 10, dropout=0.5)],
        *("adam", 1e-4, 50, (28, 28, 1)),
        chunk_size=10,
    ),
}
UNTUNED = {
    "lenet": Network(
        [conv(6, 5), RELU, POOL, conv(16, 5, padding="valid"), RELU, POOL, FLATTEN, *dense(120, 84, 10)],
        *("adam", 1e-3, 64, (28, 28, 1)),
        chunk_size=50,
    ),
    "batch-norm": Network(
        [layer for width in (32, 64, 128) for layer in [*conv_norm(width), RELU, *conv_norm(width), RELU, POOL]]
        + [FLATTEN, *dense(10)],
        *("adam", 1e-3, 64, (32, 32, 3)),
        chunk_size=3,
    ),
    "residual": Network(
        [*conv_norm(16, 3, 2), RELU, *residual(16), *residual(32, 2), *residual(64, 2), AVERAGE, *dense(10)],
        *("adam", 1e-3, 32, (64, 64, 3)),
        chunk_size=5,
    ),
}


def build_mlp(layers, batch_size=128, feature_count=100, optimizer="adam", chunk_size=100):
    """A network whose inputs are random numbers, with no zeros to skip."""
    return Network(layers, optimizer, 1e-3, batch_size, (feature_count,), chunk_size=chunk_size, use_random_data=True)


def build_cnn(layers, input_shape, batch_size=32):
    return Network([*layers, AVERAGE, *dense(10)], "adam", 1e-3, batch_size, input_shape, chunk_size=5)


OPTIMIZERS = "sgd", "momentum", "adagrad", "adadelta", "rmsprop", "adam", "adamw"
OPTIMIZERS += "proximal-sgd", "proximal-adagrad", "adagrad-da", "ftrl"
SURVEY = {
    "fashion-wide": replace(HEADLINE["wide"], use_fashion_mnist=True),
    "fashion-deep": replace(HEADLINE["deep"], use_fashion_mnist=True),
    "fashion-cnn": replace(HEADLINE["cnn"], use_fashion_mnist=True),
    "width-7": build_mlp(dense(7, 7, 2), feature_count=7, chunk_size=1000),
    "width-333": build_mlp(dense(333, 333, 2)),
    "width-1024": build_mlp(dense(1024, 1024, 2), batch_size=256, feature_count=1024, chunk_size=5),
    "width-4096": build_mlp(dense(4096, 4096, 2), chunk_size=2),
    "batch-1": build_mlp(dense(128, 64, 2), batch_size=1, chunk_size=1000),
    "batch-7": build_mlp(dense(128, 64, 2), batch_size=7, chunk_size=1000),
    "batch-2048": build_mlp(dense(128, 64, 2), batch_size=2048, chunk_size=20),
    "batch-60000": build_mlp(dense(128, 64, 2), batch_size=60_000, chunk_size=2),
    "layers-50": build_mlp(dense(*[64] * 49, 2), batch_size=64),
    "dense-batch-norm": build_mlp([*[("dense", 256), NORM, RELU] * 3, *dense(2)]),
    "dense-layer-norm": build_mlp([*[("dense", 256), ("layer-norm",), RELU] * 3, *dense(2)]),
    "dense-skips": build_mlp([*dense(128), *[("residual", dense(256, 128), [])] * 4, *dense(2)]),
    **{f"by-{name}": build_mlp(dense(200, 100, 2), optimizer=name) for name in OPTIMIZERS},
    **{
        name: build_mlp(dense(200, 100, 2, activation=(name,)))
        for name in ("sigmoid", "tanh", "leaky_relu", "elu", "selu", "gelu", "silu", "softplus")
    },
    "conv-7x7": build_cnn([conv(13, 7, 2), RELU, conv(27, 7), RELU], (45, 45, 3)),
    "conv-1x1": build_cnn([conv(48, 1), RELU, conv(96, 1), RELU, conv(48, 1), RELU], (24, 24, 3)),
    "conv-4x4": build_cnn([conv(24, 4, 2, "valid"), RELU, conv(40, 4, 3, "valid"), RELU], (70, 50, 1)),
    "conv-256": build_cnn([conv(128, 3), RELU, POOL, conv(256, 3), RELU, conv(256, 3), RELU], (12, 12, 3)),
}
# Held out: chosen after the kernels were tuned.
UNSEEN = {
    "fashion-512": Network(
        dense(512, 512, 10, dropout=0.2), "rmsprop", 1e-3, 128, chunk_size=20, use_fashion_mnist=True
    ),
    "mnist-tanh": Network(dense(400, 150, 10, activation=("tanh",)), "momentum", 0.02, 64, chunk_size=50),
    "fashion-keras": Network(
        [
            conv(32, 3, 1, "valid"),
            RELU,
            POOL,
            conv(64, 3, 1, "valid"),
            RELU,
            POOL,
            FLATTEN,
            ("dropout", 0.5),
            *dense(10),
        ],
        *("adam", 1e-3, 128, (28, 28, 1)),
        chunk_size=5,
        use_fashion_mnist=True,
    ),
    "table-20": build_mlp(dense(64, 32, 2), batch_size=32, feature_count=20, chunk_size=500),
    "table-450": build_mlp(
        dense(700, 90, 2, dropout=0.1), batch_size=500, feature_count=450, optimizer="adamw", chunk_size=10
    ),
    "conv-photos": build_cnn(
        [conv(20, 5, 2), RELU, POOL, *conv_norm(44), RELU, POOL, conv(96, 3), RELU], (96, 80, 3), 16
    ),
}
# Wide layers with no zeros to skip, whose steps are almost entirely dense matmuls.
LARGE = {
    "tanh-1536": build_mlp(dense(1536, 1536, 10, activation=("tanh",)), 384, 784, chunk_size=2),
    "sigmoid-1901": build_mlp(dense(1901, 1003, 2, activation=("sigmoid",)), 701, 1111, "momentum", chunk_size=2),
}
GROUPS = {"headline": HEADLINE, "untuned": UNTUNED, "survey": SURVEY, "unseen": UNSEEN, "large": LARGE}
NETWORKS = HEADLINE | UNTUNED | SURVEY | UNSEEN | LARGE


def count_step_flops(network):
    """The floating-point operations in one training step's matmuls and convolutions, with no zero skipped."""
    forward_flops = []

    def infer_shape(layers, shape):
        for layer in layers:
            match layer:
                case "dense", units:
                    forward_flops.append(2 * shape[-1] * units)
                    shape = (units,)
                case "conv", filters, size, stride, padding, _:
                    margin = size - 1 if padding == "valid" else 0
                    height, width = (math.ceil((length - margin) / stride) for length in shape[:2])
                    forward_flops.append(2 * height * width * filters * size**2 * shape[-1])
                    shape = height, width, filters
                case "residual", branch, shortcut:
                    infer_shape(shortcut, shape)
                    shape = infer_shape(branch, shape)
                case ("pool",):
                    shape = shape[0] // 2, shape[1] // 2, shape[2]
                case ("flatten",):
                    shape = (math.prod(shape),)
                case ("average",):
                    shape = shape[-1:]
        return shape

    infer_shape(network.layers, network.input_shape)
    return network.batch_size * (3 * sum(forward_flops) - forward_flops[0])  # the input needs no gradient


def read_idx(directory, split="train"):
    """Returns uint8 images with shape (sample_count, 28, 28, 1), and int64 labels. `split` is "train" or "t10k"."""

    def read_array(name, header_size):
        path = Path(directory, f"{split}-{name}-ubyte.gz")
        if not path.is_file():
            sys.exit(f"{path} does not exist. Pass its directory as --mnist or --fashion-mnist.")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)

    return read_array("images-idx3", 16).reshape(-1, 28, 28, 1), read_array("labels-idx1", 8).astype(np.int64)


def load_training_data(network, mnist=None, fashion_mnist=None):
    """Returns float32 samples with shape (sample_count, *network.input_shape), and int64 labels."""
    if math.prod(network.input_shape) == 784 and not network.use_random_data:
        images, labels = read_idx(fashion_mnist if network.use_fashion_mnist else mnist)
        return images.reshape(-1, *network.input_shape).astype(np.float32) / 255, labels
    rng = np.random.default_rng(0)
    if len(network.input_shape) == 3:
        return rng.random((4096, *network.input_shape), np.float32), rng.integers(10, size=4096)
    x = rng.normal(size=(60_000, *network.input_shape)).astype(np.float32)
    return x, (x[:, 0] * x[:, 1] + x[:, 2] > 0).astype(np.int64)
