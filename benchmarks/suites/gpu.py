"""Times `Model.fit` on a GPU against PyTorch's CUDA graphs, JAX's scan and glassnet's CPU default.

The cases are networks, the default table ensemble and the fine-tuning of each backbone, which needs timm. Each has its
own process, so that they compile in parallel. Timing starts when every process has compiled, and runs in one process at
a time, in alternating rounds. glassnet's time includes uploading the data, shuffling and recording. The peers start
with the data on the GPU.
"""

import itertools
import multiprocessing
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import glassnet as gn
from benchmarks.harness.markdown import format_duration, print_header, print_row
from benchmarks.harness.options import add_shared_options
from benchmarks.harness.timing import run_alternating_rounds, time_call
from benchmarks.peers import gpu as gpu_peers
from benchmarks.peers.glassnet import build_model
from benchmarks.suites.backbones import BACKBONE_NAMES
from benchmarks.workloads import table_ensemble
from benchmarks.workloads.networks import NETWORKS, load_training_data

TUNED_CASES = ["wide", "deep", "cnn", "ensemble", *BACKBONE_NAMES]
HELD_OUT_CASES = ["mnist-tanh", "table-450", "dense-batch-norm", "lenet", "residual"]
PYTORCH_MODES = {"PyTorch graph": False, "compiled graph": True}
JAX_UNROLL_FACTORS = {"JAX scan": 1, "JAX unrolled": 10}
CPU_STEP_DIVISOR = 20  # the CPU runs a twentieth of the steps


@dataclass(frozen=True)
class Case:
    build_model: Callable
    """Takes the keyword arguments of `Model` that select a device."""
    x: np.ndarray
    y: np.ndarray
    batch_size: int
    step_count: int
    pytorch_builders: list[Callable]
    """Each takes `gpu_lock` and `is_compiled`. The fastest counts."""
    build_jax_trainer: Callable | None = None
    """Takes `unroll`."""


def create_network_case(name, options):
    network = NETWORKS[name]
    x, y = load_training_data(network, options.mnist)

    def build_jax_trainer(unroll):
        return gpu_peers.import_jax_peer().build_trainer(network, x, y, scan=True, unroll=unroll)

    step_count = options.steps // 5 if x.ndim == 4 else options.steps
    builders = [partial(gpu_peers.build_pytorch_network, network, x, y)]
    return Case(partial(build_model, network), x, y, network.batch_size, step_count, builders, build_jax_trainer)


def create_ensemble_case(options):
    import pandas as pd

    rows, labels = table_ensemble.generate_table()
    frame = pd.DataFrame(rows).add_prefix("column_").assign(label=labels)
    for column in frame.columns[table_ensemble.NUMERIC_COUNT : -1]:
        frame[column] = frame[column].map("level_{:.0f}".format)
    data = gn.load_data(frame, target="label")
    recipe = gn.recipes.choose(data)
    expected = table_ensemble.MEMBER_COUNT, table_ensemble.HIDDEN_WIDTHS, table_ensemble.BATCH_SIZE
    assert (recipe.members, recipe.hidden, recipe.batch_size) == expected, "The peers must follow the default recipe."

    def build_jax_trainer(unroll):
        return gpu_peers.import_jax_peer().build_ensemble_trainer(rows, labels, unroll)

    builders = [partial(gpu_peers.build_pytorch_ensemble, rows, labels)]
    training = data.train.x, data.train.y, recipe.batch_size, options.steps
    return Case(partial(gn.recipes.make_model, recipe, data), *training, builders, build_jax_trainer)


def create_backbone_case(name, options):
    """Speed does not depend on the weights' values, so timm's initial ones are used and nothing is downloaded."""
    import timm
    from safetensors.torch import save_file

    rng, batch_size = np.random.default_rng(0), 16  # as in `glassnet train --fine-tune`
    x, y = rng.integers(256, size=(512, 224, 224, 3), dtype=np.uint8), rng.integers(10, size=512)

    def build_backbone_model(**device_options):
        with tempfile.TemporaryDirectory() as directory:
            save_file(timm.create_model(name).state_dict(), Path(directory, "model.safetensors"))
            network = gn.nn.Sequential(gn.nn.pretrained(name, trainable=True, directory=directory), gn.nn.Dense(10))
        return gn.Model(network, "cross_entropy", gn.optim.Adam(1e-5), **device_options)

    builders = [
        partial(gpu_peers.build_pytorch_backbone, name, x, y, batch_size, memory_format=memory_format)
        for memory_format in ("contiguous_format", "channels_last")
    ]
    return Case(build_backbone_model, x, y, batch_size, options.steps // 50, builders)


def create_case(name, options):
    if name in BACKBONE_NAMES:
        return create_backbone_case(name, options)
    return create_ensemble_case(options) if name == "ensemble" else create_network_case(name, options)


def build_glassnet_trainer(case, step_count, **device_options):
    model = case.build_model(**device_options)
    options = {"steps": step_count, "batch_size": case.batch_size}
    if case.x.dtype == np.uint8:
        options["record"] = False  # as in fine-tuning
    train = partial(model.fit, case.x, case.y, **options)
    train()
    return train


def build_peer_trainers(case, gpu_lock):
    """Yields (the peer's name, a function that trains for the case's step count)."""
    batches = np.random.default_rng(0).integers(len(case.x), size=(case.step_count, case.batch_size))
    for peer, unroll in JAX_UNROLL_FACTORS.items() if case.build_jax_trainer else ():
        train = partial(case.build_jax_trainer(unroll), batches)
        with gpu_lock:
            train()
        yield peer, train
    for (peer, is_compiled), build_trainer in itertools.product(PYTORCH_MODES.items(), case.pytorch_builders):
        yield peer, partial(build_trainer(gpu_lock, is_compiled), batches)


def measure_case(name, options, barrier, gpu_lock):
    """Returns the cells of the case's row."""
    try:
        case = create_case(name, options)
        trainers = [("glassnet", build_glassnet_trainer(case, case.step_count, device="cuda"))]
        trainers += build_peer_trainers(case, gpu_lock)
        trainers.append(("CPU", build_glassnet_trainer(case, case.step_count // CPU_STEP_DIVISOR)))
    finally:
        barrier.wait()
    with gpu_lock:
        timers = [partial(time_call, train) for _, train in trainers]
        seconds = run_alternating_rounds(timers, options.rounds, pause=0.02) / case.step_count
    seconds[:, -1] *= CPU_STEP_DIVISOR
    cells = []
    for library in "glassnet", *PYTORCH_MODES, *JAX_UNROLL_FACTORS, "CPU":
        medians = [np.median(column) for (name, _), column in zip(trainers, seconds.T, strict=True) if name == library]
        cells.append(format_duration(min(medians)) if medians else "")
    return *cells, f"**{np.median(seconds[:, 1:-1] / seconds[:, :1], axis=0).min():.2f}×**"


def add_arguments(parser):
    parser.add_argument("cases", nargs="*", default=TUNED_CASES + HELD_OUT_CASES)
    steps_help = "per round, a multiple of 1,000; a fifth for images, and a fiftieth for backbones"
    parser.add_argument("--steps", type=int, default=10_000, help=steps_help)
    add_shared_options(parser, "mnist", "rounds")


def run(options):
    import torch

    print(f"Time per step on {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}\n")
    print_header("case", "glassnet", *PYTORCH_MODES, *JAX_UNROLL_FACTORS, "glassnet on the CPU", "speedup")
    context, process_count = multiprocessing.get_context("spawn"), len(options.cases)
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as executor:
        arguments = options, manager.Barrier(process_count), manager.Lock()
        futures = {name: executor.submit(measure_case, name, *arguments) for name in options.cases}
        for name, future in futures.items():
            if error := future.exception():
                traceback.print_exception(error)
            else:
                print_row(f"`{name}`", *future.result())
