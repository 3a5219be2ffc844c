"""The optimized graph of a function, which small functions of the same structure share.

Cross-validation and searches build the same graph for each fit, and planning is a fifth of a small fit's time.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence

from glassnet.backends.array.multi_tensor import flatten_updates
from glassnet.backends.array.namespace import ArrayNamespace
from glassnet.backends.array.numpy_namespace import NumpyNamespace
from glassnet.backends.array.program import ProgramCode
from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.compiler.passes.eliminate_common_subexpressions import eliminate_common_subexpressions
from glassnet.graph.node import Constant, Node, Variable
from glassnet.graph.traversal import sort_topologically

_MAX_CACHED_PLANS = 16
_MAX_CACHED_SHAPES = 8  # per plan
_MAX_CACHED_NODE_COUNT = 1000
_MAX_CACHED_ELEMENT_COUNT = 2**22  # over all nodes; an operation can hold an array as large as its result


class ArrayPlan:
    """`parameters` maps leaves of `function` to the nodes that replace them in the plan."""

    def __init__(self, function: GraphFunction, namespace: ArrayNamespace, parameters: Mapping[Node, Node]) -> None:
        optimized = eliminate_common_subexpressions(function, parameters)
        self.parameters = list(parameters.values())
        self.outputs, self.updates = optimized.outputs, flatten_updates(optimized.updates)
        self.nodes = sort_topologically([*self.outputs, *self.updates.values()])
        self._inputs, self._namespace = function.inputs, namespace
        self._code_cache: dict[tuple[StaticShape, ...], ProgramCode] = {}

    def get_code(self, input_shapes: tuple[StaticShape, ...]) -> ProgramCode:
        code = self._code_cache.get(input_shapes)
        if code is None:
            shapes_by_node = dict(zip(self._inputs, input_shapes, strict=True))
            code = ProgramCode(shapes_by_node, self.outputs, self.updates, self.nodes, self._namespace)
            if code.element_count <= _MAX_CACHED_ELEMENT_COUNT and len(self._code_cache) < _MAX_CACHED_SHAPES:
                self._code_cache[input_shapes] = code
        return code


def get_plan(function: GraphFunction, namespace: ArrayNamespace) -> tuple[ArrayPlan, dict[Node, Node]]:
    """Returns the plan, and the leaf of `function` for each of its parameters.

    In a cached plan, each variable and constant array is a parameter, so the cache retains no weights or data.
    """
    if not isinstance(namespace, NumpyNamespace) or len(function.nodes) > _MAX_CACHED_NODE_COUNT:
        return ArrayPlan(function, namespace, {}), {}
    nodes = list(dict.fromkeys([*function.nodes, *function.updates]))  # an updated variable need not be read
    leaves = [node for node in nodes if isinstance(node, Variable | Constant)]
    scalars = tuple([repr(leaf.value.item()) for leaf in leaves if isinstance(leaf, Constant) and not leaf.shape])
    leaves = [leaf for leaf in leaves if leaf.shape or isinstance(leaf, Variable)]
    entry = _get_cache_entry((namespace.float_dtype, scalars, _compute_signature(function, nodes)))
    if not entry:
        entry.append(ArrayPlan(function, namespace, {leaf: _copy_without_value(leaf) for leaf in leaves}))
    return entry[0], dict(zip(entry[0].parameters, leaves, strict=True))


@functools.lru_cache(_MAX_CACHED_PLANS)
def _get_cache_entry(key: Hashable) -> list[ArrayPlan]:
    """Empty until a caller appends the plan. Threads that race append equivalent plans, and all use the first."""
    return []


def _compute_signature(function: GraphFunction, nodes: Sequence[Node]) -> Hashable:
    """Equal for functions that differ only in names and in the values of their leaves."""
    get_index = {node: index for index, node in enumerate(nodes)}.__getitem__
    roles = function.inputs, function.outputs, function.updates.keys(), function.updates.values()
    operations = tuple([(node.primitive, *map(get_index, node.inputs)) for node in nodes])
    return operations, tuple(tuple(map(get_index, role)) for role in roles)


def _copy_without_value(leaf: Node) -> Node:
    copy = Node.__new__(type(leaf))
    Node.__init__(copy, leaf.primitive)
    return copy
