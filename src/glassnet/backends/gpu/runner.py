"""Selects fused kernels for the full batches of a training loop, and the array backend for every other call."""

from __future__ import annotations

from collections.abc import Sequence

from glassnet.backends.array.namespace import Tensor
from glassnet.backends.array.runner import MAX_CACHED_PROGRAMS, ArrayRunner
from glassnet.backends.array.torch_namespace import TorchNamespace
from glassnet.backends.gpu.executable import GpuExecutable
from glassnet.backends.gpu.jit import supports_triton
from glassnet.backends.gpu.plan import build_plan
from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.compiler.passes.insert_index_checks import CheckIndices


class GpuRunner(ArrayRunner):
    """Compiling takes seconds, which predictions and an epoch's partial last batch would not amortize.

    The selection never depends on earlier calls, so a resumed run rounds exactly as an uninterrupted one does.
    """

    namespace: TorchNamespace

    def __init__(self, function: GraphFunction, namespace: TorchNamespace) -> None:
        super().__init__(function, namespace)
        self.executables: dict[tuple[StaticShape, ...], GpuExecutable | None] = {}
        self._checks_indices = any(isinstance(node.primitive, CheckIndices) for node in self._plan.nodes)

    def _run_steps(
        self, inputs: Sequence[Tensor], sample_indices: Tensor | None, results: Sequence[Tensor], starts: range
    ) -> None:
        full_starts = starts[: starts.stop // starts.step]
        if full_starts and self.function.updates and (executable := self._get_executable(inputs, starts.step)):
            # Generated kernels update variables unconditionally, so an index error is undone from a copy.
            targets = self._buffers.update_targets if self._checks_indices else []
            saved_values = list(map(self.namespace.copy, targets))
            executable.run(inputs, sample_indices, results, full_starts)
            for target, saved_value in zip(targets, saved_values, strict=True):
                target.copy_(self.namespace.guard_update(saved_value, ..., target))
            starts = range(len(full_starts) * starts.step, starts.stop, starts.step)
        super()._run_steps(inputs, sample_indices, results, starts)

    def _get_executable(self, inputs: Sequence[Tensor], batch_size: int) -> GpuExecutable | None:
        if not supports_triton(self.namespace.device):
            return None
        shapes = tuple(
            (batch_size, *tensor.shape[1:]) if is_batched else tuple(tensor.shape)
            for tensor, is_batched in zip(inputs, self.function.is_batched_input, strict=True)
        )
        if shapes not in self.executables:
            if len(self.executables) >= MAX_CACHED_PROGRAMS:
                self.executables.clear()
            plan = build_plan(self.function, shapes, batch_size, self.namespace.precision)
            self.executables[shapes] = GpuExecutable(plan, self.namespace, self._buffers.tensors) if plan else None
        return self.executables[shapes]
