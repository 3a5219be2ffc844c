"""LLVM's textual IR. Formatting it directly is several times as fast as building `llvmlite.ir` objects.

Control flow is structured, so common subexpressions are eliminated and loop-invariant code is hoisted during emission.
The code is then as fast as after LLVM's optimization pipeline, which would double the compile time.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

# Without "no-builtins", LLVM turns loops into calls to memset.
_FUNCTION_ATTRIBUTES = 'nounwind noinline "no-builtins" "no-jump-tables"="true"'
_VALUE_NAME = re.compile(r"%v\d+")


@dataclass(frozen=True)
class IrFunction:
    """A void function without its name, so that equal code compares equal."""

    parameters: str
    body: str
    declarations: tuple[str, ...]  # of the functions that it calls


@dataclass(frozen=True)
class _Preheader:
    """The position before a loop, to which its invariant instructions are hoisted."""

    lines: list[str]
    scope: list[str]


class InstructionWriter:
    """The instructions of one function. Operands, types and labels are strings in LLVM's syntax."""

    def __init__(self) -> None:
        self._stack_slots: list[str] = []
        self._lines: list[str] = []
        self._line_groups = [self._lines]  # a new one starts with each loop, so that its preheader can still grow
        self._preheaders: list[_Preheader] = []  # of the enclosing loops
        self._loop_depths: dict[str, int] = {}
        self._declarations: dict[str, str] = {}
        self._name_counter = itertools.count()
        self._pure_results: dict[str, str] = {}  # by instruction, for those that dominate the current position
        self._scope: list[str] = []  # the keys of `_pure_results` that expire with the innermost conditional scope
        self.current_label = "entry"

    def create_name(self) -> str:
        """A unique name, for a label or, after "%", a value."""
        return f"v{next(self._name_counter)}"

    def emit_statement(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit_result(self, instruction: str) -> str:
        """Emits an instruction that may access memory, and returns its result."""
        result = f"%{self.create_name()}"
        self._lines.append(f"{result} = {instruction}")
        self._loop_depths[result] = len(self._preheaders)
        return result

    def emit_pure(self, instruction: str, *, may_trap: bool = False) -> str:
        """Emits an instruction whose result depends only on its operands, unless an equal one dominates it.

        It is hoisted out of the loops in which its operands do not vary, unless it `may_trap`.
        """
        if result := self._pure_results.get(instruction):
            return result
        result = self._pure_results[instruction] = f"%{self.create_name()}"
        operand_depths = map(self._loop_depths.__getitem__, _VALUE_NAME.findall(instruction))
        depth = len(self._preheaders) if may_trap else max(operand_depths, default=0)
        if depth < len(self._preheaders):
            lines, scope = self._preheaders[depth].lines, self._preheaders[depth].scope
        else:
            lines, scope = self._lines, self._scope
        lines.append(f"{result} = {instruction}")
        scope.append(instruction)
        self._loop_depths[result] = depth
        return result

    def get_loop_depth(self, operand: str) -> int:
        """The number of enclosing loops, from the outermost, in which `operand` may vary."""
        return self._loop_depths.get(operand, 0)

    @contextmanager
    def enter_loop(self, header: str) -> Iterator[None]:
        """Continues in the block `header`, and encloses the loop's instructions."""
        self._preheaders.append(_Preheader(self._lines, self._scope))
        self._lines = [f"br label %{header}"]
        self._line_groups.append(self._lines)
        self.start_block(header)
        yield
        self._preheaders.pop()

    def allocate_stack_slot(self, ir_type: str) -> str:
        address = f"%{self.create_name()}"
        self._stack_slots.append(f"{address} = alloca {ir_type}")
        self._loop_depths[address] = 0
        return address

    def format_call(self, name: str, return_type: str, types: Sequence[str], operands: Sequence[str]) -> str:
        """The instruction that calls an intrinsic or a function of another module, which this method declares."""
        if name not in self._declarations:
            self._declarations[name] = f"declare {return_type} @{name}({', '.join(types)})"
        arguments = [f"{ir_type} {operand}" for ir_type, operand in zip(types, operands, strict=True)]
        return f"call {return_type} @{name}({', '.join(arguments)})"

    def start_block(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.current_label = label

    @contextmanager
    def enter_conditional_scope(self) -> Iterator[None]:
        """Encloses instructions that may not execute, whose results are therefore not reused afterwards."""
        outer_scope, self._scope = self._scope, []
        yield
        for instruction in self._scope:
            del self._pure_results[instruction]
        self._scope = outer_scope

    def finish_function(self, parameters: str) -> IrFunction:
        body = "\n".join(["entry:", *self._stack_slots, *itertools.chain(*self._line_groups), "ret void"])
        return IrFunction(parameters, body, tuple(self._declarations.values()))


def format_module(functions: dict[str, IrFunction], triple: str) -> str:
    """A module that defines `functions` under their keys. They must not call each other."""
    lines = [f'target triple = "{triple}"']
    lines += dict.fromkeys(declaration for function in functions.values() for declaration in function.declarations)
    for name, function in functions.items():
        lines += [f"define void @{name}({function.parameters}) {_FUNCTION_ATTRIBUTES} {{", function.body, "}"]
    return "\n".join(lines)
