"""Short commands as whole processes: `glassnet predict` on one input, and the others on a run of a small table.

Each time is the median over the rounds, with a warm compile cache. Python with NumPy is the floor.
"""

import compileall
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness.markdown import format_duration, print_header, print_row
from benchmarks.harness.options import add_shared_options, get_tables_directory
from benchmarks.harness.processes import Interpreter
from benchmarks.harness.timing import run_alternating_rounds
from benchmarks.workloads.networks import read_idx


def add_arguments(parser):
    add_shared_options(parser, "mnist", "tables", "only", "rounds")


def prepare_cases(interpreter, directory, options):
    """Trains the runs and writes the inputs. Returns the arguments of Python for each case."""
    table, table_run, digit_run = (
        get_tables_directory(options) / "titanic.csv",
        directory / "table",
        directory / "digit",
    )
    command = "-m", "glassnet"
    train = *command, "train", table, "--target", "survived", "--overwrite", "--out", table_run
    interpreter.run_process(*train)
    interpreter.run_process(*command, "train", options.mnist, "--recipe", "sprint", "--no-report", "--out", digit_run)
    (directory / "row.csv").write_text("\n".join(table.read_text().splitlines()[:2]))
    digit = Image.fromarray(read_idx(options.mnist, "t10k")[0][0].reshape(28, 28))
    digit.save(directory / "digit.png")
    ImageOps.invert(digit).resize((200, 200)).save(directory / "drawing.png")
    return {
        "`import numpy`": ("-c", "import numpy"),
        "`--help`": (*command, "--help"),
        "`predict`, one row": (*command, "predict", table_run, directory / "row.csv"),
        "`predict`, one MNIST image": (*command, "predict", digit_run, directory / "digit.png"),
        "`predict`, one drawing": (*command, "predict", digit_run, directory / "drawing.png"),
        **{f"`{name}`": (*command, name, table_run) for name in ("evaluate", "explain", "report")},
        "`train`, 891 rows": train,
    }


def run(options):
    # An installed package has its bytecode, which a checkout may lack.
    compileall.compile_dir(Path(find_spec("glassnet").origin).parent, quiet=2)
    with tempfile.TemporaryDirectory() as directory:
        interpreter = Interpreter().with_variables(GLASSNET_CACHE=Path(directory, "cache"))
        cases = prepare_cases(interpreter, Path(directory), options)
        names = list(filter(options.only.search, cases))
        timers = [partial(interpreter.run_process, *cases[name]) for name in names]
        results = run_alternating_rounds(timers, options.rounds, pause=0)
    print_header("command", "time")
    for name, case_results in zip(names, results.T, strict=True):
        print_row(name, format_duration(np.median([result.seconds for result in case_results])))
