"""Predictions and metrics, one chunk of samples at a time, which bounds the memory used for intermediates."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from glassnet.backends import Function
from glassnet.backends.array import ArrayRunner, NumpyNamespace
from glassnet.backends.execution_config import ExecutionConfig
from glassnet.compiler.graph_function import GraphFunction
from glassnet.graph import Node, Placeholder
from glassnet.graph.node import Array
from glassnet.graph.traversal import sort_topologically, substitute_nodes
from glassnet.training.arrays import SparseSamples, to_dense
from glassnet.training.ensemble import select_members
from glassnet.training.input_spec import bind_inputs
from glassnet.training.network import Network
from glassnet.training.objective import EncodedData, Objective
from glassnet.training.sparse_matmul import SparseFirstLayer, has_low_density
from glassnet.utils.locks import cached_property
from glassnet.utils.memory_limits import require_memory

Postprocessor = Callable[[Array], Array]
_BATCH_ELEMENTS = 2**19  # in the widest layer, about what fits in a core's cache
_CHUNK_ELEMENTS = 2**21  # of input and output, which may need a conversion
_MAX_FLOAT64_SIZE = 2**15  # input elements, up to which the array backend may predict in float64


class BatchPredictor:
    """Computes `nodes` of a network in inference mode. Prediction and evaluation share one compiled function."""

    def __init__(self, network: Network, nodes: Sequence[Node], execution_config: ExecutionConfig) -> None:
        self._network, self._nodes, self._execution_config = network, nodes, execution_config
        max_width = max(map(_count_sample_elements, sort_topologically(nodes)))
        self._batch_size = 2 ** int(math.log2(min(max(_BATCH_ELEMENTS // max_width, 8), 256)))
        placeholders = [model_input.placeholder for model_input in network.inputs]
        io_width = sum(map(_count_sample_elements, [*nodes, *placeholders]))
        self._chunk_length = max(_CHUNK_ELEMENTS // (io_width * self._batch_size), 1) * self._batch_size
        self._functions: dict[tuple[str, ...], Function] = {}
        self._loss_functions: dict[tuple[Node, tuple[str, ...]], Function] = {}

    def predict(
        self, x: Sequence[Array], postprocessors: Sequence[Postprocessor], members: Array | None = None
    ) -> list[Array]:
        """Returns each node's values for all samples, after its postprocessor. `members` is as in `EncodedData`."""
        sample_count = len(x[0])
        results: list[Array] = []
        for indices, _, outputs in self._iterate_chunks(EncodedData(x, (), members=members)):
            chunks = [postprocess(output) for postprocess, output in zip(postprocessors, outputs, strict=True)]
            if len(chunks[0]) == sample_count:
                return chunks
            if not results:
                byte_count = sample_count * sum(chunk[:1].nbytes for chunk in chunks)
                require_memory(byte_count, f"The result for {sample_count:,} samples", "Pass fewer samples per call.")
                results = [np.empty((sample_count, *chunk.shape[1:]), chunk.dtype) for chunk in chunks]
            for result, chunk in zip(results, chunks, strict=True):
                result[indices] = chunk
        return results

    def predict_uncompiled(self, x: Any, allow_float64: bool, allow_sparse_matmul: bool) -> Array | None:
        """Returns the output of a network with one input and one output, or `None` if no allowed path supports `x`."""
        (model_input,) = self._network.inputs
        is_array = isinstance(x, np.ndarray) or hasattr(x, "tocsr")
        if not is_array or x.shape[1:] != model_input.placeholder.shape[1:]:
            return None
        if allow_float64 and self._execution_config.backend == "array" and math.prod(x.shape) <= _MAX_FLOAT64_SIZE:
            values = model_input.convert(to_dense(x))
            is_pixels = model_input.is_images and values.dtype == np.uint8
            return self._float64_runner.run([values / 255 if is_pixels else values.astype(np.float64)])[0]
        if allow_sparse_matmul and has_low_density(x):
            first_layer, function = self._sparse_first_layer
            matrix = cast(SparseSamples, model_input.validate_shape(x)).matrix
            matmul_result = first_layer.scale_inputs(matrix, np.float32) @ first_layer.kernel.value
            return np.asarray(function.over_batches(matmul_result, batch_size=256))
        return None

    @cached_property
    def _float64_runner(self) -> ArrayRunner:
        binding = self._network.inputs[0].create_binding("float32")
        return create_float64_runner([binding.placeholder], bind_inputs(self._nodes, [binding]))

    @cached_property
    def _sparse_first_layer(self) -> tuple[SparseFirstLayer, Function]:
        first_layer = SparseFirstLayer(self._network)
        return first_layer, Function([first_layer.result], first_layer.replace_matmul(self._nodes[0]), backend="array")

    def evaluate(
        self, objective: Objective, data: EncodedData, precomputed: Sequence[Array] | None = None
    ) -> dict[str, float]:
        """Returns the loss and each output's metrics, whose names start with "output_1/" if there are several.

        `precomputed` contains the network's outputs for all samples, if they are known.
        """
        loss_function = self._get_loss_function(objective, objective.get_feed_dtypes(data))
        weights, loss_weights = _normalize_weights(data, data.weights), _normalize_weights(data, data.loss_weights)
        loss = 0.0
        score_sums: list[dict[str, Array]] = [{} for _ in objective.targets]
        for indices, x, outputs in self._iterate_chunks(data, precomputed):
            y = [array[indices] for array in data.y]
            losses = np.broadcast_to(loss_function(*x, *y, *outputs), len(y[0]))
            loss += float(_sum_weighted(losses, loss_weights, indices))
            for target, sums, output, encoded in zip(objective.targets, score_sums, outputs, y, strict=True):
                for name, scores in target.compute_sample_scores(output, encoded).items():
                    sums[name] = sums.get(name, 0) + _sum_weighted(scores, weights, indices)
        metrics = {"loss": loss / len(data)}
        weights = None if weights is None else data.select(weights)
        for index, (target, sums, encoded) in enumerate(zip(objective.targets, score_sums, data.y, strict=True), 1):
            means = {name: total / len(data) for name, total in sums.items()}
            prefix = f"output_{index}/" if len(score_sums) > 1 else ""
            for name, value in target.compute_metrics(means, data.select(encoded), weights).items():
                metrics[prefix + name] = value
        return metrics

    def _iterate_chunks(
        self, data: EncodedData, precomputed: Sequence[Array] | None = None
    ) -> Iterator[tuple[slice | Array, list[Array], list[Array]]]:
        """Yields the indices, the converted inputs and the outputs of each chunk, at least once.

        The chunks depend on shapes alone, so that sums over them are reproducible.
        """
        inputs = list(zip(self._network.inputs, data.x, strict=True))
        function = self._get_function(tuple(model_input.get_feed_dtype(array) for model_input, array in inputs))
        for start in range(0, max(len(data), 1), self._chunk_length):
            chunk = slice(start, start + self._chunk_length)
            indices = chunk if data.indices is None else data.indices[chunk]
            x = [
                array[indices] if data.is_converted else model_input.convert(array[indices], row_offset=start)
                for model_input, array in inputs
            ]
            x = list(map(np.asarray, x))  # reads a `DiskArray`
            if precomputed is not None:
                yield indices, x, [output[indices] for output in precomputed]
                continue
            outputs = function.over_batches(*x, batch_size=self._batch_size)
            if data.members is not None:
                outputs = [select_members(outputs[-1], data.members[indices])]
            yield indices, x, outputs[: len(self._nodes)]

    def _get_function(self, dtypes: tuple[str, ...]) -> Function:
        if dtypes not in self._functions:
            inputs = zip(self._network.inputs, dtypes, strict=True)
            bindings = [model_input.create_binding(dtype) for model_input, dtype in inputs]
            nodes = list(self._nodes)
            if self._network.member_outputs is not None and nodes == list(self._network.outputs):
                nodes.append(self._network.member_outputs)  # so that out-of-fold predictions need no other compile
            placeholders, outputs = [binding.placeholder for binding in bindings], bind_inputs(nodes, bindings)
            self._functions[dtypes] = self._execution_config.create_function(placeholders, outputs)
        return self._functions[dtypes]

    def _get_loss_function(self, objective: Objective, dtypes: tuple[str, ...]) -> Function:
        """The loss as a function of known outputs, which is too cheap to amortize a compile."""
        key = objective.unsmoothed_loss, dtypes
        if key not in self._loss_functions:
            bindings = objective.create_bindings(dtypes)
            outputs = [Placeholder(node.shape) for node in self._nodes]
            losses = substitute_nodes([objective.unsmoothed_loss], dict(zip(self._nodes, outputs, strict=True)))
            (loss,) = bind_inputs(losses, bindings)
            inputs = [*(binding.placeholder for binding in bindings), *outputs]
            self._loss_functions[key] = Function(inputs, loss, backend="array")
        return self._loss_functions[key]


def create_float64_runner(inputs: Sequence[Node], outputs: Sequence[Node]) -> ArrayRunner:
    function = GraphFunction(tuple(inputs), tuple(outputs), {}).resolve_mode(training=False)
    return ArrayRunner(function, NumpyNamespace(np.float64))


def _normalize_weights(data: EncodedData, weights: Array | None) -> Array | None:
    """Scales `weights` to a mean of 1 over the samples in use. Returns `None` if all of those are 0."""
    mean = 0 if weights is None else data.select(weights).mean()
    return weights / mean if weights is not None and mean else None


def _sum_weighted(scores: Array, weights: Array | None, indices: slice | Array) -> Array:
    return np.asarray(scores.sum(0, np.float64) if weights is None else np.tensordot(weights[indices], scores, 1))


def _count_sample_elements(node: Node) -> int:
    return math.prod(size or 1 for size in node.shape) if node.shape[:1] == (None,) else 1
