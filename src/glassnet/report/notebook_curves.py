"""The progress and the learning curves of a fit, in outputs of a notebook that update in place.

The curves are SVG, which every notebook front end displays without JavaScript, an extension or a connection.
"""

from __future__ import annotations

import json
import math
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast

from glassnet.recording import Recording
from glassnet.recording.model_source import MetricHistory, ModelSource
from glassnet.report.charts.curves import curves, find_common_metrics
from glassnet.report.vega import Spec
from glassnet.training import Callback, History, Run
from glassnet.training.progress_bar import format_epochs, format_status
from glassnet.utils.cores import count_usable_cores

_STATUS_INTERVAL = 0.2  # seconds
_MIN_FRAME_INTERVAL = 0.5  # seconds
_CORE_SECONDS_PER_FRAME = 5.0  # of training, summed over the cores; rendering a frame takes about 5% of that
_CHART_WIDTH = 440  # pixels


class NotebookCurves(Callback):
    """With `shares_output`, the fits of one cell replace each other's output, so that a loop leaves only one."""

    def __init__(self, shell: Any, *, shares_output: bool) -> None:
        self._shell, self._shares_output = shell, shares_output

    def on_start(self, run: Run) -> None:
        request_id = self._shell.get_parent().get("header", {}).get("msg_id")
        renderer = _get_renderer(self._shell)
        self._output = _get_shared_output(renderer, request_id) if self._shares_output else _ProgressOutput(renderer)
        self._output.fit_count += 1
        self._update_seconds = run.seconds

    def on_progress(self, run: Run) -> None:
        if run.seconds - self._update_seconds > _STATUS_INTERVAL:
            self._update_seconds = run.seconds
            self._update_output(run, run.loss, f"{run.seconds:.0f} s")

    def on_end(self, run: Run) -> None:
        if run.history.outcome:  # it is None if another callback raised before the first step
            self._update_output(
                run, run.metrics.get("loss", run.loss), f"{run.history.outcome} after {run.seconds:.1f} s"
            )

    def _update_output(self, run: Run, loss: float, timing: str) -> None:
        status = f"step {run.step:,}/{run.last_step:,}  {format_epochs(run)}  {format_status(run, loss)}  ({timing})"
        # Another thread reads the history while training continues, so it gets a copy.
        history = History(run.first_step)
        history.evaluations, history.best_step = list(run.history.evaluations), run.history.best_step
        history.settings = run.history.settings
        history.add_losses(run.history.batch_losses)
        self._output.update(status, history)


class _ProgressOutput:
    """A line of text and an image below it. Only the latest of several quick updates is displayed."""

    def __init__(self, renderer: _BackgroundRenderer) -> None:
        display = sys.modules["IPython.display"].display  # IPython is not a dependency, but the kernel has imported it
        self.fit_count = 0
        self._renderer, self._status_time, self._is_queued = renderer, -math.inf, False
        self._status_handle = display({"text/plain": "compiling"}, raw=True, display_id=True)
        self._chart_handle = display({"text/plain": ""}, raw=True, display_id=True)

    def update(self, status: str, history: History) -> None:
        self._status = f"fit {self.fit_count} of this cell: {status}" if self.fit_count > 1 else status
        self._history = history
        if time.monotonic() - self._status_time > _STATUS_INTERVAL:
            self._publish_status()
        if not self._is_queued:
            self._is_queued = True
            self._renderer.submit_frame(self)

    def publish_frame(self) -> None:
        self._is_queued = False
        self._publish_status()
        if len(self._history.batch_losses) and (svg := self._renderer.render_row(_build_specs(self._history))):
            self._chart_handle.update({"image/svg+xml": svg, "text/plain": "<Learning curves>"}, raw=True)

    def _publish_status(self) -> None:
        self._status_time = time.monotonic()
        self._status_handle.update({"text/plain": self._status}, raw=True)


class _BackgroundRenderer:
    """Renders in a worker process, since vl-convert holds the GIL. The worker exits with the kernel."""

    def __init__(self) -> None:
        self._executor, self._is_flushing = ThreadPoolExecutor(1), threading.Event()
        self._next_frame_time = 0.0
        # In its own session, it does not receive the signal that interrupts a cell.
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("svg_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )

    def submit_frame(self, output: _ProgressOutput) -> None:
        self._executor.submit(self._publish_when_due, output)

    def _publish_when_due(self, output: _ProgressOutput) -> None:
        self._is_flushing.wait(self._next_frame_time - time.monotonic())
        interval = max(_MIN_FRAME_INTERVAL, _CORE_SECONDS_PER_FRAME / count_usable_cores())
        self._next_frame_time = time.monotonic() + interval
        output.publish_frame()

    def render_row(self, specs: list[Spec]) -> str | None:
        """Returns `None` if the worker has exited, as it does under a low `ulimit -v`."""
        assert self._process.stdout
        with suppress(OSError):
            print(json.dumps(specs), file=self._process.stdin, flush=True)
        return cast(str | None, json.loads(self._process.stdout.readline() or "null"))

    def flush_frames(self, _: object = None) -> None:
        """Waits until all frames are displayed."""
        self._is_flushing.set()
        try:
            self._executor.submit(lambda: None).result()
        finally:
            self._is_flushing.clear()
            self._next_frame_time = 0.0


@cache
def _get_renderer(shell: Any) -> _BackgroundRenderer:
    renderer = _BackgroundRenderer()
    shell.events.register("post_run_cell", renderer.flush_frames)  # so that `fit` itself never waits
    return renderer


@lru_cache(maxsize=1)
def _get_shared_output(renderer: _BackgroundRenderer, request_id: str | None) -> _ProgressOutput:
    """Each execution of a cell has another `request_id`."""
    return _ProgressOutput(renderer)


def _build_specs(history: History) -> list[Spec]:
    """The loss, and the first score if there is one."""
    source = ModelSource("", Recording(), cast(MetricHistory, history))
    charts = [curves(source, metric) for metric in find_common_metrics(source)[:2]]
    return [replace(chart, width=_CHART_WIDTH).build_standalone_spec() for chart in charts]
