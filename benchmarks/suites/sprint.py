"""The MNIST `sprint` recipe as a whole process, against two PyTorch scripts or a baseline checkout.

One script has a recipe that was tuned in PyTorch, and the other glassnet's. Each round runs the peers and then
glassnet, with a cold and then a warm compile cache.
"""

import sys
import tempfile
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.harness.markdown import RatioTable
from benchmarks.harness.options import add_shared_options
from benchmarks.harness.processes import Interpreter
from benchmarks.harness.timing import run_alternating_rounds


def add_arguments(parser):
    parser.add_argument(
        "--peer-script", nargs="+", help="a script that prints test_accuracy, in place of the tuned one"
    )
    add_shared_options(parser, "mnist", "peer_python", "baseline", rounds=3)


def measure_sprint(library, options, bytecode_directory, script_arguments=()):
    """Returns (seconds, test accuracy) with a cold cache and with a warm cache. A script's one run serves as both."""
    interpreter = Interpreter.for_library(library, options)
    if library in peers.GLASSNET_VERSIONS:
        interpreter = interpreter.with_bytecode_cache(bytecode_directory)
        arguments = "train", options.mnist, "--recipe", "sprint", "--no-report"
        with tempfile.TemporaryDirectory() as cache:
            results = [interpreter.run_glassnet(*arguments, cache=cache) for _ in range(2)]
    else:
        results = [interpreter.run_process(*script_arguments)] * 2
    return [(result.seconds, result.json["test_accuracy"]) for result in results]


def run(options):
    peer = "baseline" if options.baseline else "torch"
    if not (options.peer_script or peers.is_installed(peer, options)):
        sys.exit("No peer is installed. Pass --peer-python or --baseline.")
    script = "-m", "benchmarks.peers.sprint_script", options.mnist
    scripts = {"torch, its recipe": options.peer_script or [*script, "torch"], "torch, same recipe": [*script, "same"]}
    scripts = {"baseline": ()} if options.baseline else scripts
    with tempfile.TemporaryDirectory() as bytecode_directory:
        measure = partial(measure_sprint, options=options, bytecode_directory=bytecode_directory)
        timers = [partial(measure, peer, script_arguments=arguments) for arguments in scripts.values()]
        timers.append(partial(measure, "glassnet"))
        run_alternating_rounds(timers if options.baseline else timers[-1:], 1, pause=0)  # writes the bytecode
        results = run_alternating_rounds(timers, options.rounds, pause=0)
    for peer_index, peer_name in enumerate(scripts):
        with RatioTable("whole process", "fraction of its time", "test accuracy, glassnet / peer") as table:
            for cache_index, name in enumerate(["cold cache", "warm cache"]):
                seconds, accuracies = np.moveaxis(results[:, [-1, peer_index], cache_index], -1, 0)
                fraction = np.median(seconds[:, 0] / seconds[:, 1])
                table.add_row(name, [peer_name], seconds, f"{fraction:.1%}", "{:.2%} / {:.2%}".format(*accuracies[0]))
