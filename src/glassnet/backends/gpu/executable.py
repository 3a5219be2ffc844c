"""Allocates the buffers of a `GpuPlan`, and runs several of its steps per CUDA graph replay."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import torch

from glassnet.backends.array.lowering import VIEW_PRIMITIVES, lower_primitive
from glassnet.backends.array.namespace import Tensor, TensorFunction
from glassnet.backends.array.torch_namespace import TorchNamespace
from glassnet.backends.gpu.codegen import KernelSource
from glassnet.backends.gpu.jit import compile_kernels
from glassnet.backends.gpu.plan import GpuPlan
from glassnet.backends.gpu.primitives import strip_reshapes
from glassnet.compiler.lowered_primitives import ScatterAdd, get_shape
from glassnet.graph import primitives as p
from glassnet.graph.embedding import EmbeddingBag, EmbeddingBagGrad
from glassnet.graph.node import Constant, Node

Launch = Callable[[int], object]
"""Takes the index of the step within the replay."""
MAX_STEPS_PER_REPLAY = 128
MAX_LAUNCHES_PER_REPLAY = 512
MAX_STAGED_ELEMENTS = 2**22  # of inputs and outputs, which should stay in the L2 cache


class GpuExecutable:
    """A CUDA graph needs fixed addresses, so the batches of a replay are first gathered into staging buffers."""

    def __init__(self, plan: GpuPlan, namespace: TorchNamespace, variables: Mapping[Node, Tensor]) -> None:
        self.plan, self._namespace = plan, namespace
        step_limits = (
            MAX_STEPS_PER_REPLAY,
            MAX_LAUNCHES_PER_REPLAY // len(plan.launches),
            MAX_STAGED_ELEMENTS // max(sum(plan.step_strides.values()), 1),
        )
        self._max_step_count = max(min(step_limits), 1)
        self._buffers = dict(variables) | {
            node: variables[variable] for node, variable in plan.in_place_updates.items()
        }
        self._staged_inputs: dict[int, Tensor] = {}
        for node, index in plan.inputs.items():
            if index not in self._staged_inputs:
                self._staged_inputs[index] = self._allocate_buffer(node)
            self._buffers[node] = self._staged_inputs[index]
        self._batched_indices = {index for node, index in plan.inputs.items() if node in plan.step_strides}
        # The bound launches must not reference `self`, or only the garbage collector would free the buffers.
        library_calls = {node: self._bind_library_call(node) for node in plan.launches if isinstance(node, Node)}
        kernels = iter(self._bind_kernels([launch for launch in plan.launches if isinstance(launch, KernelSource)]))
        self._launches = [library_calls[x] if isinstance(x, Node) else next(kernels) for x in plan.launches]
        self._replays: dict[int, TensorFunction] = {}

    def run(self, inputs: Sequence[Tensor], indices: Tensor | None, results: Sequence[Tensor], starts: range) -> None:
        """Runs one step on the full batch at each sample index in `starts`, and writes the outputs to `results`."""
        for index in self._staged_inputs.keys() - self._batched_indices:
            self._staged_inputs[index].view(-1).copy_(inputs[index].view(-1))
        step = 0
        while step < len(starts):
            # Powers of two need few graphs to cover any number of steps.
            step_count = 1 << (min(len(starts) - step, self._max_step_count).bit_length() - 1)
            samples = slice(starts[step], starts[step] + step_count * starts.step)
            for index in self._batched_indices:
                source = inputs[index].view(len(inputs[index]), -1)
                staged = self._staged_inputs[index][:step_count].view(-1, source.shape[1])
                if indices is None:
                    staged.copy_(source[samples])
                else:
                    torch.index_select(source, 0, indices[samples], out=staged)
            if step_count not in self._replays:
                self._replays[step_count] = self._namespace.capture_graph(
                    partial(_run_steps, self._launches, step_count)
                )
            self._replays[step_count](())
            for node, result in zip(self.plan.outputs, results, strict=True):
                values = self._buffers[node][:step_count].view(-1)
                result.view(-1).narrow(0, step * self.plan.step_strides[node], len(values)).copy_(values)
            step += step_count

    def _allocate_buffer(self, node: Node) -> Tensor:
        if isinstance(node, Constant):
            return self._namespace.upload(node.value, node.dtype)
        shape = (self._max_step_count, *get_shape(node)) if node in self.plan.step_strides else get_shape(node)
        return self._namespace.zeros(shape, node.dtype)

    def _allocate_missing_buffers(self, nodes: Iterable[Node]) -> dict[Node, Tensor]:
        self._buffers |= {node: self._allocate_buffer(node) for node in nodes if node not in self._buffers}
        return self._buffers

    def _bind_kernels(self, kernels: Sequence[KernelSource]) -> list[Launch]:
        buffers = self._allocate_missing_buffers(node for kernel in kernels for node in kernel.buffers)
        calls = [(kernel, [buffers[node] for node in kernel.buffers]) for kernel in kernels]

        def bind_kernel(kernel: KernelSource, launch: Callable[..., object]) -> Launch:
            return lambda step: launch(step, *[buffers[node] for node in kernel.buffers])

        return list(map(bind_kernel, kernels, compile_kernels(calls, self._namespace.device)))

    def _bind_library_call(self, node: Node) -> Launch:
        bases, step_strides = list(map(strip_reshapes, node.inputs)), self.plan.step_strides
        buffers = self._allocate_missing_buffers(bases)
        buffers[node] = self._namespace.zeros((1,), node.dtype)  # PyTorch allocates the result on each call
        primitive, input_shapes = _get_library_primitive(node), list(map(get_shape, node.inputs))
        operation = lower_primitive(self._namespace, primitive, input_shapes, get_shape(node), node.dtype)

        def call_library(step: int) -> None:
            operands = [buffers[base][step] if base in step_strides else buffers[base] for base in bases]
            result = operation(*[operand.view(shape) for operand, shape in zip(operands, input_shapes, strict=True)])
            # A view would change when its base is updated in place.
            is_view = isinstance(primitive, VIEW_PRIMITIVES)
            buffers[node] = result.clone(memory_format=torch.contiguous_format) if is_view else result.contiguous()

        return call_library


def _get_library_primitive(node: Node) -> p.Primitive:
    match node.primitive:
        case ScatterAdd(_, p.Slice(slice_specs)):
            return p.SliceGrad(slice_specs)
        case ScatterAdd(_, p.Gather(axis, per_row)):
            return p.Scatter(axis, per_row)
        case ScatterAdd(_, EmbeddingBag()):
            return EmbeddingBagGrad()
    return node.primitive


def _run_steps(launches: Sequence[Launch], step_count: int, inputs: Sequence[Tensor]) -> list[Tensor]:
    for step in range(step_count):
        for launch in launches:
            launch(step)
    return []
