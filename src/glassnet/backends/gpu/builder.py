"""Builds the source of a Triton kernel: statements, loads, stores and elementwise operations."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from glassnet.backends.gpu.indexing import Block, Coordinate, ravel_index
from glassnet.backends.gpu.primitives import strip_reshapes
from glassnet.compiler.lowered_primitives import RandomUniform, get_shape
from glassnet.graph import primitives as p
from glassnet.graph.node import Constant, Node
from glassnet.graph.random import RANDOM_BITS, hash_to_random_bits

_DTYPES = {"float32": "tl.float32", "int32": "tl.int32", "uint8": "tl.uint8", "bool": "tl.int1"}
# Other functions are called by their name in libdevice. Triton's built-in `/`, `sqrt` and `exp` are approximations.
_TEMPLATES = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "tl.div_rn({0}, {1})",
    "negative": "{0} * -1",
    "abs": "tl.abs({0})",
    "maximum": "tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "sqrt": "tl.sqrt_rn({0})",
    "power": "libdevice.pow({0}, {1})",
    "logistic": "1 / (1 + libdevice.exp(-{0}))",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_not": "{0} == 0",
    "where": "tl.where({0}, {1}, {2})",
}


class KernelBuilder:
    """`step_strides` gives the elements per step of each buffer that holds several steps' inputs or outputs."""

    def __init__(self, step_strides: Mapping[Node, int], precision: str) -> None:
        self.lines: list[str] = []
        self.parameters: dict[Node, str] = {}
        self.precision = precision
        self._step_strides = step_strides
        self._names: ChainMap[str, str] = ChainMap()  # of the expressions in each open block

    def emit_statement(self, statement: str) -> None:
        self.lines.append("    " * len(self._names.maps) + statement)

    def assign(self, expression: str) -> str:
        """Returns the name of a constant with that value. An equal expression, even a load, is evaluated once."""
        if expression not in self._names:
            self._names[expression] = self.declare_variable(expression)
        return self._names[expression]

    def declare_variable(self, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.emit_statement(f"{name} = {expression}")
        return name

    @contextmanager
    def indent_block(self, header: str) -> Iterator[None]:
        self.emit_statement(f"{header}:")
        self._names = self._names.new_child()
        yield
        self._names = self._names.parents

    def emit_range(self, start: Coordinate, size: int, index: str = ":") -> str:
        """`size` consecutive integers. `index`, such as ":, None", selects their axis in the block."""
        return self.assign(f"{start} + tl.arange(0, {size})[{index}]")

    def get_pointer(self, node: Node) -> str:
        node = strip_reshapes(node)
        name = self.parameters.setdefault(node, f"buffer{len(self.parameters)}")
        return f"{name} + step * {self._step_strides[node]}" if node in self._step_strides else name

    def load(self, node: Node, block: Block, fill_value: str = "0") -> str:
        return self.assign(f"tl.load({self._format_pointers(node, block)}, {block.mask}, {fill_value})")

    def store(self, node: Node, block: Block, value: str) -> None:
        self.emit_statement(f"tl.store({self._format_pointers(node, block)}, {value}, {block.mask})")

    def _format_pointers(self, node: Node, block: Block) -> str:
        # The mask has the full shape of the block, which the offset may lack.
        offset = ravel_index(block.coordinates, get_shape(node))
        return f"{self.get_pointer(node)} + tl.broadcast({offset} + tl.arange(0, 1), {block.mask})[0]"

    def emit_constant(self, node: Constant) -> str:
        literal = f"float('{node.value.item()}')" if node.dtype == "float32" else int(node.value.item())
        return self.assign(f"tl.full([1], {literal}, {_DTYPES[node.dtype]})")

    def emit_elementwise(self, node: Node, operands: Sequence[str], block: Block) -> str:
        """Applies the elementwise primitive of `node`."""
        match node.primitive:
            case p.Elementwise(function):
                if function in ("divide", "power"):  # these do not broadcast their operands
                    operands = [self.assign(f"tl.broadcast({', '.join(operands)})[{index}]") for index in range(2)]
                return self.assign(_TEMPLATES.get(function, f"libdevice.{function}({{0}})").format(*operands))
            case p.Cast("bool"):
                return self.assign(f"{operands[0]} != 0")
            case p.Cast(dtype):
                return self.assign(f"{operands[0]}.to({_DTYPES[dtype]})")
            case RandomUniform():
                counter = self.assign(ravel_index(block.coordinates, get_shape(node)) + " + tl.arange(0, 1)")
                bits = hash_to_random_bits(_Int32(self, operands[0]), _Int32(self, counter), _Int32.shift_right)
                return self.assign(f"{bits}.to(tl.float32) * {2.0**-RANDOM_BITS}")
        return operands[0]  # a broadcast, which Triton does implicitly


@dataclass(frozen=True)
class _Int32:
    """A Triton variable with the operators that `hash_to_random_bits` uses."""

    builder: KernelBuilder
    name: str

    def __str__(self) -> str:
        return self.name

    def __add__(self, other: _Int32) -> _Int32:
        return self._assign(f"{self} + {other}")

    def __xor__(self, other: _Int32) -> _Int32:
        return self._assign(f"{self} ^ {other}")

    def __mul__(self, factor: int) -> _Int32:
        return self._assign(f"{self} * {factor}")

    def shift_right(self, bit_count: int) -> _Int32:
        return self._assign(f"({self} >> {bit_count}) & {2 ** (32 - bit_count) - 1}")

    def _assign(self, expression: str) -> _Int32:
        return _Int32(self.builder, self.builder.assign(expression))
