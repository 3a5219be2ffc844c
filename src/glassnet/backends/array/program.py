"""A function, specialized for one shape of its inputs, as a flat list of library calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import repeat
from operator import itemgetter, setitem
from typing import Any

from glassnet.backends.array.lowering import VIEW_PRIMITIVES, lower_primitive, lower_uniform
from glassnet.backends.array.multi_tensor import FlatVariable
from glassnet.backends.array.namespace import ArrayNamespace, Operation, Tensor
from glassnet.backends.array.row_updates import RowValues
from glassnet.backends.array.variable_buffers import VariableBuffers
from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.compiler.passes.insert_index_checks import CheckIndices
from glassnet.compiler.row_primitives import PutRows
from glassnet.graph import primitives as p
from glassnet.graph.node import Constant, Node, Variable
from glassnet.graph.shapes import require_static_shape
from glassnet.graph.traversal import propagate_shapes, sort_topologically
from glassnet.graph.window_primitives import Conv2DBackwardFilter, Conv2DBackwardInput, Convolution
from glassnet.utils.memory_limits import UNCHECKED_BYTES, require_memory

Instruction = tuple[object, Operation, Sequence[object]]
"""(result key, operation, operand keys). Most keys are nodes."""
RegisterGetter = Callable[[list[Tensor]], Sequence[Tensor]]
RegisterInstruction = tuple[int, Operation, RegisterGetter]
_MIN_IN_PLACE_SIZE = 4096  # elements
_CONTRACTIONS = p.Matmul, p.BatchMatmul, Convolution, Conv2DBackwardInput, Conv2DBackwardFilter
_RANDOM_BATCH_KEY = "random_batch"


class ArrayProgram:
    """Constants are folded once, and scalars derived from hyperparameters are recomputed only when those change."""

    def __init__(self, code: ProgramCode, buffers: VariableBuffers) -> None:
        self._code, self._buffers, namespace = code, buffers, buffers.namespace
        self.max_multiplication_count, self._upload_count = code.max_multiplication_count, -1
        self._precomputed: dict[object, Tensor] = dict(buffers.tensors.items())
        for constant in code.constants:
            self._precomputed[constant] = namespace.upload(buffers.get_leaf(constant).value, constant.dtype)
        for key, operation, operands in code.folded_instructions:
            self._precomputed[key] = operation(*map(self._precomputed.__getitem__, operands))
        for node in code.hoisted_instructions:
            self._precomputed[node] = namespace.zeros((), node.dtype)
        initial_values = list(map(self._precomputed.get, code.initial_keys))
        store_updates = partial(code.store_values, buffers.update_targets)
        getters = code.get_outputs, code.get_new_values
        execute = partial(_execute_instructions, initial_values, code.instructions, *getters, store_updates)
        self.run = namespace.capture_graph(execute)
        """Takes the inputs, updates the variables and returns the outputs."""

    def refresh_hoisted_values(self) -> None:
        """Must be called after variables are uploaded and before `run`."""
        if self._upload_count != self._buffers.upload_count:
            for key, operation, operands in self._code.hoisted_instructions.values():
                self._precomputed[key][...] = operation(*map(self._precomputed.__getitem__, operands))
            self._upload_count = self._buffers.upload_count


class ProgramCode:
    """The instructions of an `ArrayProgram`. They depend on the values of no leaves other than scalar constants."""

    def __init__(
        self,
        input_shapes: Mapping[Node, StaticShape],
        outputs: Sequence[Node],
        updates: Mapping[Node, Node],
        dependencies: Sequence[Node],
        namespace: ArrayNamespace,
    ) -> None:
        """`dependencies` are those of `outputs` and `updates`, in topological order."""
        self._namespace = namespace
        results = [*outputs, *updates.values()]
        shapes = propagate_shapes(dependencies, input_shapes)
        self._shapes = {node: require_static_shape(shape) for node, shape in shapes.items()}
        nodes = sort_topologically(results, _get_operands)
        self._materialized = _find_materialized_nodes(nodes, results, self._shapes)
        contractions = [node for node in nodes if isinstance(node.primitive, _CONTRACTIONS)]
        self.max_multiplication_count = max((_count_multiplications(x, self._shapes) for x in contractions), default=0)
        self.element_count = sum(map(math.prod, self._shapes.values()))
        if namespace.is_on_host and 4 * self.element_count > UNCHECKED_BYTES:
            shapes_text = ", ".join(map(str, input_shapes.values())) or "()"
            operation = f"Running the function on NumPy, with inputs of shape {shapes_text},"
            require_memory(
                _estimate_peak_bytes(nodes, results, self._shapes), operation, "Pass fewer samples per call."
            )
        self.constants = [node for node in nodes if isinstance(node, Constant)]
        self.folded_instructions: list[Instruction] = []
        self.hoisted_instructions: dict[Node, Instruction] = {}
        instructions = self._build_instructions(nodes, updates, self._batch_random_nodes(nodes))

        temporaries = {key for key, _, _ in instructions if isinstance(key, Node) and not _is_view(key)}
        view_bases = map(_get_view_base, filter(_is_view, nodes))
        instructions = self._reuse_operands(instructions, temporaries - {*results, *view_bases})
        result_keys: list[object] = []
        for index, node in enumerate(results):
            # An output must not alias anything, and a view of a variable would change while the updates are stored.
            is_variable = isinstance(_get_view_base(node), Variable | FlatVariable)
            needs_copy = node not in temporaries if index < len(outputs) else is_variable
            temporaries.discard(node)
            result_keys.append((node, index) if needs_copy else node)
            if needs_copy:
                instructions.append((result_keys[-1], self._namespace.copy, [node]))
        self.initial_keys, self.instructions, registers = _allocate_registers(
            list(input_shapes), instructions, result_keys
        )
        self.get_outputs = _build_getter([registers[key] for key in result_keys[: len(outputs)]])
        self.get_new_values = _build_getter([registers[key] for key in result_keys[len(outputs) :]])
        is_indexed = any(isinstance(node.primitive, CheckIndices | PutRows) for node in nodes)
        self.store_values = partial(_store_indexed_values, namespace) if is_indexed else _store_values

    def _build_instructions(
        self, nodes: Sequence[Node], updates: Mapping[Node, Node], overrides: Mapping[object, Instruction]
    ) -> list[Instruction]:
        """Returns the instructions of each call, and adds the others to the folded or the hoisted ones."""
        instructions = [instruction for key, instruction in overrides.items() if not isinstance(key, Node)]
        flat_members = [member for node in updates if isinstance(node, FlatVariable) for member in node.members]
        variables: set[Node] = {node for node in nodes if isinstance(node, Variable)}
        constants: set[Node] = set(self.constants)
        invariants = constants | variables.difference(updates, flat_members)
        for node in nodes:
            if not node.inputs:
                continue
            instruction = overrides.get(node) or (node, self._lower_node(node), _get_operands(node))
            _, _, operands = instruction
            can_raise = isinstance(node.primitive, CheckIndices)  # and must then raise on every call
            if can_raise or not invariants.issuperset(operands):
                instructions.append(instruction)
            elif constants.issuperset(operands):
                self.folded_instructions.append(instruction)
                constants.add(node)
                invariants.add(node)
            elif self._shapes[node]:
                instructions.append(instruction)
            else:
                self.hoisted_instructions[node] = instruction
                invariants.add(node)
        return instructions

    def _reuse_operands(self, instructions: Sequence[Instruction], reusable: set[Node]) -> list[Instruction]:
        """An elementwise operation writes its result to an operand at its last use, which is still in the cache."""
        last_uses = {operand: key for key, _, operands in instructions for operand in operands}

        def find_in_place_operation(node: object) -> Operation | None:
            if not isinstance(node, Node) or math.prod(self._shapes[node]) < _MIN_IN_PLACE_SIZE:
                return None
            for index, operand in enumerate(node.inputs if isinstance(node.primitive, p.Elementwise) else ()):
                is_compatible = (self._shapes[operand], operand.dtype) == (self._shapes[node], node.dtype)
                if is_compatible and operand in reusable and last_uses[operand] is node:
                    return self._namespace.get_in_place_operation(node.primitive.label, index)
            return None

        return [(key, find_in_place_operation(key) or operation, operands) for key, operation, operands in instructions]

    def _lower_node(self, node: Node) -> Operation:
        primitive, shape = node.primitive, self._shapes[node]
        input_shapes = [*map(self._shapes.__getitem__, node.inputs)]
        if isinstance(primitive, p.Broadcast) and node not in self._materialized:
            shape = require_static_shape(primitive.expand_shape(input_shapes[0]))
            primitive = p.Reshape(shape)
        elif primitive.label == "where" and _is_positive_zero(node.inputs[2]):
            return self._namespace.apply_mask
        return lower_primitive(self._namespace, primitive, input_shapes, shape, node.dtype)

    def _batch_random_nodes(self, nodes: Sequence[Node]) -> dict[object, Instruction]:
        """One hash computes a matrix for all small random nodes, and each node reads one row of it."""
        namespace = self._namespace
        sizes = {
            node: size
            for node in nodes
            if isinstance(node.primitive, p.Uniform) and isinstance(node.inputs[0], Variable)
            if 0 < (size := math.prod(self._shapes[node])) <= namespace.max_batched_random_size
        }
        if len(sizes) < 2:
            return {}
        generate_uniform = lower_uniform(namespace, max(sizes.values()))

        def generate_matrix(*keys: Tensor) -> Tensor:
            return generate_uniform(namespace.concatenate_flat(*keys)[:, None])

        def build_row_instruction(row: int, node: Node) -> Instruction:
            size, shape = sizes[node], self._shapes[node]
            return node, lambda matrix: matrix[row, :size].reshape(shape), [_RANDOM_BATCH_KEY]

        instructions: list[Instruction] = [(_RANDOM_BATCH_KEY, generate_matrix, [node.inputs[0] for node in sizes])]
        instructions += [build_row_instruction(row, node) for row, node in enumerate(sizes)]
        return {instruction[0]: instruction for instruction in instructions}


def _execute_instructions(
    initial_values: Sequence[Tensor],
    code: Sequence[RegisterInstruction],
    get_outputs: RegisterGetter,
    get_new_values: RegisterGetter,
    store_updates: Callable[[Sequence[Tensor]], None],
    inputs: Sequence[Tensor],
) -> Sequence[Tensor]:
    values = [*inputs, *initial_values]
    for register, operation, get_operands in code:
        values[register] = operation(*get_operands(values))
    store_updates(get_new_values(values))
    return get_outputs(values)


def _store_values(targets: Sequence[Tensor], values: Sequence[Tensor], indices: Iterable[Any] = ()) -> None:
    # No bytecode runs between the stores, so KeyboardInterrupt cannot leave the variables partially updated.
    list(map(setitem, targets, indices or repeat(...), values))


def _store_indexed_values(namespace: ArrayNamespace, targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    indices = [value.rows if isinstance(value, RowValues) else ... for value in values]
    new_values = [value.new_values if isinstance(value, RowValues) else value for value in values]
    _store_values(targets, list(map(namespace.guard_update, targets, indices, new_values)), indices)


def _count_multiplications(node: Node, shapes: Mapping[Node, StaticShape]) -> int:
    """Exact for a matmul, and an estimate for a convolution."""
    if isinstance(node.primitive, p.BatchMatmul):  # BLAS is called once for each matrix of the stack
        return math.prod(shapes[node][-2:]) * shapes[node.inputs[0]][-1]
    return math.isqrt(math.prod(math.prod(shapes[tensor]) for tensor in (node, *node.inputs)))


def _estimate_peak_bytes(nodes: Sequence[Node], results: Sequence[Node], shapes: Mapping[Node, StaticShape]) -> int:
    """The maximum total size of the live intermediate values, not counting views."""
    byte_counts = {
        node: math.prod(shapes[node]) * (1 if node.dtype in ("bool", "uint8") else 4)
        for node in nodes
        if node.inputs and (node in results or not _is_view(node)) and not isinstance(node.primitive, PutRows)
    }
    last_uses = {operand: node for node in nodes for operand in node.inputs} | dict.fromkeys(results)
    peak_bytes = live_bytes = 0
    for node, byte_count in byte_counts.items():
        peak_bytes = max(peak_bytes, live_bytes + byte_count)
        freed_bytes = sum(byte_counts.get(operand, 0) for operand in set(node.inputs) if last_uses[operand] is node)
        live_bytes += byte_count - freed_bytes
    return peak_bytes


def _get_operands(node: Node) -> Sequence[Node]:
    """The inputs whose values are read, and not only their shapes."""
    if not node.inputs[node.primitive.shape_inputs]:
        return node.inputs
    operands = list(node.inputs)
    del operands[node.primitive.shape_inputs]
    return operands


def _find_materialized_nodes(
    nodes: Sequence[Node], results: Sequence[Node], shapes: Mapping[Node, StaticShape]
) -> set[Node]:
    """Includes each broadcast that needs its full shape. Elementwise operations apply the others implicitly."""
    broadcasts = {node for node in nodes if isinstance(node.primitive, p.Broadcast)}
    materialized = set(results)
    for node in nodes:
        if broadcasts.isdisjoint(node.inputs):
            continue
        if not isinstance(node.primitive, p.Elementwise) or not any(
            shapes[operand] == shapes[node] and operand not in broadcasts for operand in node.inputs
        ):
            materialized.update(node.inputs)
    return materialized


def _is_view(node: Node) -> bool:
    return isinstance(node.primitive, VIEW_PRIMITIVES)


def _get_view_base(node: Node) -> Node:
    while _is_view(node):
        node = node.inputs[0]
    return node


def _is_positive_zero(node: Node) -> bool:
    return isinstance(node, Constant) and not node.shape and repr(node.value.item()) == "0.0"


def _allocate_registers(
    inputs: Sequence[Node],
    instructions: Sequence[Instruction],
    result_keys: Sequence[object],
) -> tuple[list[object], list[RegisterInstruction], dict[object, int]]:
    """Returns the key of the initial value of each register after the inputs, the code, and the register of each key.

    A register is reused after the last use of its value, so memory grows with the graph's width and not its depth.
    """
    last_uses = {operand: key for key, _, operands in instructions for operand in operands} | dict.fromkeys(result_keys)
    computed_keys = {*inputs, *(key for key, _, _ in instructions)}
    initial_keys = [key for key in last_uses if key not in computed_keys]
    registers: dict[object, int] = {key: index for index, key in enumerate([*inputs, *initial_keys])}
    free_registers: list[int] = []
    code = []
    for key, operation, operands in instructions:
        for operand in dict.fromkeys(operands):
            if last_uses[operand] is key:
                free_registers.append(registers[operand])
        if not free_registers:
            free_registers.append(len(inputs) + len(initial_keys))
            initial_keys.append(None)
        registers[key] = free_registers.pop()
        code.append((registers[key], operation, _build_getter([*map(registers.__getitem__, operands)])))
    return initial_keys, code, registers


def _build_getter(registers: Sequence[int]) -> RegisterGetter:
    """`itemgetter` returns a sequence only for several indices or for a slice."""
    if len(registers) > 1:
        return itemgetter(*registers)
    return itemgetter(slice(registers[0], registers[0] + 1) if registers else slice(0))
