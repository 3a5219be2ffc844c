"""Code that runs between training steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from glassnet.graph.node import Array
from glassnet.training.run import Run
from glassnet.utils.validation import reject_class, validate_float, validate_int


class Callback:
    """Base class of callbacks. A function of the `Run` is a callback too, and is called on each evaluation."""

    name = ""
    """The key under which `state` is stored. By default, the name of the class."""

    def on_start(self, run: Run) -> None:
        """Called before the first step, also when a fit is resumed."""

    def state(self) -> Any:
        """Returns the state to restore on resume: dictionaries, lists, strings, numbers and arrays."""
        return None

    def on_resume(self, run: Run, state: Any) -> None:
        """Called after `on_start`, with the result of `state` from when the fit was interrupted."""

    def next_pause(self, run: Run) -> int | None:
        """Returns a later step after which `on_progress` must be called. Pausing never changes the weights."""
        return None

    def on_progress(self, run: Run) -> None:
        """Called after each chunk of steps: about every 0.1 seconds, and at each pause."""

    def on_evaluation(self, run: Run) -> None:
        """Called when `run.metrics` has new values."""

    def on_end(self, run: Run) -> None:
        """Called after the last step, also if training was stopped or interrupted, or has diverged."""


Callbacks = Sequence[Callback | Callable[[Run], object]]


class FunctionCallback(Callback):
    def __init__(self, function: Callable[[Run], object]) -> None:
        self.function, self.name = function, getattr(function, "__name__", "function")

    def on_evaluation(self, run: Run) -> None:
        self.function(run)


class BestWeights(NamedTuple):
    """The weights of the best evaluated step, by name."""

    step: int
    weights: Mapping[str, Array]

    @classmethod
    def from_run(cls, run: Run) -> BestWeights:
        return cls(run.step, {name: weight.value for name, weight in run.state.objective.network.weights.items()})

    def restore(self, run: Run) -> None:
        run.history.best_step = self.step
        for name, value in self.weights.items():
            run.state.objective.network.weights[name].value = value


class EarlyStopping(Callback):
    """Stops training when a metric no longer improves. The best weights are always restored at the end.

    Args:
        patience: The number of evaluations without improvement after which training stops.
        monitor: The metric. Accuracy, r2 and d2 are maximized, and all others are minimized.
        min_delta: The smallest change that counts as an improvement.
    """

    name = "early_stopping"

    def __init__(self, patience: int = 10, monitor: str = "val_loss", min_delta: float = 0.0) -> None:
        self.patience, self.min_delta = validate_int("patience", patience), validate_float("min_delta", min_delta)
        if monitor.startswith("test_"):
            raise ValueError(f"monitor={monitor!r} would leak the test set into training. Monitor a 'val_' metric.")
        self.monitor = monitor

    def on_start(self, run: Run) -> None:
        self._best_score = self._threshold = math.inf
        self._wait_count = 0
        self._best_weights: BestWeights | None = None

    def state(self) -> dict[str, Any]:
        step, weights = self._best_weights or (None, None)
        scores = {"best": self._best_score, "to_beat": self._threshold, "waited": self._wait_count}
        return scores | {"step": step, "weights": weights}

    def on_resume(self, run: Run, state: Mapping[str, Any]) -> None:
        self._best_score, self._threshold, self._wait_count = state["best"], state["to_beat"], state["waited"]
        self._best_weights = None if state.get("step") is None else BestWeights(state["step"], state["weights"])

    def on_evaluation(self, run: Run) -> None:
        if self.monitor not in run.metrics:
            raise ValueError(
                f"The early stopping metric monitor={self.monitor!r} is not available. Available metrics: "
                f"{', '.join(run.metrics)}."
            )
        is_maximized = self.monitor.endswith(("accuracy", "r2", "d2"))
        self._record_score(run, run.metrics[self.monitor] * (-1 if is_maximized else 1))
        if self._wait_count >= self.patience:
            run.stop()

    def _record_score(self, run: Run, score: float) -> None:
        """A lower `score` is better."""
        if score < self._best_score:
            self._best_score, self._best_weights = score, BestWeights.from_run(run)
        if score < self._threshold:
            self._threshold, self._wait_count = score - self.min_delta, 0
        else:
            self._wait_count += 1

    def on_end(self, run: Run) -> None:
        if self._best_weights:
            self._best_weights.restore(run)


def index_callbacks_by_name(callbacks: Callbacks) -> dict[str, Callback]:
    """Returns the callbacks in order, each under a unique name."""
    callbacks_by_name: dict[str, Callback] = {}
    for item in callbacks:
        reject_class(item, "a callback")
        if not isinstance(item, Callback) and not callable(item):
            raise TypeError(f"A callback must be a gn.Callback or a function of the Run, got {item!r}.")
        callback = item if isinstance(item, Callback) else FunctionCallback(item)
        name = str(callback.name or type(callback).__name__)
        while name in callbacks_by_name:
            name += "'"
        callbacks_by_name[name] = callback
    return callbacks_by_name
