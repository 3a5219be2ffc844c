"""Adapts a function to Click: expands its option groups, and turns its errors into messages and exit codes."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any, get_args

import click

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli.options import create_execution_config
from glassnet.cli.output import print_message, print_result, show_read_progress
from glassnet.cli.parameters import DEFAULT_SECTION, Argument, create_click_parameter
from glassnet.training import DivergenceError
from glassnet.training.feature_extraction import reuse_features
from glassnet.utils.optional_dependencies import MissingExtraError

INTERRUPTED_EXIT_CODE = 130


class CommandError(Exception):
    """Ends a command with `exit_code`. With `--json`, the keys of `result` are printed beside "error"."""

    def __init__(self, message: str, exit_code: int = 1, result: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.exit_code, self.result = exit_code, result or {}


class FunctionCommand(click.Command):
    """Each dataclass parameter of `function` becomes one option per field. `function` must have `as_json`."""

    def __init__(self, name: str, function: Callable[..., None], summary: str) -> None:
        parameters = inspect.signature(function, eval_str=True).parameters
        self._function = function
        self._group_factories: dict[str, Any] = {
            name: create_execution_config if parameter.annotation is ExecutionConfig else parameter.annotation
            for name, parameter in parameters.items()
            if is_dataclass(parameter.annotation)
        }
        self._groups = {name: inspect.signature(factory).parameters for name, factory in self._group_factories.items()}
        flat_parameters = [
            member
            for name, parameter in parameters.items()
            for member in self._groups.get(name, {name: parameter}).values()
        ]
        self._declarations = {parameter.name: get_args(parameter.annotation)[1] for parameter in flat_parameters}
        super().__init__(name, params=list(map(create_click_parameter, flat_parameters)), help=summary)

    def invoke(self, ctx: click.Context) -> None:
        values = dict(ctx.params)
        with _handle_errors(values["as_json"]), show_read_progress() as progress, reuse_features(progress):
            for name, factory in self._group_factories.items():
                values[name] = factory(*map(values.pop, self._groups[name]))
            self._function(**values)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            declaration = self._declarations.get(parameter.name or "")
            if isinstance(declaration, Argument):
                sections.setdefault("Arguments", []).append((declaration.metavar, declaration.help))
            elif record := parameter.get_help_record(ctx):
                sections.setdefault(declaration.section if declaration else DEFAULT_SECTION, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


@contextmanager
def _handle_errors(as_json: bool) -> Iterator[None]:
    """Prints one message for an error in the user's data or options. Internal errors keep their traceback."""
    try:
        yield
        return
    except BrokenPipeError:
        raise  # Click exits silently, for example after `head` has closed the pipe
    except CommandError as error:
        failure = error
    except DivergenceError as error:
        failure = CommandError(f"{error.event} Try a lower --learning-rate, such as a tenth of this one.")
    except OSError as error:
        has_details = error.filename and error.strerror
        failure = CommandError(f"{error.filename}: {error.strerror}." if has_details else str(error))
    except (ValueError, MissingExtraError) as error:
        failure = CommandError(str(error))
    except MemoryError as error:
        has_advice = type(error) is MemoryError and error.args  # NumPy raises a subclass, without advice
        default_message = "There is not enough memory. Try a smaller --batch-size, a smaller network, or less data."
        failure = CommandError(str(error) if has_advice else default_message)
    except KeyboardInterrupt:
        failure = CommandError("Interrupted.", INTERRUPTED_EXIT_CODE)
    print_message(str(failure) if failure.exit_code == INTERRUPTED_EXIT_CODE else f"Error: {failure}")
    if as_json:
        print_result({"error": str(failure), **failure.result}, "", as_json)
    raise click.exceptions.Exit(failure.exit_code)
