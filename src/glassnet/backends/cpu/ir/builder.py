"""The body of a generated function: loops, branches, local variables and memory accesses."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence

from glassnet.backends.cpu.ir import index_expr, values
from glassnet.backends.cpu.ir.assembly import InstructionWriter, IrFunction
from glassnet.backends.cpu.ir.index_expr import AffineExpr, Condition, IndexExpr, Indices, is_less, to_index
from glassnet.backends.cpu.ir.values import SCALAR_TYPES, Value, ValueLike


class FunctionBuilder:
    """Builds a function whose arguments are pointers, which are `noalias` unless `may_alias`, and then int64 values.

    Loops and branches are generators: the body of `for i in builder.loop_range(0, n)` runs once, and emits a loop.
    """

    def __init__(self, pointer_count: int, int_count: int, *, may_alias: bool = False) -> None:
        self.writer = InstructionWriter()
        self.pointer_arguments = [f"%pointer{index}" for index in range(pointer_count)]
        integers = [Value(self.writer, f"%integer{index}", "int64") for index in range(int_count)]
        self.invariant_pointers: set[str] = set()  # to read-only scalars, whose loads can be hoisted
        self.int_arguments = list(map(to_index, integers))
        self._parameters = [f"{'ptr' if may_alias else 'ptr noalias'} {pointer}" for pointer in self.pointer_arguments]
        self._parameters += [integer.typed_operand for integer in integers]
        self._base_addresses: dict[tuple[object, ...], str] = {}

    def finish_function(self) -> IrFunction:
        return self.writer.finish_function(", ".join(self._parameters))

    def build_constant(self, value: float, dtype: str = "float32", lanes: int = 1) -> Value:
        return values.build_constant(self.writer, value, dtype, lanes)

    def build_lane_indices(self, lanes: int) -> Value:
        return values.build_constant(self.writer, range(lanes), "int32")

    def to_value(self, index: IndexExpr, dtype: str = "int64") -> Value:
        return (self.build_constant(index, "int64") if isinstance(index, int) else index.to_value()).astype(dtype)

    def call_function(self, name: str, pointers: Sequence[str], integers: Sequence[IndexExpr | Value] = ()) -> None:
        """Calls a void intrinsic, or a function of another module. An `IndexExpr` is passed as an int64."""
        arguments = [integer if isinstance(integer, Value) else self.to_value(integer) for integer in integers]
        types = ["ptr"] * len(pointers) + [argument.ir_type for argument in arguments]
        operands = [*pointers, *(argument.operand for argument in arguments)]
        self.writer.emit_statement(self.writer.format_call(name, "void", types, operands))

    def declare_local(self, initial: ValueLike, dtype: str = "float32", lanes: int = 1) -> LocalVariable:
        """`dtype` and `lanes` apply if `initial` is a Python scalar."""
        value = initial if isinstance(initial, Value) else self.build_constant(initial, dtype, lanes)
        return LocalVariable(self.writer.allocate_stack_slot(value.ir_type), value)

    def loop_range(self, start: IndexExpr, stop: IndexExpr, step: int = 1, *, unroll: int = 1) -> Iterator[IndexExpr]:
        """Like `range`, for a positive `step`. A loop with a static trip count up to `unroll` is unrolled."""
        length = stop - start
        if isinstance(length, int) and length <= unroll * step:
            yield from (start + offset for offset in range(0, length, step))
            return
        writer = self.writer
        trip_count = self.to_value(index_expr.ceil_divide(length, step) if step > 1 else length)
        for _ in self.branch_if(is_less(start, stop)):
            preheader, body, latch, exit_label = writer.current_label, *(writer.create_name() for _ in range(3))
            next_counter, max_length = f"%{writer.create_name()}", index_expr.get_bounds(length)[1]
            max_counter = (max_length - 1) // step if max_length < math.inf else math.inf
            with writer.enter_loop(body):
                counter = writer.emit_result(f"phi i64 [0, %{preheader}], [{next_counter}, %{latch}]")
                yield start + to_index(Value(writer, counter, "int64"), 0, max_counter) * step
                self._continue_in_block(latch)
                writer.emit_statement(f"{next_counter} = add nuw nsw i64 {counter}, 1")
                condition = writer.emit_result(f"icmp ne i64 {next_counter}, {trip_count.operand}")
                self._emit_branch(Value(writer, condition, "bool"), body, exit_label)
            writer.start_block(exit_label)

    def loop_grid(self, shape: Indices, steps: Sequence[int] | None = None) -> Iterator[tuple[IndexExpr, ...]]:
        """Nested loops over the indices of `shape`, with one step per axis."""
        if not shape:
            yield ()
            return
        for outer_index in self.loop_range(0, shape[0], steps[0] if steps else 1):
            for inner_indices in self.loop_grid(shape[1:], steps[1:] if steps else None):
                yield outer_index, *inner_indices

    def branch_if(self, *conditions: Condition) -> Iterator[None]:
        """`for _ in builder.branch_if(a, b)` emits `if a and b`."""
        if any(condition is False for condition in conditions):
            return
        dynamic_conditions = [condition for condition in conditions if isinstance(condition, Value)]
        if not dynamic_conditions:
            yield None
            return
        body, exit_label = self.writer.create_name(), self.writer.create_name()
        self._emit_branch(functools.reduce(operator.and_, dynamic_conditions), body, exit_label)
        self.writer.start_block(body)
        with self.writer.enter_conditional_scope():
            yield None
        self._continue_in_block(exit_label)

    def loop_while(self, condition: LocalVariable) -> Iterator[None]:
        """Loops while `condition`, a boolean or an integer, is nonzero."""
        body, exit_label = self.writer.create_name(), self.writer.create_name()
        for _ in self.branch_if(condition.load().astype("bool")):
            with self.writer.enter_loop(body):
                yield None
                self._emit_branch(condition.load().astype("bool"), body, exit_label)
            self.writer.start_block(exit_label)

    def _emit_branch(self, condition: Value, true_label: str, false_label: str) -> None:
        self.writer.emit_statement(f"br {condition.typed_operand}, label %{true_label}, label %{false_label}")

    def _continue_in_block(self, label: str) -> None:
        self.writer.emit_statement(f"br label %{label}")
        self.writer.start_block(label)

    def loop_set_bits(self, mask: Value) -> Iterator[IndexExpr]:
        """Loops over the indices of the set bits of an integer, in ascending order."""
        remaining_bits = self.declare_local(mask)
        for _ in self.loop_while(remaining_bits):
            bits = remaining_bits.load()
            remaining_bits.store(bits & (bits - 1))
            max_index = 63 if bits.dtype == "int64" else 31
            yield to_index(bits.call_intrinsic("cttz", self.build_constant(1, "bool")), 0, max_index)

    def emit_address(self, pointer: str, element_type: str, offset: IndexExpr) -> str:
        """`pointer + offset`, in elements. Each loop adds its own terms to the address of the enclosing loop."""
        if isinstance(offset, AffineExpr):
            key = self.writer.current_label, pointer, element_type, *offset.terms.items()
            if key not in self._base_addresses:
                self._base_addresses[key] = self._emit_base_address(pointer, element_type, offset)
            pointer, offset = self._base_addresses[key], offset.offset
        if not offset:
            return pointer
        # A constant offset becomes part of the access's addressing mode, so it is not hoisted.
        return self.writer.emit_result(f"getelementptr {element_type}, ptr {pointer}, i64 {int(offset)}")

    def _emit_base_address(self, pointer: str, element_type: str, offset: AffineExpr) -> str:
        for part_index, part in enumerate(offset.split_by_loop_depth()):
            if part_index:
                # Hides the outer terms from LLVM's loop strength reduction, which would try each way to regroup them.
                pointer = self.writer.emit_pure(f"freeze ptr {pointer}")
            index = part.to_value().typed_operand
            pointer = self.writer.emit_pure(f"getelementptr {element_type}, ptr {pointer}, {index}")
        return pointer


class LocalVariable:
    """A stack slot, which LLVM promotes to a register."""

    def __init__(self, address: str, initial: Value) -> None:
        self.address, self._initial = address, initial
        self.store(initial)

    def load(self) -> Value:
        initial = self._initial
        result = initial.writer.emit_result(f"load {initial.ir_type}, ptr {self.address}")
        return Value(initial.writer, result, initial.dtype, initial.lanes)

    def store(self, value: Value) -> None:
        value.writer.emit_statement(f"store {value.broadcast(self._initial.lanes).typed_operand}, ptr {self.address}")


class Pointer:
    """A pointer to elements of `dtype`. Offsets are in elements, and a boolean occupies one byte."""

    def __init__(self, builder: FunctionBuilder, base: str, dtype: str) -> None:
        self.builder, self._base, self._dtype = builder, base, dtype
        self._storage_dtype = "uint8" if dtype == "bool" else dtype

    def emit_address(self, offset: IndexExpr) -> str:
        return self.builder.emit_address(self._base, SCALAR_TYPES[self._storage_dtype], offset)

    def load(self, offset: IndexExpr, lanes: int = 1) -> Value:
        writer, ir_type = self.builder.writer, values.get_ir_type(self._storage_dtype, lanes)
        emit = writer.emit_pure if self._base in self.builder.invariant_pointers else writer.emit_result
        result = emit(f"load {ir_type}, ptr {self.emit_address(offset)}, align 1")
        return Value(writer, result, self._storage_dtype, lanes).astype(self._dtype)

    def store(self, offset: IndexExpr, value: ValueLike, lanes: int = 1) -> None:
        """Stores a vector, or a scalar broadcast to `lanes` elements."""
        if not isinstance(value, Value):
            value = self.builder.build_constant(value, self._dtype, lanes)
        value = value.broadcast(max(lanes, value.lanes)).astype(self._storage_dtype)
        self.builder.writer.emit_statement(f"store {value.typed_operand}, ptr {self.emit_address(offset)}, align 1")

    def prefetch(self, offset: IndexExpr, *, for_write: bool = False) -> None:
        """Prefetches a cache line. An invalid address does not fault."""
        locality, data_cache = 2, 1
        options = [self.builder.build_constant(flag, "int32") for flag in (for_write, locality, data_cache)]
        self.builder.call_function("llvm.prefetch.p0", [self.emit_address(offset)], options)
