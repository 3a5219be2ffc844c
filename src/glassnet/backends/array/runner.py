"""Runs a function on an array library, with one `ArrayProgram` for each shape of its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from glassnet.backends.array.namespace import ArrayNamespace, Tensor
from glassnet.backends.array.numpy_namespace import NumpyNamespace
from glassnet.backends.array.plan import get_plan
from glassnet.backends.array.program import ArrayProgram
from glassnet.backends.array.variable_buffers import VariableBuffers
from glassnet.backends.interface import BoundCall, validate_input_array
from glassnet.compiler.graph_function import GraphFunction, has_batch_axis
from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.compiler.passes.insert_index_checks import insert_index_checks
from glassnet.graph.node import Array, Node, Placeholder
from glassnet.graph.traversal import substitute_nodes

MAX_CACHED_PROGRAMS = 8


class ArrayRunner:
    """The `Runner` of the array backend."""

    def __init__(self, function: GraphFunction, namespace: ArrayNamespace | None = None) -> None:
        self.function, self.namespace = function, namespace or NumpyNamespace()
        self.programs: dict[tuple[StaticShape, ...], ArrayProgram] = {}
        self._plan, leaves = get_plan(insert_index_checks(function), self.namespace)
        self._buffers = VariableBuffers(self.namespace, self._plan.nodes, self._plan.updates, leaves)
        self._is_batched_output = list(map(has_batch_axis, function.outputs))
        # By context and then by array id, since the contexts of two threads need not nest.
        self._pinned_tensors: dict[object, dict[int, Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self.namespace)

    @contextmanager
    def pin_on_device(self, arrays: Sequence[Array]) -> Iterator[None]:
        """See `Function.pin_on_device`."""
        context = object()
        if self.namespace.can_pin(sum(array.nbytes for array in arrays)):
            self._pinned_tensors[context] = {id(array): self._upload(array) for array in arrays}
        try:
            yield
        finally:
            self._pinned_tensors.pop(context, None)

    def bind_call(self, arrays: Sequence[Array]) -> BoundCall:
        return self.run

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        namespace = self.namespace
        with self._buffers.lock, self._buffers, namespace.enter_call():
            program = self.get_program(tuple([array.shape for array in arrays]))
            with namespace.limit_threads(program.max_multiplication_count):
                outputs = program.run(self._upload_arrays(arrays))
            # A captured graph overwrites its outputs on each replay.
            return [namespace.download(x if namespace.is_on_host else namespace.copy(x)) for x in outputs]

    def run_batches(self, arrays: Sequence[Array], batch_size: int, order: Array | None) -> list[Array]:
        sample_count = len(arrays[self.function.is_batched_input.index(True)] if order is None else order)
        starts = range(0, sample_count, batch_size)
        with self._buffers.lock, self._buffers, self.namespace.enter_call():
            inputs, sample_indices = self._upload_inputs(arrays, order)
            results = [self.namespace.zeros(*spec) for spec in self.function.get_result_specs(sample_count, batch_size)]
            self._run_steps(inputs, sample_indices, results, starts)
            return list(map(self.namespace.download, results))

    def get_program(self, input_shapes: tuple[StaticShape, ...]) -> ArrayProgram:
        program = self.programs.pop(input_shapes, None)
        if program is None:
            program = ArrayProgram(self._plan.get_code(input_shapes), self._buffers)
        if len(self.programs) >= MAX_CACHED_PROGRAMS:
            del self.programs[next(iter(self.programs))]  # the least recently used
        self.programs[input_shapes] = program
        program.refresh_hoisted_values()
        return program

    def _run_steps(
        self, inputs: Sequence[Tensor], sample_indices: Tensor | None, results: Sequence[Tensor], starts: range
    ) -> None:
        """`starts` is `range(first_sample, sample_count, batch_size)`. Outputs are written to `results`."""
        namespace, batch_size = self.namespace, starts.step

        def load_batch(start: int) -> list[Tensor]:
            samples, pairs = slice(start, start + batch_size), zip(inputs, self.function.is_batched_input, strict=True)
            if sample_indices is None:
                return [x[samples] if is_batched else x for x, is_batched in pairs]
            indices = sample_indices[samples]
            return [namespace.take_samples(x, indices) if is_batched else x for x, is_batched in pairs]

        full_batch_count = (starts.stop - starts.start) // batch_size
        for equal_starts in filter(None, [starts[:full_batch_count], starts[full_batch_count:]]):
            batch = load_batch(equal_starts[0])
            program = self.get_program(tuple([tuple(tensor.shape) for tensor in batch]))
            with namespace.limit_threads(program.max_multiplication_count):
                for start in equal_starts:
                    outputs = program.run(batch if start == equal_starts[0] else load_batch(start))
                    for result, is_batched, output in zip(results, self._is_batched_output, outputs, strict=True):
                        result[slice(start, start + batch_size) if is_batched else start // batch_size] = output

    def _upload_inputs(self, arrays: Sequence[Array], order: Array | None) -> tuple[list[Tensor], Tensor | None]:
        """Returns the inputs and the sample indices. Data that is not on the device is gathered before the upload."""
        if order is None:
            return self._upload_arrays(arrays), None
        batched_arrays = compress(arrays, self.function.is_batched_input)
        if self.namespace.is_on_host or all(self._find_pinned(array) is not None for array in batched_arrays):
            return self._upload_arrays(arrays), self.namespace.upload(order)
        pairs = zip(arrays, self.function.is_batched_input, strict=True)
        return self._upload_arrays([array[order] if is_batched else array for array, is_batched in pairs]), None

    def _upload_arrays(self, arrays: Sequence[Array]) -> list[Tensor]:
        return list(map(self._upload if self._pinned_tensors else self.namespace.upload, arrays))

    def _upload(self, array: Array) -> Tensor:
        tensor = self._find_pinned(array)
        return self.namespace.upload(array) if tensor is None else tensor

    def _find_pinned(self, array: Array) -> Tensor | None:
        for tensors in list(self._pinned_tensors.values()):
            if id(array) in tensors:
                return tensors[id(array)]
        return None


def evaluate(
    nodes: Sequence[Node], feed: Mapping[Node, ArrayLike], *, training: bool = False, precision: DTypeLike = np.float32
) -> list[Array]:
    """`Node.eval` for several nodes in one pass."""
    arrays = [validate_input_array(node, value, precision) for node, value in feed.items()]
    inputs = {node: node if isinstance(node, Placeholder) else Placeholder(node.shape, node.dtype) for node in feed}
    resolved = GraphFunction(tuple(inputs.values()), tuple(substitute_nodes(nodes, inputs)), {}).resolve_mode(training)
    function = GraphFunction(resolved.inputs, resolved.outputs, {})
    function.infer_shapes([array.shape for array in arrays])
    return ArrayRunner(function, NumpyNamespace(precision)).run(arrays)
