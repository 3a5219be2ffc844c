"""The IR function, which passes transform and backends execute."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.compiler.row_primitives import PutRows, expand_put_rows
from glassnet.graph.node import Node, Placeholder, Variable
from glassnet.graph.primitives import DType, Primitive, TrainingModeSelect, WithAssign
from glassnet.graph.shapes import Shape, require_static_shape
from glassnet.graph.training_mode import collect_updates, resolve_training_mode
from glassnet.graph.traversal import (
    RewriteRule,
    propagate_shapes,
    replace_inputs,
    rewrite_sorted_nodes,
    sort_topologically,
)
from glassnet.utils.locks import cached_property


@dataclass(frozen=True)
class GraphFunction:
    """Outputs and variable updates, all computed from the inputs and from the variables' values before the call."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    updates: Mapping[Variable, Node]

    @cached_property
    def is_batched_input(self) -> list[bool]:
        return list(map(has_batch_axis, self.inputs))

    @property
    def results(self) -> list[Node]:
        """The outputs, followed by the variables' new values."""
        return [*self.outputs, *self.updates.values()]

    @cached_property
    def nodes(self) -> list[Node]:
        """The inputs, the results and their dependencies, in topological order."""
        return sort_topologically([*self.inputs, *self.results])

    def contains_primitive(self, *classes: type[Primitive]) -> bool:
        """Lets a pass return early, which is much faster than a rewrite that changes nothing."""
        return any(issubclass(primitive_class, classes) for primitive_class in self._primitive_classes)

    @cached_property
    def _primitive_classes(self) -> set[type[Primitive]]:
        return {type(node.primitive) for node in self.nodes}

    def rewrite_nodes(self, rule: RewriteRule, replacements: Mapping[Node, Node] | None = None) -> GraphFunction:
        """Applies `rewrite_graph` to all nodes."""
        return self.replace_nodes(rewrite_sorted_nodes(self.nodes, rule, replacements))

    def replace_nodes(self, replacements: Mapping[Node, Node]) -> GraphFunction:
        if all(replacements[node] is node for node in (*self.inputs, *self.results)):
            return self  # whose `nodes` are already sorted
        return GraphFunction(
            tuple(replacements[node] for node in self.inputs),
            tuple(replacements[node] for node in self.outputs),
            {variable: replacements[value] for variable, value in self.updates.items()},
        )

    def resolve_mode(self, training: bool) -> GraphFunction:
        """Selects the training or inference branches, and moves the assignments attached to nodes into `updates`."""
        function = self
        if function.contains_primitive(TrainingModeSelect):
            function = self.replace_nodes(resolve_training_mode([*self.inputs, *self.results], training=training))
        for node in function.nodes:
            if isinstance(node, Placeholder) and node not in function.inputs:
                raise ValueError(
                    f"The result depends on {node}, which is not among the inputs. Add it to inputs or feed."
                )
        if not function.contains_primitive(WithAssign, PutRows):
            return function
        function = replace(function, updates=collect_updates(function.results) | dict(function.updates))
        rewritten = rewrite_sorted_nodes(function.nodes, _expand_assignment)
        row_updates = {
            variable: replace_inputs(value, [rewritten[operand] for operand in value.inputs])
            for variable, value in function.updates.items()
            if isinstance(value.primitive, PutRows) and value.inputs[0] is variable
        }
        function = function.replace_nodes(rewritten)
        return replace(function, updates=dict(function.updates) | row_updates)

    def infer_shapes(self, input_shapes: Sequence[Shape]) -> dict[Node, Shape]:
        """The shape of each node, given `input_shapes`. Raises `ShapeError` on a mismatch."""
        return propagate_shapes(self.nodes, dict(zip(self.inputs, input_shapes, strict=True)))

    def replace_batch_size(self, input_shapes: Iterable[StaticShape], batch_size: int) -> tuple[StaticShape, ...]:
        pairs = zip(input_shapes, self.is_batched_input, strict=True)
        return tuple([(batch_size, *shape[1:]) if is_batched else shape for shape, is_batched in pairs])

    def get_result_specs(self, sample_count: int, batch_size: int) -> list[tuple[StaticShape, DType]]:
        """The (shape, dtype) of each output over all batches: concatenated if it has a batch axis, and else stacked."""
        specs, batch_count = [], -(-sample_count // batch_size)
        for node in self.outputs:
            shape = (sample_count, *node.shape[1:]) if has_batch_axis(node) else (batch_count, *node.shape)
            specs.append((require_static_shape(shape), node.dtype))
        return specs


def _expand_assignment(node: Node, inputs: list[Node]) -> Node:
    """The value of a node, without the assignment that it stands for."""
    if isinstance(node.primitive, PutRows):
        return expand_put_rows(*inputs)
    return inputs[0] if isinstance(node.primitive, WithAssign) else replace_inputs(node, inputs)


def has_batch_axis(node: Node) -> bool:
    """Whether the size of the node's first axis is `None`, which marks the batch axis."""
    return bool(node.shape) and node.shape[0] is None
