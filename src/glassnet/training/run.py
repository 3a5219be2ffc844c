"""`Run`: the progress of one fit, which the training loop updates and callbacks read."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from glassnet.training.history import History

if TYPE_CHECKING:  # a prediction imports this package, but not the optimizers
    from glassnet.training.state import TrainingState
    from glassnet.training.train_step import BoundTrainStep


class Run:
    """One call of `fit`, as it is exposed to callbacks. Steps are counted from the model's first.

    Attributes:
        model: The `Model` that is being trained.
        step: The number of steps completed.
        metrics: Those of the latest evaluation, such as "loss" and "val_accuracy".
        losses: The loss of each step in the latest chunk, with shape (step_count,).
    """

    def __init__(
        self, model: Any, state: TrainingState, train_step: BoundTrainStep, history: History, last_step: int
    ) -> None:
        self.model, self.state, self.train_step, self.history = model, state, train_step, history
        self.first_step, self.last_step = history.first_step, last_step
        batch_losses = history.batch_losses
        self.step = self.first_step + len(batch_losses)
        self.losses = batch_losses[-1:]
        self.metrics = history.evaluations[-1].metrics if history.evaluations else {}
        self.is_stopped = False
        self._start_time = time.perf_counter() - history.seconds

    @property
    def epoch(self) -> float:
        """The number of epochs completed, including a fraction of the current one."""
        return self.train_step.sampler.count_epochs(self.step)

    @property
    def loss(self) -> float:
        """The mean loss over the latest chunk of steps."""
        return float(self.losses.mean(dtype=np.float64)) if len(self.losses) else math.nan

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start_time

    def stop(self) -> None:
        """Ends training before the next step."""
        self.is_stopped = True
