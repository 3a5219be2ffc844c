"""Run-time scalars and vectors. Applying a Python operator to one emits an instruction."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from glassnet.backends.cpu.ir.assembly import InstructionWriter

SCALAR_TYPES = {"bool": "i1", "uint8": "i8", "int32": "i32", "int64": "i64", "float32": "float", "float64": "double"}
ValueLike: TypeAlias = "Value | float"


@functools.cache
def get_ir_type(dtype: str, lanes: int = 1) -> str:
    return SCALAR_TYPES[dtype] if lanes == 1 else f"<{lanes} x {SCALAR_TYPES[dtype]}>"


def build_constant(writer: InstructionWriter, value: float | Sequence[float], dtype: str, lanes: int = 1) -> Value:
    """A scalar `value` is repeated in `lanes` lanes; a sequence provides one element per lane."""
    if not isinstance(value, Sequence):
        scalar = _format_scalar(value, dtype)
        return Value(writer, scalar if lanes == 1 else f"splat ({SCALAR_TYPES[dtype]} {scalar})", dtype, lanes)
    if len(value) == 1:
        return build_constant(writer, value[0], dtype)
    elements = [f"{SCALAR_TYPES[dtype]} {_format_scalar(element, dtype)}" for element in value]
    return Value(writer, f"<{', '.join(elements)}>", dtype, len(value))


def _format_scalar(value: float, dtype: str) -> str:
    if "float" not in dtype:
        return str(int(value))
    rounded = ctypes.c_float(value).value if dtype == "float32" else value
    return f"0x{struct.pack('>d', rounded).hex()}"  # LLVM's syntax for a float32 too


def _define_arithmetic(float_opcode: str, int_opcode: str, swap: bool = False) -> Callable[[Value, ValueLike], Value]:
    def emit_instruction(self: Value, other: ValueLike) -> Value:
        a, b = promote_values(other, self) if swap else promote_values(self, other)
        opcode = float_opcode if a.is_float else int_opcode
        may_trap = opcode == "udiv" and b.operand.startswith("%")  # the divisor is not a constant
        result = a.writer.emit_pure(f"{opcode} {a.ir_type} {a.operand}, {b.operand}", may_trap=may_trap)
        return Value(a.writer, result, a.dtype, a.lanes)

    return emit_instruction


def _define_comparison(float_predicate: str, int_predicate: str) -> Callable[[Value, ValueLike], Value]:
    def emit_instruction(self: Value, other: ValueLike) -> Value:
        a, b = promote_values(self, other)
        comparison = f"fcmp {float_predicate}" if a.is_float else f"icmp {int_predicate}"
        return a.emit_pure(f"{comparison} {a.ir_type} {a.operand}, {b.operand}", "bool")

    return emit_instruction


class Value:
    """A scalar, or a vector of `lanes` elements. A scalar operand of a vector operation is broadcast."""

    __slots__ = "dtype", "ir_type", "is_float", "lanes", "operand", "writer"

    def __init__(self, writer: InstructionWriter, operand: str, dtype: str, lanes: int = 1) -> None:
        self.writer, self.operand, self.dtype, self.lanes = writer, operand, dtype, lanes
        self.ir_type, self.is_float = get_ir_type(dtype, lanes), "float" in dtype

    @property
    def typed_operand(self) -> str:
        return f"{self.ir_type} {self.operand}"

    def emit_pure(self, instruction: str, dtype: str | None = None, lanes: int | None = None) -> Value:
        """The result of an instruction that accesses no memory. `dtype` and `lanes` default to those of this value."""
        return Value(self.writer, self.writer.emit_pure(instruction), dtype or self.dtype, lanes or self.lanes)

    __add__, __radd__ = _define_arithmetic("fadd", "add"), _define_arithmetic("fadd", "add", swap=True)
    __sub__, __rsub__ = _define_arithmetic("fsub", "sub"), _define_arithmetic("fsub", "sub", swap=True)
    __mul__, __rmul__ = _define_arithmetic("fmul", "mul"), _define_arithmetic("fmul", "mul", swap=True)
    # Integer division and right shifts are unsigned.
    __truediv__, __rtruediv__ = _define_arithmetic("fdiv", "udiv"), _define_arithmetic("fdiv", "udiv", swap=True)
    __and__, __or__ = _define_arithmetic("", "and"), _define_arithmetic("", "or")
    __lshift__, __rlshift__ = _define_arithmetic("", "shl"), _define_arithmetic("", "shl", swap=True)
    __rshift__, __xor__ = _define_arithmetic("", "lshr"), _define_arithmetic("", "xor")
    __lt__, __le__ = _define_comparison("olt", "slt"), _define_comparison("ole", "sle")
    __gt__, __ge__ = _define_comparison("ogt", "sgt"), _define_comparison("oge", "sge")
    equal, not_equal = _define_comparison("oeq", "eq"), _define_comparison("une", "ne")

    def __neg__(self) -> Value:
        return self.emit_pure(f"fneg {self.typed_operand}") if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype == "bool" else -1)

    def __abs__(self) -> Value:
        return self.call_intrinsic("fabs") if self.is_float else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("This value is known only at run time. Use select or FunctionBuilder.branch_if.")

    def call_intrinsic(self, name: str, *operands: Value) -> Value:
        """Calls `llvm.<name>` with this value and `operands`. The result has this value's type."""
        vector_suffix = f"v{self.lanes}" if self.lanes > 1 else ""
        mangled_name = f"llvm.{name}.{vector_suffix}{self.dtype[0]}{self.dtype[-2:]}"
        types, arguments = zip(*((value.ir_type, value.operand) for value in (self, *operands)), strict=True)
        return self.emit_pure(self.writer.format_call(mangled_name, self.ir_type, types, arguments))

    def astype(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self.not_equal(0)
        if dtype == "uint8" and self.is_float:
            return self.astype("int32").astype(dtype)
        is_widening = np.dtype(dtype).itemsize >= np.dtype(self.dtype).itemsize
        is_unsigned = self.dtype in ("bool", "uint8")
        if self.is_float:
            opcode = ("fpext" if is_widening else "fptrunc") if "float" in dtype else "fptosi"
        elif "float" in dtype:
            opcode = "uitofp" if is_unsigned else "sitofp"
        else:
            opcode = ("zext" if is_unsigned else "sext") if is_widening else "trunc"
        return self.emit_pure(f"{opcode} {self.typed_operand} to {get_ir_type(dtype, self.lanes)}", dtype)

    def bitcast(self, dtype: str) -> Value:
        return self.emit_pure(f"bitcast {self.typed_operand} to {get_ir_type(dtype, self.lanes)}", dtype)

    def to_bitmask(self) -> Value:
        """A boolean vector as the low bits of one int32."""
        bits = self.writer.emit_pure(f"bitcast {self.typed_operand} to i{self.lanes}")
        return self.emit_pure(f"{'zext' if self.lanes < 32 else 'bitcast'} i{self.lanes} {bits} to i32", "int32", 1)

    def broadcast(self, lanes: int) -> Value:
        """Repeats a scalar, or the last element of a shorter vector, up to `lanes` elements."""
        if lanes == self.lanes:
            return self
        if self.lanes > 1:
            return self.shuffle([min(lane, self.lanes - 1) for lane in range(lanes)])
        ir_type = get_ir_type(self.dtype, lanes)
        vector = self.writer.emit_pure(f"insertelement {ir_type} poison, {self.typed_operand}, i32 0")
        mask = f"{get_ir_type('int32', lanes)} zeroinitializer"
        return self.emit_pure(f"shufflevector {ir_type} {vector}, {ir_type} poison, {mask}", lanes=lanes)

    def shuffle(self, lane_indices: Sequence[int], other: Value | None = None) -> Value:
        """The elements at `lane_indices` of this vector concatenated with `other`."""
        mask = build_constant(self.writer, lane_indices, "int32").typed_operand
        if len(lane_indices) == 1:
            return self.emit_pure(f"extractelement {self.typed_operand}, {mask}", lanes=1)
        vectors = f"{self.typed_operand}, {(self if other is None else other).typed_operand}"
        return self.emit_pure(f"shufflevector {vectors}, {mask}", lanes=len(lane_indices))


def promote_values(*operands: ValueLike) -> list[Value]:
    """The operands as values with a common dtype and lane count. At least one must be a `Value`."""
    widest = None
    for operand in operands:
        if isinstance(operand, Value) and (widest is None or operand.lanes > widest.lanes):
            widest = operand
    assert widest is not None
    return [
        operand.broadcast(widest.lanes)
        if isinstance(operand, Value)
        else build_constant(widest.writer, operand, widest.dtype, widest.lanes)
        for operand in operands
    ]


def select(condition: Value, if_true: ValueLike, if_false: ValueLike) -> Value:
    """Selects per lane. If both alternatives are Python scalars, the result is float32."""
    if not isinstance(if_true, Value) and not isinstance(if_false, Value):
        if_true = build_constant(condition.writer, if_true, "float32", condition.lanes)
    a, b = promote_values(if_true, if_false)
    a, b = (value.broadcast(max(a.lanes, condition.lanes)) for value in (a, b))
    return a.emit_pure(f"select {condition.broadcast(a.lanes).typed_operand}, {a.typed_operand}, {b.typed_operand}")


def multiply_add(a: ValueLike, b: ValueLike, c: ValueLike) -> Value:
    """a·b + c, fused if the target supports it."""
    a, b, c = promote_values(a, b, c)
    return a.call_intrinsic("fmuladd", b, c)


def reduce_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Reduces a vector to a scalar, in a fixed order."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def transpose_vectors(rows: Sequence[Value]) -> Sequence[Value]:
    """Transposes n vectors of n lanes: first as a matrix of 4×4 blocks, and then within each block.

    Only the first step moves elements between 128-bit lanes, which is slow on x86.
    """
    rows, size, block_size = list(rows), len(rows), min(len(rows), 4)
    for distance in (distance for distance in (8, 4) if distance < size):
        low_mask = [lane - distance + size if lane & distance else lane for lane in range(size)]
        high_mask = [lane + distance for lane in low_mask]
        for row in (row for row in range(size) if not row & distance):
            a, b = rows[row], rows[row + distance]
            rows[row], rows[row + distance] = a.shuffle(low_mask, b), a.shuffle(high_mask, b)
    half = block_size // 2
    low_mask = [lane - lane % block_size + lane % block_size // 2 + size * (lane % 2) for lane in range(size)]
    masks = low_mask, [lane + half for lane in low_mask]
    first_rows = [row for row in range(size) if row % block_size < half]
    for _ in range(block_size.bit_length() - 1):
        rows = [rows[row].shuffle(mask, rows[row + half]) for row in first_rows for mask in masks]
    return rows
