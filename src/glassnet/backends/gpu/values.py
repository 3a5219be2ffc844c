"""Evaluates nodes at the coordinates of a block, from registers, by recomputation, or from memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from glassnet.backends.gpu.builder import KernelBuilder
from glassnet.backends.gpu.indexing import (
    Block,
    Coordinate,
    broadcast_coordinates,
    invert_permutation,
    ravel_index,
    unravel_index,
)
from glassnet.backends.gpu.primitives import count_elements
from glassnet.compiler.lowered_primitives import ScatterAdd, get_shape, is_immediate
from glassnet.graph import primitives as p
from glassnet.graph.embedding import EmbeddingBag
from glassnet.graph.node import Constant, Node


class ValueEmitter:
    """`computed_nodes` are not in memory when the task runs. Those that are not pointwise must be bound first."""

    def __init__(self, builder: KernelBuilder, computed_nodes: Collection[Node]) -> None:
        self.builder, self._computed_nodes = builder, computed_nodes
        self._bound_values: dict[tuple[Node, str], str] = {}

    def bind(self, node: Node, block: Block, value: str) -> None:
        self._bound_values[node, ravel_index(block.coordinates, get_shape(node))] = value

    def create_scope(self, nodes: Sequence[Node], block: Block) -> ValueEmitter:
        """Evaluates `nodes`, which are in topological order, for the body of a loop."""
        scope = ValueEmitter(self.builder, self._computed_nodes)
        scope.bind_all(nodes, block)
        return scope

    def bind_all(self, nodes: Sequence[Node], block: Block) -> None:
        for node in nodes:
            self.bind(node, block, self.read(node, block))

    def read(self, node: Node, block: Block) -> str:
        """Masked elements are 0 if `node` is stored, or is a transpose or slice of a stored node."""
        offset = ravel_index(block.coordinates, get_shape(node))
        if value := self._bound_values.get((node, offset)):
            return value
        if isinstance(node.primitive, p.Reshape):
            return self._read_at(node.inputs[0], unravel_index(offset, get_shape(node.inputs[0])), block.mask)
        return self._compute(node, block) if node in self._computed_nodes else self.builder.load(node, block)

    def read_broadcast(self, node: Node, consumer: Node, block: Block) -> str:
        """The value of `node` for the elements of `consumer` in `block`."""
        if isinstance(node, Constant) and is_immediate(node):
            return self.builder.emit_constant(node)
        coordinates, mask = broadcast_coordinates(block.coordinates, get_shape(node)), block.mask
        if count_elements(node) < count_elements(consumer):  # a smaller mask loads each element once
            offset = self.builder.assign(f"{ravel_index(coordinates, get_shape(node))} + tl.arange(0, 1)")
            mask = self.builder.assign(f"({offset} >= 0) & ({offset} < {count_elements(node)})")
        return self._read_at(node, coordinates, mask)

    def _read_at(self, node: Node, coordinates: Sequence[Coordinate], mask: str) -> str:
        return self.read(node, Block(coordinates, mask))

    def _compute(self, node: Node, block: Block) -> str:
        match node.primitive:
            case p.Transpose(axes):
                return self._read_at(node.inputs[0], invert_permutation(block.coordinates, axes), block.mask)
            case p.Slice(slice_specs):
                ranges = _list_ranges(slice_specs, get_shape(node.inputs[0]))
                coordinates = [
                    index
                    if (indices.start, indices.step) == (0, 1)
                    else f"({indices.start} + {indices.step} * {index})"
                    for index, indices in zip(block.coordinates, ranges, strict=True)
                ]
                return self._read_at(node.inputs[0], coordinates, block.mask)
            case ScatterAdd(shape, p.Slice(slice_specs)):
                return self._compute_slice_gradient(node, block, _list_ranges(slice_specs, shape))
            case p.Concatenate(axis):
                return self._compute_concatenation(node, block, axis)
            case p.Gather(axis, per_row):
                return self._compute_gather(node, block, axis, per_row)
            case EmbeddingBag():
                return self._compute_bag(node, block)
        operands = [self.read_broadcast(source, node, block) for source in node.inputs]
        return self.builder.emit_elementwise(node, operands, block)

    def _compute_slice_gradient(self, node: Node, block: Block, ranges: Sequence[range]) -> str:
        coordinates, mask = list(block.coordinates), block.mask
        for axis, indices in enumerate(ranges):
            if indices != range(get_shape(node)[axis]):
                direction, step = (1, indices.step) if indices.step > 0 else (-1, -indices.step)
                distance = self.builder.assign(f"({coordinates[axis]} - {indices.start}) * {direction}")
                is_in_range = f"({distance} >= 0) & ({distance} < {len(indices) * step})"
                mask = self.builder.assign(f"{mask} & {is_in_range} & ({distance} % {step} == 0)")
                coordinates[axis] = f"({distance} // {step})"
        value = self._read_at(node.inputs[0], coordinates, mask)
        return self.builder.assign(f"tl.where({mask}, {value}, 0).to({value}.dtype)")

    def _compute_concatenation(self, node: Node, block: Block, axis: int) -> str:
        result, start, index = "", 0, block.coordinates[axis]
        for source in node.inputs:
            stop = start + get_shape(source)[axis]
            mask = self.builder.assign(f"{block.mask} & ({index} >= {start}) & ({index} < {stop})")
            coordinates = [*block.coordinates[:axis], f"({index} - {start})", *block.coordinates[axis + 1 :]]
            value = self._read_at(source, coordinates, mask)
            result, start = self.builder.assign(f"tl.where({mask}, {value}, {result})") if result else value, stop
        return result

    def _compute_gather(self, node: Node, block: Block, axis: int, per_row: bool) -> str:
        (table, indices), coordinates = node.inputs, block.coordinates
        first_axis = 0 if per_row else axis
        index = self._read_at(indices, coordinates[first_axis : first_axis + indices.ndim], block.mask)
        size = get_shape(table)[axis]
        index = self._clamp_index(f"tl.where({index} < 0, {index}.to(tl.int32) + {size}, {index})", size)
        return self._read_at(table, [*coordinates[:axis], index, *coordinates[first_axis + indices.ndim :]], block.mask)

    def _compute_bag(self, node: Node, block: Block) -> str:
        (table, indices, weights), terms = node.inputs, []
        bag, element = block.coordinates[: indices.ndim - 1], block.coordinates[indices.ndim - 1 :]
        for position in range(get_shape(indices)[-1]):
            entry = Block([*bag, str(position)], block.mask)
            row = self._clamp_index(self.read(indices, entry), get_shape(table)[0])
            value = self._read_at(table, [row, *element], block.mask)
            terms.append(f"{self.read_broadcast(weights, indices, entry)} * {value}")
        return self.builder.assign(" + ".join(terms))

    def _clamp_index(self, index: str, size: int) -> str:
        """An invalid index is reported separately, and must not read outside its buffer."""
        return self.builder.assign(f"tl.minimum(tl.maximum({index}, 0), {size - 1})")


def _list_ranges(slice_specs: Sequence[p.SliceSpec], shape: Sequence[int]) -> list[range]:
    return [range(size)[slice(*spec)] for spec, size in zip(slice_specs, shape, strict=True)]
