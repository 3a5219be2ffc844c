"""Publishes the frames, the scores and the findings of one training, within a budget of its time."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassnet.diagnosis import Finding, diagnose
from glassnet.playground.config import PlaygroundConfig
from glassnet.playground.findings import describe_finding, select_findings
from glassnet.playground.frames import FrameBuilder, encode_chart
from glassnet.playground.sizing import is_large, is_planar
from glassnet.playground.state_store import StateStore
from glassnet.playground.trainer import Trainer
from glassnet.recording.model_source import ModelSource
from glassnet.report.summary import format_metric
from glassnet.training import Run

_MIN_FRAME_INTERVAL = 1 / 30
_MIN_UNPACED_FRAME_STEP = 20  # an earlier frame would spend the budget on what step 0 already shows
_MIN_PAINT_SECONDS = 0.1  # a page reports neither its rasterization nor the frame that it has yet to paint
_STATUS_INTERVAL = 1.0  # of the step count and the scores, between infrequent frames
_SCORE_TIME_FRACTION, _MIN_SCORE_INTERVAL = 0.15, 0.3
_MIN_DIAGNOSIS_INTERVAL = 1.5
_MIN_DIAGNOSIS_STEP = 100  # earlier, every network is at chance level
# Of frames and of diagnoses, unless the speed limit leaves more time. The smaller the data, the less speed matters.
_TIME_FRACTIONS = {"planar": (0.85, 0.08), "small": (0.3, 0.08), "large": (0.045, 0.015)}


@dataclass
class TimeBudget:
    """Spaces a repeated task so that it takes at most `fraction` of the time."""

    fraction: float
    min_interval: float
    due_time: float = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.due_time

    @contextmanager
    def measure_task(self, extra_seconds: float = 0.0) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        seconds = time.monotonic() - start_time + extra_seconds
        self.due_time = start_time + max(seconds / self.fraction, self.min_interval)


class PageObserver:
    """The `TrainingObserver` of the page. `pinned` has the runs to compare with, by name."""

    def __init__(self, store: StateStore, trainer: Trainer, config: PlaygroundConfig) -> None:
        self.config = config
        self.pinned: Mapping[str, ModelSource] = {}
        self.scores: dict[str, str] = {}
        """Formatted, by label."""
        self._store, self._trainer, self._model = store, trainer, trainer.model
        self._frames = FrameBuilder(trainer.model, trainer.data)
        self._findings: list[Finding] = []
        self._verdict: str | None = None
        self._has_frame = False
        self._evaluation_count = 0
        """In the history, when `scores` was set."""
        self._publish_lock = threading.Lock()
        self._is_speed_critical, self._is_planar = is_large(trainer.data), is_planar(trainer.data)
        data_size = "large" if self._is_speed_critical else "planar" if self._is_planar else "small"
        frame_fraction, diagnosis_fraction = _TIME_FRACTIONS[data_size]
        self._frame_budget = TimeBudget(frame_fraction, _MIN_FRAME_INTERVAL)
        self._status_budget = TimeBudget(frame_fraction, _STATUS_INTERVAL)
        self._score_budget = TimeBudget(_SCORE_TIME_FRACTION, _MIN_SCORE_INTERVAL)
        self._diagnosis_budget = TimeBudget(diagnosis_fraction, _MIN_DIAGNOSIS_INTERVAL)
        if self._is_speed_critical:
            self._diagnosis_budget.due_time = time.monotonic() + 6 * _MIN_DIAGNOSIS_INTERVAL
        self._set_scores({})

    @property
    def is_diagnosis_due(self) -> bool:
        trainer = self._trainer
        return self._diagnosis_budget.is_due and trainer.step >= _MIN_DIAGNOSIS_STEP and trainer.status == "training"

    def show_progress(self, run: Run, is_ahead: bool) -> None:
        if not self._store.is_fetched:
            return
        self._update_scores(run, is_ahead)
        is_early = self._is_speed_critical and run.step < _MIN_UNPACED_FRAME_STEP
        if (self._frame_budget.is_due and not is_early) or (is_ahead and not self._is_planar):
            # The browser competes with training for the same cores.
            paint_seconds = max(self._store.paint_seconds, _MIN_PAINT_SECONDS) if self._is_speed_critical else 0
            with self._frame_budget.measure_task(paint_seconds):
                self._publish_frame(run)
        elif self._status_budget.is_due and not self._is_planar:
            with self._status_budget.measure_task():
                self.show_status()

    def show_result(self) -> None:
        trainer = self._trainer
        if not trainer.step:  # the first frame does not wait for a compile of the forward pass
            self._publish_frame(None, with_predictions=False)
        if trainer.has_ended or trainer.step >= _MIN_DIAGNOSIS_STEP:
            self.update_diagnosis()
        self._measure_scores()
        self._publish_frame(None, is_exact=True)

    def update_diagnosis(self) -> None:
        with self._diagnosis_budget.measure_task():
            diagnosis, has_ended = diagnose(self._model), self._trainer.has_ended
            self._findings = select_findings(diagnosis, has_ended)
            self._verdict = repr(diagnosis) if has_ended and not diagnosis else None

    def show_status(self) -> None:
        values = self._describe_progress(is_exact=False)
        if self._trainer.status == "failed" and not self._trainer.step:  # the page still shows the previous network
            values |= {"charts": [], "findings": [], "verdict": None}
        self._publish(values)

    def show_live_settings(self) -> None:
        self._publish(self._describe_live_settings())

    def close(self) -> None:
        """After this returns, nothing more is published."""
        with self._publish_lock:
            self._trainer.close()

    def _update_scores(self, run: Run, is_ahead: bool) -> None:
        """Large data is evaluated rarely, so the time that a speed limit leaves is spent on newer scores."""
        if is_ahead and self._is_speed_critical and self._score_budget.is_due:
            with self._score_budget.measure_task():
                self._measure_scores()
        elif len(self._model.history.evaluations) > self._evaluation_count:
            self._set_scores(run.metrics)

    def _measure_scores(self) -> None:
        validation = self._trainer.data.validation
        assert validation
        splits = {"val": (validation.x, validation.y), "train": self._frames.training_samples}
        with np.errstate(all="ignore"):
            metrics = {prefix: self._model.evaluate(*samples) for prefix, samples in splits.items()}
        self._set_scores({f"{prefix}_{name}": value for prefix in splits for name, value in metrics[prefix].items()})

    def _set_scores(self, metrics: Mapping[str, float]) -> None:
        self._evaluation_count = len(self._model.history.evaluations)
        metric = self._frames.metric
        label = "R²" if metric == "r2" else metric
        labels = {f"val_{metric}": f"Validation {label}", f"train_{metric}": f"Training {label}"}
        labels["val_loss"] = "Validation loss"
        self.scores = {
            label: format_metric(name, metrics[name]) if name in metrics else "–" for name, label in labels.items()
        }

    def _describe_progress(self, is_exact: bool) -> dict[str, Any]:
        trainer = self._trainer
        progress = {
            "status": trainer.status,
            "error": trainer.error,
            "step": trainer.step,
            "stepCount": trainer.recipe.steps,
            "scores": self.scores,
            "isExact": is_exact,
            "hasFrame": self._has_frame,
            "query": self.config.to_query(),
        }
        return {"progress": progress} | self._describe_live_settings()

    def _describe_live_settings(self) -> dict[str, Any]:
        recipe = self._trainer.recipe.apply_changes(self._trainer.displayed_step)
        return {"liveSettings": {"learning_rate": recipe.peak_learning_rate, "dropout": recipe.dropout}}

    def _publish_frame(self, run: Run | None, *, with_predictions: bool = True, is_exact: bool = False) -> None:
        with np.errstate(all="ignore"):
            source = self._frames.build_source(run)
            # A curve is the slowest chart to draw, and gains a point only in every other frame or so.
            alternates_curves = self._is_planar and run is not None
            charts = self._frames.build_charts(source, self._findings, self.pinned, alternates_curves=alternates_curves)
            charts |= self._frames.build_prediction_charts(source) if with_predictions else {}
        config = self.config.with_recipe(self.config.recipe.apply_changes(self._trainer.step))
        self._has_frame = True
        values = {
            "charts": list(charts),
            **self._describe_progress(is_exact),
            "findings": [describe_finding(finding, config) for finding in self._findings],
            "verdict": self._verdict,
        }
        for name, chart in charts.items():
            values |= encode_chart(name, chart)
        self._publish(values)

    def _publish(self, values: Mapping[str, Any]) -> None:
        with self._publish_lock:
            if not self._trainer.is_closed:
                self._store.publish(values)
