"""The workloads in JAX and Optax."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.workloads import table_ensemble as ensemble


def build_optimizer(name, learning_rate):
    """Optax lacks Adagrad-DA and FTRL. With no penalty, a proximal optimizer equals its base optimizer."""

    def dual_averaging(w, g, gradient_sum, square_sum):
        gradient_sum, square_sum = gradient_sum + g, square_sum + g * g
        return -learning_rate * gradient_sum / jnp.sqrt(square_sum) - w, gradient_sum, square_sum

    def ftrl(w, g, linear, square_sum):
        root = jnp.sqrt(square_sum + g * g)
        linear = linear + g - (root - jnp.sqrt(square_sum)) / learning_rate * w
        return -linear * learning_rate / root - w, linear, square_sum + g * g

    def init(weights):
        return [jax.tree.map(partial(jnp.full_like, fill_value=value), weights) for value in (0, 1e-3)]

    def update(gradients, slots, weights):
        results = jax.tree.map(ftrl if name == "ftrl" else dual_averaging, weights, gradients, *slots)
        updates, *slots = ({key: result[index] for key, result in results.items()} for index in range(3))
        return updates, slots

    if name in ("adagrad-da", "ftrl"):
        return optax.GradientTransformation(init, update)
    if name == "momentum":
        return optax.sgd(learning_rate, momentum=0.9)
    return getattr(optax, name.removeprefix("proximal-"))(learning_rate)


def build_trainer(network, x, y, scan=False, unroll=1):
    """Batch norm keeps no moving statistics here, which slightly favors JAX."""
    rng = np.random.default_rng(0)

    def forward(layer_specs, weights, h, key, path=""):
        """Creates missing weights, so that a first call outside `jit` builds the network."""

        def get_weight(name, shape, fill=None):
            if name not in weights:
                he_normal = rng.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape)
                weights[name] = jnp.asarray(he_normal if fill is None else np.full(shape, fill), jnp.float32)
            return weights[name]

        for index, layer in enumerate(layer_specs):
            name, width = f"{path}{index}", h.shape[-1]
            match layer:
                case "dense", units:
                    h = h @ get_weight(name, (width, units)) + get_weight(name + "b", (units,), 0)
                case "conv", filters, size, stride, padding, bias:
                    kernel, axes = get_weight(name, (size, size, width, filters)), ("NHWC", "HWIO", "NHWC")
                    h = jax.lax.conv_general_dilated(h, kernel, (stride,) * 2, padding.upper(), dimension_numbers=axes)
                    h = h + get_weight(name + "b", (filters,), 0) if bias else h
                case "dropout", rate:
                    mask = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - rate, h.shape)
                    h = jnp.where(mask, h / (1 - rate), 0)
                case ("pool",):
                    row_count, column_count = h.shape[1] // 2, h.shape[2] // 2
                    h = h[:, : 2 * row_count, : 2 * column_count]
                    h = h.reshape(len(h), row_count, 2, column_count, 2, width).max((2, 4))
                case ("norm" | "layer-norm" as kind,):
                    h = jax.nn.standardize(h, tuple(range(h.ndim - 1)) if kind == "norm" else -1, epsilon=1e-3)
                    h = h * get_weight(name, (width,), 1) + get_weight(name + "b", (width,), 0)
                case ("flatten",):
                    h = h.reshape(len(h), -1)
                case ("average",):
                    h = h.mean((1, 2))
                case "residual", branch, shortcut:
                    h = forward(branch, weights, h, key, name + "r") + forward(shortcut, weights, h, key, name + "s")
                case (activation,):
                    h = getattr(jax.nn, activation)(h)
        return h

    def compute_loss(weights, samples, labels, key):
        logits = forward(network.layers, weights, samples, key)
        if network.loss == "softmax_squared_error":
            return ((jax.nn.softmax(logits) - jax.nn.one_hot(labels, logits.shape[1])) ** 2).sum(1).mean()
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    weights = {}
    forward(network.layers, weights, jnp.asarray(x[:2]), jax.random.key(0))
    optimizer = build_optimizer(network.optimizer, network.learning_rate)
    return compile_trainer(compute_loss, weights, optimizer, x, y, scan, unroll)


def build_ensemble_trainer(x, y, unroll):
    constants = ensemble.create_constants()

    def compute_loss(weights, rows, labels, key):
        def activate(h, layer_index):
            mask = jax.random.bernoulli(jax.random.fold_in(key, layer_index), 1 - ensemble.DROPOUT, h.shape)
            return jnp.where(mask, jax.nn.relu(h) / (1 - ensemble.DROPOUT), 0)

        logits = ensemble.compute_member_logits(jnp, weights, constants, rows, activate)
        targets = optax.smooth_labels(jax.nn.one_hot(labels, 2), ensemble.LABEL_SMOOTHING)
        return optax.softmax_cross_entropy(logits, jnp.broadcast_to(targets, logits.shape)).mean()

    def update_averages(updates, averages, weights):
        new_weights = optax.apply_updates(weights, updates)
        return updates, optax.incremental_update(new_weights, averages, 1 - ensemble.AVERAGE_DECAY)

    averaging = optax.GradientTransformation(partial(jax.tree.map, jnp.copy), update_averages)
    optimizer = optax.chain(optax.adamw(ensemble.LEARNING_RATE), averaging)
    return compile_trainer(compute_loss, jax.device_put(ensemble.create_weights()), optimizer, x, y, True, unroll)


def compile_trainer(compute_loss, weights, optimizer, x, y, scan, unroll):
    def run_step(state, x, y, batch):
        weights, slots, key = state
        key, dropout_key = jax.random.split(key)
        gradients = jax.grad(compute_loss)(weights, x[batch], y[batch], dropout_key)
        updates, slots = optimizer.update(gradients, slots, weights)
        return optax.apply_updates(weights, updates), slots, key

    def run_steps(state, x, y, batches):
        return jax.lax.scan(lambda state, batch: (run_step(state, x, y, batch), None), state, batches, unroll=unroll)[0]

    x, y = jnp.asarray(x), jnp.asarray(y)
    jitted = jax.jit(run_steps if scan else run_step, donate_argnums=0)
    state = weights, optimizer.init(weights), jax.random.key(0)

    def train(batches):
        nonlocal state
        for indices in [batches] if scan else batches:
            state = jitted(state, x, y, indices.astype(np.int32))
        jax.block_until_ready(state)

    return train


def build_graph_call(graph, inputs, weights):
    function, arrays = partial(graph.formula, jnp), jax.device_put([*inputs, *weights])
    jitted = jax.jit(jax.grad(function) if graph.is_gradient else function)
    return lambda: jitted(*arrays).block_until_ready()
