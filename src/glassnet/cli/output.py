"""Prints results to standard output, and messages and progress to standard error."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click

from glassnet.utils.text import escape_surrogates, sanitize_text

if TYPE_CHECKING:  # `--help` does not need NumPy
    from glassnet.data import Progress

_PROGRESS_DELAY_SECONDS = 0.5  # most reads finish sooner, and show no progress
_PROGRESS_LINE_INTERVAL_SECONDS = 5


def print_message(text: str) -> None:
    click.echo(sanitize_text(text, multiline=True), err=True)


def print_result(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    click.echo(_format_json(result) if as_json else sanitize_text(text, multiline=True))


def _format_json(result: Mapping[str, Any]) -> str:
    """Strict parsers reject NaN, infinity and the lone surrogates that represent undecodable bytes in file names."""
    text = json.dumps(result)
    if "NaN" in text or "Infinity" in text or "\\udc" in text:
        text = json.dumps(_escape_strings(json.loads(text, parse_constant=lambda _: None)))
    return text


def _escape_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {escape_surrogates(key): _escape_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_strings(item) for item in value]
    return escape_surrogates(value) if isinstance(value, str) else value


@contextmanager
def show_read_progress() -> Iterator[Progress]:
    """Yields a callback that shows a progress bar on a terminal, and prints periodic lines otherwise."""
    next_update_time = time.monotonic() + _PROGRESS_DELAY_SECONDS
    bar = task_id = printed_description = None

    def update_progress(description: str, completed: int, total: int) -> None:
        nonlocal next_update_time, bar, task_id, printed_description
        is_due = time.monotonic() >= next_update_time
        if not sys.stderr.isatty():
            # Completion is printed only for a task that already has a line.
            if (description == printed_description) if completed == total else is_due:
                print_message(f"{description}: {completed:,} of {total:,}")
                next_update_time = time.monotonic() + _PROGRESS_LINE_INTERVAL_SECONDS
                printed_description = None if completed == total else description
        elif completed == total:
            stack.close()  # training may show its own bar next
            bar = None
        elif is_due:
            if bar is None or task_id is None:
                from rich import console, progress

                bar = stack.enter_context(progress.Progress(console=console.Console(stderr=True), transient=True))
                task_id = bar.add_task(description)
            bar.update(task_id, description=description, completed=completed, total=total)

    with ExitStack() as stack:
        yield update_progress
