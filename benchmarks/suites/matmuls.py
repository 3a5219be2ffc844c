"""The share of the processor's peak rate that the three matmuls of each large dense layer reach in a training step.

The peak is measured before and after each step, with a loop of multiply-adds that accesses no memory, on the same
number of threads. A matmul's time includes packing its operands and its fused epilogue: the bias and the activation,
or the optimizer. A share compares the fastest step with the highest peak, since a shared host slows the two unequally.
"""

import math

import numpy as np

from benchmarks.harness.kernel_timing import PeakMeter, SequenceTimer
from benchmarks.harness.markdown import format_duration, print_header, print_row
from benchmarks.harness.options import add_shared_options
from benchmarks.peers.glassnet import build_model
from benchmarks.workloads.networks import LARGE, load_training_data
from glassnet.graph.shapes import BatchSize

MIN_MULTIPLICATIONS = 10**8  # a smaller matmul is too short to time with calls to Python
SAMPLE_COUNT = 4096


def add_arguments(parser):
    parser.add_argument("--threads", type=int, default=2)
    add_shared_options(parser, "only", rounds=50)


def name_matmul(kernel):
    if kernel.transpose_b:
        return "input gradient"
    return "weight gradient" if isinstance(kernel.depth, BatchSize) else "forward"


def get_matmul_shape(kernel, batch_size):
    """(m, k, n), with the actual `batch_size` for the batch axis, whose static size is only an upper bound."""
    sizes = kernel.row_count, kernel.depth, kernel.column_count
    return [batch_size if isinstance(size, BatchSize) else size for size in sizes]


def measure_network(network, thread_count, step_count):
    """Returns {kernel: seconds of each step}, and the peak in operations per second during each step."""
    x, y = (array[: SAMPLE_COUNT // network.batch_size * network.batch_size] for array in load_training_data(network))
    model, meter = build_model(network, backend="native", threads=thread_count), PeakMeter(thread_count)
    steps, peaks = [], []
    with SequenceTimer() as timer:
        for _ in range(step_count):
            peaks.append(meter.measure_flop_rate())
            model.fit(x, y, steps=2, batch_size=network.batch_size, record=False)
            peaks[-1] = max(peaks[-1], meter.measure_flop_rate())
            steps.append(timer.pop_seconds())
    seconds = {sequence.kernels[0]: np.array([step[sequence] for step in steps]) for sequence in steps[0]}
    return seconds, np.array(peaks)


def run(options):
    print_header("network", "matmul", "m × k × n", "time", "peak, GFLOP/s", "share of the peak")
    for name in filter(options.only.search, LARGE):
        batch_size = LARGE[name].batch_size
        seconds, peaks = measure_network(LARGE[name], options.threads, options.rounds)
        seconds_by_anchor = {kernel.group.anchor: times for kernel, times in seconds.items()}
        rows = []
        for kernel in (kernel for kernel in seconds if hasattr(kernel, "transpose_b")):
            shape = get_matmul_shape(kernel, batch_size)
            is_packed = type(kernel).__name__ == "PackedMatmulKernel"
            times = seconds[kernel] + (seconds_by_anchor[kernel.a] if is_packed else 0)
            if math.prod(shape) >= MIN_MULTIPLICATIONS:
                rows.append((name_matmul(kernel), " × ".join(map(str, shape)), 2 * math.prod(shape), times))
        rows.append(("all of these", "", sum(row[2] for row in rows), sum(row[3] for row in rows)))
        for label, shape_text, flop_count, times in rows:
            cells = format_duration(times.min()), f"{peaks.max() / 1e9:.0f}"
            print_row(f"`{name}`", label, shape_text, *cells, f"{flop_count / times.min() / peaks.max():.0%}")
