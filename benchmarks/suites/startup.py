"""The import time, the compile times with a cold and a warm cache, and the peak memory of `glassnet train`."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.harness.markdown import print_header, print_row
from benchmarks.harness.options import add_shared_options
from benchmarks.harness.processes import Interpreter, Worker
from benchmarks.harness.timing import run_alternating_rounds, time_call
from benchmarks.peers.glassnet import build_model
from benchmarks.workloads.networks import HEADLINE, build_mlp, dense, load_training_data

IMPORT_SCRIPT = "import time; start = time.perf_counter(); import glassnet; print(time.perf_counter() - start)"
NETWORKS = HEADLINE | {"layers-300": build_mlp(dense(*[64] * 299, 2), batch_size=64)}
SAMPLE_COUNT = 1000


def add_arguments(parser):
    add_shared_options(parser, "mnist", "baseline", "only", rounds=3)


def generate_compile_time(name, data_path):
    """The second fit repeats all the work of the first, except compiling."""
    network, (x, y) = NETWORKS[name], np.load(data_path).values()
    model = build_model(network, backend="native")
    model.build(x)
    first, second = (time_call(model.fit, x, y, steps=1, batch_size=network.batch_size) for _ in range(2))
    yield first - second


def measure_compile_times(interpreter, name, data_path):
    """Returns the seconds with an empty cache and with a filled one, each in a new process."""
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            with Worker(interpreter.with_variables(GLASSNET_CACHE=cache)) as worker:
                seconds.append(worker.start_generator(generate_compile_time, name, str(data_path)))
    return seconds


def compare_compile_times(options, directory):
    libraries, data_path = ["glassnet", "baseline"] if options.baseline else ["glassnet"], Path(directory, "data.npz")
    interpreters = [Interpreter.for_library(library, options).with_bytecode_cache(directory) for library in libraries]
    np.savez(data_path, *load_training_data(NETWORKS["tiny"]))
    for interpreter in interpreters:
        measure_compile_times(interpreter, "tiny", data_path)  # writes the bytecode
    columns = ["first compile, s", "from the cache, s"]
    print_header("network", *columns, *(f"baseline: {column}" for column in columns if options.baseline))
    for name in filter(options.only.search, NETWORKS):
        np.savez(data_path, *(array[:SAMPLE_COUNT] for array in load_training_data(NETWORKS[name], options.mnist)))
        timers = [partial(measure_compile_times, interpreter, name, data_path) for interpreter in interpreters]
        seconds = np.median(run_alternating_rounds(timers, options.rounds if name in HEADLINE else 1), axis=0)
        print_row(f"`{name}`", *(f"{value:.2f}" for value in seconds.flat))


def run(options):
    import_seconds = median(Interpreter().run_process("-c", IMPORT_SCRIPT).json for _ in range(options.rounds))
    print(f"`import glassnet`: {import_seconds:.2f} s")
    result = Interpreter().run_glassnet("train", options.mnist, "--recipe", "deep-relu")
    print(f"`deep-relu` with a cold cache and its report: {result.peak_megabytes:.0f} MB\n")
    with tempfile.TemporaryDirectory() as directory:
        compare_compile_times(options, directory)
