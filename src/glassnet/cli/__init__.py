"""The `glassnet` command."""

import gc
import io
import sys
import warnings
from functools import cache
from importlib import import_module

import click

from glassnet.cli.output import print_message

# The function in the module of the same name, and the summary. A module is imported only if its command runs.
_COMMANDS = {
    "train": ("train_model", "Train a network, and report its score on a held-out test set."),
    "tune": (
        "tune_hyperparameters",
        "Search for the best hyperparameters, and train with them. Those that you set are fixed.",
    ),
    "predict": ("predict_inputs", "Predict for each row or image, in input order."),
    "evaluate": ("evaluate_model", "Score a model on labeled data."),
    "explain": (
        "explain_model",
        "Show which columns a model relies on, their effects, and each column's part in a row's prediction.",
    ),
    "export": ("export_model", "Export a model to ONNX, for programs that do not have glassnet."),
    "diagnose": ("diagnose_run", "Explain why a run did not learn, and what to change."),
    "report": ("report_runs", "Write a run's report as one web page, or compare several runs."),
    "animate": ("animate_runs", "Animate the gradient flow through a run's network during training."),
    "playground": ("open_playground", "Build a network in the browser, watch it learn, and fix it."),
    "recipes": ("list_recipes", "List the named networks that `train --recipe` accepts."),
}


@cache
def import_command(name: str) -> click.Command | None:
    if name not in _COMMANDS:
        return None
    from glassnet.cli.command import FunctionCommand

    function_name, summary = _COMMANDS[name]
    return FunctionCommand(name, getattr(import_module(f"glassnet.cli.{name}"), function_name), summary)


class _LazyGroup(click.Group):
    """`commands` has only each command's name and summary, for `--help` and the suggestions after a typo."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.help or "") for name, command in self.commands.items()])


@click.group(
    "glassnet",
    cls=_LazyGroup,
    commands=[click.Command(name, help=summary) for name, (_, summary) in _COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="glassnet", message="glassnet %(version)s", help="Show the version.")
def app() -> None:
    """Train neural networks fast on an ordinary CPU."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe's encoding may not cover a label or a file name
    warnings.showwarning = lambda message, *_, **__: print_message(f"Warning: {message}")  # no source location
    try:
        app(prog_name="glassnet")
    finally:
        gc.freeze()
