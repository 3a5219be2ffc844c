"""`Function`: a subgraph that is called with arrays."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glassnet.backends.array import ArrayRunner, NumpyNamespace
from glassnet.backends.devices import TORCH_PRECISIONS, Backend, select_backend
from glassnet.backends.interface import BoundCall, Runner, matches_shape, validate_input_array
from glassnet.compiler.graph_function import GraphFunction, has_batch_axis
from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.graph.node import Array, Node, Operand, Placeholder, Variable, as_node
from glassnet.graph.shapes import Shape, ShapeError
from glassnet.utils.locks import import_lock

_get_signature = operator.attrgetter("__class__", "shape", "dtype")


class Function:
    """Computes the outputs from the inputs, and then sets each variable in `updates` to its new value.

    Outputs and updates are all computed from the variables' values before the call. The native backend compiles on
    the first call with each shape, and caches the code on disk. `training` selects the mode of dropout and batch
    normalization; it defaults to True if there are updates. `threads` defaults to the cores that this process may use.
    With `device="cuda"` the function runs on a GPU, through PyTorch. Calls from several threads are safe.

    >>> x = gn.placeholder((None,))
    >>> total = gn.variable(0.0)
    >>> add = gn.function([x], [], updates={total: total + gn.sum(x)})
    >>> add([1, 2, 3]), float(total.value)
    ([], 6.0)
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Node | Sequence[Node],
        updates: Mapping[Variable, Operand] | None = None,
        *,
        training: bool | None = None,
        backend: Backend | None = None,
        threads: int | None = None,
        device: str | None = None,
    ) -> None:
        with import_lock:  # it may import PyTorch
            self.backend, self.device = select_backend(backend, device), device or "cpu"
        if threads is not None and operator.index(threads) < 1:
            raise ValueError(f"threads must be at least 1, not {threads}.")
        if not all(isinstance(node, Placeholder) for node in inputs) or len(set(inputs)) < len(inputs):
            raise TypeError(f"A function's inputs must be distinct placeholders, not {list(inputs)}.")
        self._has_single_output = isinstance(outputs, Node)
        output_nodes = [outputs] if isinstance(outputs, Node) else [as_node(output) for output in outputs]
        new_values = {variable: _validate_update(variable, value) for variable, value in dict(updates or {}).items()}
        unresolved = GraphFunction(tuple(inputs), tuple(output_nodes), new_values)
        self.graph_function = unresolved.resolve_mode(bool(new_values) if training is None else training)
        self._validated_shapes: set[tuple[StaticShape, ...]] = set()
        self._last_call: tuple[list[Any], BoundCall] | None = None  # with the signatures of its arrays
        self.runner: Runner
        if self.backend == "native":
            with import_lock:
                from glassnet.backends.cpu import NativeRunner  # loads LLVM

            self.runner = NativeRunner(self.graph_function, threads)
        elif self.backend in TORCH_PRECISIONS:
            with import_lock:
                from glassnet.backends.array.torch_namespace import TorchNamespace
                from glassnet.backends.gpu.runner import GpuRunner

            self.runner = GpuRunner(self.graph_function, TorchNamespace(self.device, TORCH_PRECISIONS[self.backend]))
        else:
            self.runner = ArrayRunner(self.graph_function, NumpyNamespace(threads=threads))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last_call": None}

    def __call__(self, *values: ArrayLike) -> Any:
        """A list with an array for each output, or a single array if `outputs` was a single node."""
        arrays: Any = values
        last_signatures, call = self._last_call or (None, self.runner.run)
        # Validation takes longer than a small graph, so it is skipped if the signatures equal those of the last call.
        try:
            is_validated = list(map(_get_signature, values)) == last_signatures
        except AttributeError:  # a list or a Python scalar
            is_validated = False
        if not is_validated:
            arrays = self._validate_inputs(values)
            self._validate_shapes(tuple([array.shape for array in arrays]))
            call = self.runner.bind_call(arrays)
            self._last_call = list(map(_get_signature, arrays)), call
        results = call(arrays)
        return results[0] if self._has_single_output else results

    def over_batches(self, *values: ArrayLike, batch_size: int, order: ArrayLike | None = None) -> Any:
        """Calls the function on consecutive batches; the native backend runs this loop in compiled code.

        Inputs whose first size is `None` are split into batches, of the samples with the indices in `order` if it is
        not None. The last batch may be smaller. Outputs whose first size is `None` are concatenated, and the others
        are stacked to shape (batch_count, ...).
        """
        arrays = self._validate_inputs(values)
        lengths = set(map(len, itertools.compress(arrays, self.graph_function.is_batched_input)))
        if len(lengths) != 1:
            raise ShapeError(f"The inputs with a batch axis must have the same length, not {sorted(lengths)}.")
        if operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        (length,) = lengths
        sample_indices = None if order is None else _validate_order(np.asarray(order), length)
        sample_count = length if sample_indices is None else len(sample_indices)
        for size in {min(batch_size, sample_count), sample_count % batch_size} - {0}:
            shapes = self.graph_function.replace_batch_size([array.shape for array in arrays], size)
            self._validate_shapes(shapes, batch_size=size)
        results = self.runner.run_batches(arrays, int(batch_size), sample_indices)
        return results[0] if self._has_single_output else results

    def pin_on_device(self, *values: ArrayLike) -> AbstractContextManager[None]:
        """Keeps these arrays on the device for the calls inside the context. They must not be modified in it."""
        if isinstance(self.runner, ArrayRunner):
            return self.runner.pin_on_device(self._validate_inputs(values))
        return nullcontext()

    def _validate_inputs(self, values: Sequence[ArrayLike]) -> list[Array]:
        if len(values) != len(self.graph_function.inputs):
            raise TypeError(f"This function takes {list(self.graph_function.inputs)}, but got {len(values)} values.")
        return list(map(validate_input_array, self.graph_function.inputs, values))

    def _validate_shapes(self, input_shapes: tuple[StaticShape, ...], batch_size: int | None = None) -> None:
        """Sizes that were unknown when the graph was built may be incompatible with one another."""
        key = (*input_shapes, (batch_size or 0,))
        if key in self._validated_shapes:
            return
        shapes = self.graph_function.infer_shapes(input_shapes)
        for variable, value in self.graph_function.updates.items():
            _validate_update_shape(variable, shapes[value])
        for node in self.graph_function.outputs if batch_size else ():
            if None in node.shape[1:] or (has_batch_axis(node) and shapes[node][0] != batch_size):
                raise ShapeError(f"{node} cannot be collected over batches: it needs one entry per sample or batch.")
        self._validated_shapes.add(key)


def _validate_order(order: Array, length: int) -> Array:
    if order.ndim == 1 and (order.dtype.kind in "iu" or not order.size):
        indices = np.ascontiguousarray(order, np.int64)
        if not order.size or indices.view(np.uint64).max() < length:  # as unsigned, a negative index is too large
            return indices
    raise IndexError(f"order must be a list of integer indices from 0 to {length - 1}.")


def _validate_update(variable: Variable, value: Operand) -> Node:
    if not isinstance(variable, Variable):
        raise TypeError(f"Only variables can be updated, not {variable}.")
    node = as_node(value, variable.dtype)
    _validate_update_shape(variable, node.shape)
    return node


def _validate_update_shape(variable: Variable, shape: Shape) -> None:
    if not matches_shape(variable.shape, shape):
        raise ShapeError(f"Cannot update {variable} of shape {variable.shape} with a value of shape {shape}.")
