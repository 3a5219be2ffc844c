"""Trains a `Model` on the full batch with SciPy's L-BFGS."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from glassnet import graph as g
from glassnet.backends.array import limit_blas_to_one_thread
from glassnet.backends.execution_config import ExecutionConfig
from glassnet.estimators.fitted_model import FittedModel
from glassnet.estimators.labeled_data import LabeledData
from glassnet.graph import Node, Placeholder, Variable
from glassnet.graph.node import Array, Constant
from glassnet.graph.traversal import substitute_nodes
from glassnet.networks.cost import select_backend_for_duration
from glassnet.training.arrays import to_dense
from glassnet.training.feature_range import extend_feature_range
from glassnet.training.inference import create_float64_runner
from glassnet.training.input_spec import bind_inputs
from glassnet.training.sparse_matmul import SparseFirstLayer, has_low_density

_CHUNK_ELEMENTS = 2**22  # of input. The gradient is summed over chunks, so memory does not grow with the samples.
_MAX_CHUNK_LENGTHS = {np.float64: 512, np.float32: 8192}  # so that NumPy's temporary arrays stay in the cache
ValueAndGradients = Callable[[Sequence[Array]], Sequence[Array]]
"""From the values of the weights to the loss, followed by each weight's gradient."""


def run_lbfgs(fitted: FittedModel, data: LabeledData, config: ExecutionConfig, **options: float) -> OptimizeResult:
    """Assigns the optimized weights to the model. `options` are those of SciPy's method "L-BFGS-B"."""
    variables = [weight for weight in fitted.model.network.weights.values() if weight.trainable]
    dtype = np.float64 if config.backend == "array" else np.float32
    compute_gradients = _build_gradient_function(fitted, variables, data, config, dtype)
    is_large = select_backend_for_duration(fitted.estimated_seconds) != "array"
    shapes = [variable.value.shape for variable in variables]
    bounds = list(pairwise(accumulate(map(math.prod, shapes), initial=0)))

    def unflatten_weights(vector: Array) -> list[Array]:
        vector = vector.astype(dtype, copy=False)
        return [vector[start:end].reshape(shape) for (start, end), shape in zip(bounds, shapes, strict=True)]

    last_gradient: dict[bytes, Array] = {}  # by its weights; `jac=True` would compare them more slowly

    def compute_loss(vector: Array) -> float:
        if is_large:  # other threads of the program must not be limited for the entire fit
            blas_limit.close()
        loss, *gradients = compute_gradients(unflatten_weights(vector))
        if is_large:
            blas_limit.enter_context(limit_blas_to_one_thread())
        last_gradient.clear()
        last_gradient[vector.tobytes()] = np.concatenate(gradients, None, dtype=np.float64)
        return float(loss)

    def compute_gradient(vector: Array) -> Array:
        if (key := vector.tobytes()) not in last_gradient:
            compute_loss(vector)
        return last_gradient[key]

    initial_vector = np.concatenate([variable.value for variable in variables], None, dtype=np.float64)
    # The threads of SciPy's own BLAS would spin while NumPy's or glassnet's run, which slows both several times.
    with ExitStack() as blas_limit:
        blas_limit.enter_context(limit_blas_to_one_thread())
        result = minimize(compute_loss, initial_vector, method="L-BFGS-B", jac=compute_gradient, options=options)
    for variable, value in zip(variables, unflatten_weights(result.x), strict=True):
        variable.value = value
    return result


def _build_gradient_function(
    fitted: FittedModel, variables: Sequence[Variable], data: LabeledData, config: ExecutionConfig, dtype: Any
) -> ValueAndGradients:
    objective = fitted.model.objective
    first_layer = SparseFirstLayer(objective.network) if fitted.preserves_zeros and has_low_density(data.x) else None
    y = objective.targets[0].encode(data.y)
    (model_input,) = objective.network.inputs
    x, scaler = data.x, model_input.scaler
    if model_input.is_images:
        x, scaler = model_input.convert(x, is_training=True), None
    elif isinstance(x, np.ndarray):
        model_input.feature_range = extend_feature_range(model_input.feature_range, x)
    is_uint8 = x.dtype == np.uint8 and not (first_layer or scaler)  # the graph scales pixels
    bindings = objective.create_bindings(("uint8" if is_uint8 else "float32", y.dtype.name))
    sample_weights = Placeholder((None,), name="sample_weight")
    losses = first_layer.replace_matmul(objective.training_loss) if first_layer else objective.training_loss
    assert objective.penalty is not None
    loss = g.sum(bind_inputs([losses], bindings)[0] * sample_weights) + g.sum(sample_weights) * objective.penalty

    # A variable cannot be float64, so the weights are inputs.
    weight_inputs: dict[Node, Node] = {variable: Placeholder(variable.shape) for variable in variables}
    first_input = first_layer.result if first_layer else bindings[0].placeholder
    data_inputs = [first_input, bindings[1].placeholder, sample_weights]
    parameters = list(weight_inputs.values())

    def differentiate_loss(replacements: dict[Node, Node]) -> list[Node]:
        (output,) = substitute_nodes([loss], weight_inputs | replacements)
        return [output, *g.grad(output, [*parameters, first_input] if first_layer else parameters)]

    y = y.astype(dtype) if y.dtype.kind == "f" else y
    weights = np.ones(len(data)) if data.weights is None else data.weights
    weights = (weights / weights.sum()).astype(dtype)
    max_length = int(np.clip(_CHUNK_ELEMENTS // math.prod(x.shape[1:]), 1, _MAX_CHUNK_LENGTHS[dtype]))

    def load_chunk(chunk: slice) -> list[Array]:
        samples = scaler.transform(to_dense(x[chunk]), dtype) if scaler else to_dense(x[chunk])
        return [samples, y[chunk], weights[chunk]]

    if dtype == np.float64 and len(data) <= max_length and not first_layer:
        # As constants, the data's encoding and scaling are computed only once.
        arrays = zip(data_inputs, load_chunk(slice(None)), strict=True)
        outputs = differentiate_loss({node: Constant(array, node.dtype) for node, array in arrays})
        return create_float64_runner(parameters, outputs).run

    inputs, outputs = [*data_inputs, *parameters], differentiate_loss({})
    if dtype == np.float64:
        run = create_float64_runner(inputs, outputs).run
    else:
        run = config.create_function(inputs, outputs).runner.run

    if first_layer:
        x, kernel_index = first_layer.scale_inputs(x, dtype), variables.index(first_layer.kernel)

        def compute_sparse_gradients(values: Sequence[Array]) -> Sequence[Array]:
            *results, matmul_gradient = run([x @ values[kernel_index], y, weights, *values])
            results[1 + kernel_index] += x.T @ matmul_gradient
            return results

        return compute_sparse_gradients

    x = x if is_uint8 or scaler else x.astype(dtype, copy=False)
    chunk_length = math.ceil(len(data) / math.ceil(len(data) / max_length))

    def compute_chunked_gradients(values: Sequence[Array]) -> Sequence[Array]:
        totals: Sequence[Array] = ()
        for start in range(0, len(data), chunk_length):
            results = run([*load_chunk(slice(start, start + chunk_length)), *values])
            totals = list(map(np.add, totals, results)) if totals else results
        return totals

    return compute_chunked_gradients
