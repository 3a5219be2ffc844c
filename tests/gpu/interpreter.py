"""Runs generated kernels on the CPU with Triton's interpreter."""

from dataclasses import replace

import numpy as np
import scipy.special

from glassnet.backends.gpu import runner

# The interpreter lacks libdevice.
LIBDEVICE = {"pow": np.power, "erf": scipy.special.erf}
LIBDEVICE |= {name: getattr(np, name) for name in ("exp", "log", "log1p", "tanh", "sin", "cos", "floor")}


def install_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder
    from triton.runtime.jit import JITFunction

    def wrap_function(function):
        def apply(*operands):
            result = function(*(operand.handle.data for operand in operands))
            return tl.tensor(TensorHandle(result, tl.float32), operands[0].type)

        return apply

    def splat_scalar(result_type, scalar, splat=interpreter_builder.create_splat):
        """The interpreter would broadcast a comparison of scalars as integers, and then reject them as a mask."""
        return splat(result_type, TensorHandle(scalar.data, tl.int1) if scalar.data.dtype == bool else scalar)

    def interpret_call(function, *arguments, **options):
        return InterpretedFunction(function.fn)(*arguments, **options)

    # If PyTorch imported Triton earlier, functions such as tl.sum were defined for compilation.
    monkeypatch.setattr(JITFunction, "__call__", interpret_call)
    # Overflow assertions are off in compiled kernels too, and would take most of the interpreter's time.
    monkeypatch.setattr(interpreter_builder, "options", replace(interpreter_builder.options, sanitize_overflow=False))
    monkeypatch.setattr(interpreter_builder, "create_splat", splat_scalar)
    for name, function in LIBDEVICE.items():
        monkeypatch.setattr(libdevice, name, wrap_function(function))
    monkeypatch.setattr(runner, "supports_triton", lambda device: True)
