"""Trains one model in a thread, under the page's controls.

A pause interrupts `fit`, and playing resumes it. The result is therefore that of one uninterrupted fit, and between
the two the model is consistent, as after Ctrl-C: it can predict, be diagnosed and be saved.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal, Protocol, TypeVar

from glassnet.data import Dataset
from glassnet.model import Model
from glassnet.networks import Recipe, fit
from glassnet.training import Callback, DivergenceError, Run

ResultT = TypeVar("ResultT")
TrainerStatus = Literal["paused", "training", "replaying", "finished", "diverged", "failed"]

_CHUNKS_PER_SECOND = 30  # at a limited speed
_MAX_LAG_SECONDS = 0.25  # that training makes up for, after it has fallen behind its speed


class TrainingObserver(Protocol):
    """Its methods are called in the trainer's thread."""

    @property
    def is_diagnosis_due(self) -> bool: ...

    def show_progress(self, run: Run, is_ahead: bool) -> None:
        """Called between steps. `is_ahead` is whether training is about to wait for its speed limit."""

    def show_result(self) -> None:
        """Called when training has paused or ended."""

    def update_diagnosis(self) -> None: ...

    def show_status(self) -> None: ...


class _PauseRequest(Exception):
    pass


class Trainer(Callback):
    """`replay_step` is a step to reach at full speed, before the controls apply."""

    def __init__(self, model: Model, recipe: Recipe, data: Dataset, speed: int | None, replay_step: int = 0) -> None:
        self.model, self.recipe, self.data = model, recipe, data
        self.speed, self.replay_step = speed, replay_step
        self.step = 0
        self.error: str | None = None
        self.is_closed = False
        self._is_playing = False
        self._pause_step = replay_step
        self._outcome: TrainerStatus | None = None
        self._jobs: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._is_started = False
        self._due_time = 0.0
        self._shown_state: tuple[int, TrainerStatus] | None = None

    @property
    def has_ended(self) -> bool:
        return self._outcome is not None

    @property
    def displayed_step(self) -> int:
        """The step that the controls refer to, which a replay has yet to reach."""
        return max(self.step, self.replay_step)

    @property
    def status(self) -> TrainerStatus:
        if self._outcome:
            return self._outcome
        return "replaying" if self.step < self.replay_step else "training" if self._is_playing else "paused"

    def start(self, observer: TrainingObserver, is_playing: bool) -> None:
        self._observer, self._is_playing = observer, is_playing
        self._thread.start()

    def set_playing(self, is_playing: bool) -> None:
        with self._changed:
            self._is_playing = is_playing
            self._changed.notify()

    def set_speed(self, speed: int | None) -> None:
        """In steps per second; `None` is no limit."""
        with self._changed:
            self.speed, self._due_time = speed, 0.0
            self._changed.notify()

    def request_step(self) -> None:
        with self._changed:
            self._is_playing, self._pause_step = False, max(self._pause_step, self.step) + 1
            self._changed.notify()

    def call(self, job: Callable[[], ResultT]) -> ResultT:
        """Runs `job` in the trainer's thread, while the model is consistent."""
        future: Future[ResultT] = Future()
        with self._changed:
            if self.is_closed:
                raise ValueError("The network was replaced meanwhile. Try again.")
            self._jobs.append((job, future))
            self._changed.notify()
        return future.result()

    def close(self, *, wait: bool = False) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify()
        if wait:
            self._thread.join()

    @property
    def _should_train(self) -> bool:
        return not (self.has_ended or self.is_closed) and (self._is_playing or self.step < self._pause_step)

    @property
    def _should_interrupt(self) -> bool:
        return bool(self._jobs) or not self._should_train

    @property
    def _is_result_due(self) -> bool:
        return not (self._should_train or self.is_closed) and self._shown_state != (self.step, self.status)

    def _serve(self) -> None:
        self._advance(self._record_initial_state)
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._jobs or self._should_train or self._is_result_due or self.is_closed
                )
            if self._is_result_due:
                self._advance(self._show_result)
            elif self._jobs:
                job, future = self._jobs.popleft()
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)
            elif self.is_closed:
                return
            elif self._should_train:
                self._advance(self._train)

    def _advance(self, action: Callable[[], None]) -> None:
        """Any error ends this training, and not the app."""
        try:
            action()
        except Exception as error:
            if not isinstance(error, ValueError | MemoryError):
                logging.getLogger(__name__).exception("Training failed.")
            self._outcome, self.error = "failed", f"Training failed. {error}"
            self._shown_state = self.step, self.status
            self._observer.show_status()

    def _record_initial_state(self) -> None:
        self._resume_fit()
        self._is_started = True
        if not (self.replay_step or self.is_closed):
            self._show_result()

    def _show_result(self) -> None:
        self._shown_state = self.step, self.status
        self._observer.show_result()

    def _train(self) -> None:
        self._resume_fit()
        if self._should_train and self._observer.is_diagnosis_due:
            self._observer.update_diagnosis()

    def _resume_fit(self) -> None:
        try:
            fit(self.model, self.recipe, self.data, [self], resume=True)
            self._outcome = "finished"
        except _PauseRequest:
            pass
        except DivergenceError as error:
            self._outcome, self.error = "diverged", error.event
        self.step = self.model.step

    def next_pause(self, run: Run) -> int | None:
        if not self._is_started:  # the only hook that runs after the first snapshot and before the first step
            raise _PauseRequest
        if run.step < self.replay_step:
            return self.replay_step
        if not self._is_playing:
            return max(self._pause_step, run.step + 1)
        return self.speed and run.step + max(self.speed // _CHUNKS_PER_SECOND, 1)

    def on_progress(self, run: Run) -> None:
        step_count, self.step = run.step - self.step, run.step
        if run.step == run.last_step:
            return
        if self.status == "training" and not self._should_interrupt:
            if speed := self.speed:
                self._due_time = max(self._due_time, time.monotonic() - _MAX_LAG_SECONDS) + step_count / speed
            if step_count:
                self._observer.show_progress(run, self._due_time > time.monotonic())
            with self._changed:
                timeout = self._due_time - time.monotonic()
                self._changed.wait_for(lambda: self._should_interrupt or not self._due_time, timeout)
        if self._should_interrupt or (step_count and self._observer.is_diagnosis_due):
            raise _PauseRequest
