"""Shows the progress of training: a bar on a terminal, and lines of text elsewhere."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import TextIO

from glassnet.metrics.formatting import format_score, select_main_scores
from glassnet.training.callbacks import Callback
from glassnet.training.run import Run

_MAX_LINE_COUNT = 20  # for a run's evaluations
_MAX_LINE_INTERVAL_SECONDS = 10  # after which a line is due even without an evaluation


def create_progress_callback(stream: TextIO | None = None) -> Callback:
    """Returns the progress callback for `stream`, which is standard error by default."""
    stream = stream or sys.stderr
    return ProgressBar(stream) if stream.isatty() else ProgressLines(stream)


def format_metrics(metrics: Mapping[str, float]) -> str:
    """Returns text such as "loss 0.213  val accuracy 97.10%"."""
    return "  ".join(f"{name.replace('_', ' ')} {format_score(name, value)}" for name, value in metrics.items())


def format_status(run: Run, loss: float) -> str:
    metrics = {name: value for name, value in run.metrics.items() if name.startswith(("val_", "test_"))}
    scores = {name: metrics[name] for name in select_main_scores(metrics)}
    return format_metrics({"loss": loss} | (scores or metrics))


def format_epochs(run: Run) -> str:
    return f"epoch {math.ceil(run.epoch)}/{math.ceil(run.train_step.sampler.count_epochs(run.last_step))}"


class ProgressLines(Callback):
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def on_start(self, run: Run) -> None:
        self._step, self._seconds = run.step, 0.0
        self._first_chunk: tuple[int, float] | None = None

    def on_progress(self, run: Run) -> None:
        self._first_chunk = self._first_chunk or (run.step, run.seconds)  # the first chunk includes compiling
        if run.seconds - self._seconds > _MAX_LINE_INTERVAL_SECONDS and run.step < run.last_step:
            self._print_line(run, run.loss)

    def on_evaluation(self, run: Run) -> None:
        if run.step == run.last_step or (run.step - self._step) * _MAX_LINE_COUNT >= run.last_step - run.first_step:
            self._print_line(run, run.metrics["loss"])

    def _print_line(self, run: Run, loss: float) -> None:
        line = f"step {run.step:,}/{run.last_step:,}  {format_epochs(run)}  {format_status(run, loss)}"
        if self._first_chunk and self._first_chunk[0] < run.step < run.last_step:
            seconds_per_step = (run.seconds - self._first_chunk[1]) / (run.step - self._first_chunk[0])
            line += f"  {math.ceil(seconds_per_step * (run.last_step - run.step))} s left"
        print(line, file=self.stream, flush=True)
        self._step, self._seconds = run.step, run.seconds


class ProgressBar(Callback):
    def __init__(self, stream: TextIO) -> None:
        from rich import progress as rich_progress
        from rich.console import Console

        self._bar = rich_progress.Progress(
            rich_progress.TextColumn("{task.description}"),
            rich_progress.BarColumn(bar_width=20),
            rich_progress.TextColumn("{task.fields[status]}", markup=False),
            rich_progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            console=Console(file=stream),
            auto_refresh=False,  # a thread that redraws would compete with training for a core
            redirect_stdout=stream is sys.stderr and sys.stdout.isatty(),
        )

    def on_start(self, run: Run) -> None:
        self._task = self._bar.add_task("compiling", total=run.last_step - run.first_step, status="")
        self._draw_time = -math.inf
        self._bar.start()

    def on_progress(self, run: Run) -> None:
        if run.seconds - self._draw_time > 0.1:
            self._draw_bar(run)

    def on_end(self, run: Run) -> None:
        self._draw_bar(run)
        self._bar.stop()

    def _draw_bar(self, run: Run) -> None:
        completed, text = run.step - run.first_step, format_status(run, run.loss)
        self._bar.update(self._task, description=format_epochs(run), completed=completed, status=text, refresh=True)
        self._draw_time = run.seconds
