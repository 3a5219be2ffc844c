"""Compiles generated kernels for a Hopper GPU, which needs no GPU."""

import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

import glassnet as gn
from glassnet import nn, optim

pytestmark = pytest.mark.slow


def compile_training_step():
    """Returns the PTX of each kernel, with the options that its launches use."""
    import torch
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    from glassnet.backends.gpu import jit, plan, winograd

    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
        )
    )
    torch.cuda.device = lambda device: nullcontext()
    winograd.MIN_MULTIPLICATIONS, winograd.MIN_CHANNEL_COUNT = 0, 4
    x = gn.placeholder((None, 9, 9, 2))
    layers = nn.Conv2D(4, 1), nn.Conv2D(5, 3, 2, 1), nn.Conv2D(4, 2, 1, "same"), nn.Conv2D(4, 3, 1, 1)
    loss = gn.mean(gn.sin(nn.Sequential(*layers)(x)))
    function = gn.function([x], loss, optim.SGD(0.1).minimize(loss), backend="array").graph_function
    calls = [
        (kernel, [torch.zeros(1, dtype=getattr(torch, node.dtype)) for node in kernel.buffers])
        for kernel in plan.build_plan(function, [(3, 9, 9, 2)], 3, "ieee").launches
    ]
    launches = jit.compile_kernels(calls, torch.device("cuda"))
    return [
        jit.load_kernel(kernel.source).warmup(0, *buffers, grid=(1,), **launch.keywords).asm["ptx"]
        for (kernel, buffers), launch in zip(calls, launches, strict=True)
    ]


@pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed: pip install triton")
def test_kernels_compile_without_packed_integer_instructions(torch):
    # One process cannot both compile and interpret Triton kernels.
    ptx = subprocess.run([sys.executable, __file__], capture_output=True, text=True, check=True).stdout
    assert "16x2" not in ptx
    assert ".reg .b16 a0, a1" in ptx  # the network needs the replacement


if __name__ == "__main__":
    print(*compile_training_step())
