"""The arguments of `Model.fit`, validated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from glassnet.training.callbacks import Callback, Callbacks, EarlyStopping, index_callbacks_by_name
from glassnet.training.fit_data import ClassWeight
from glassnet.utils.validation import validate_float, validate_int

EvaluationInterval = int | Literal["geometric"]
DEFAULT_EPOCHS = 10
DEFAULT_VALIDATION_SPLIT = 0.1


@dataclass
class FitConfig:
    epochs: int | None
    steps: int | None
    batch_size: int | None
    shuffle: bool
    evaluate_every: EvaluationInterval | None
    validation_split: float | None
    has_validation_data: bool
    class_weight: ClassWeight | None
    callbacks: Mapping[str, Callback]
    record: bool | int

    def __post_init__(self) -> None:
        if self.epochs is not None and self.steps is not None:
            raise ValueError("epochs and steps are mutually exclusive. Specify only one.")
        if self.epochs is None and self.steps is None:
            self.epochs = DEFAULT_EPOCHS
        for name in ("epochs", "steps", "batch_size", "evaluate_every"):
            if (value := getattr(self, name)) is not None and (name, value) != ("evaluate_every", "geometric"):
                setattr(self, name, validate_int(name, value))
        if self.record and self.record is not True:
            self.record = validate_int("record", self.record, min_value=2)
        split = self.validation_split
        if self.has_validation_data and split:
            raise ValueError("validation_data and validation_split are mutually exclusive. Specify only one.")
        monitors = [callback.monitor for callback in self._early_stopping_callbacks]
        if not self.has_validation_data and any(monitor.startswith("val_") for monitor in monitors):
            split = split or DEFAULT_VALIDATION_SPLIT
        self.validation_split = validate_float("validation_split", split, upper_bound=1) if split else None

    @property
    def _early_stopping_callbacks(self) -> list[EarlyStopping]:
        return [callback for callback in self.callbacks.values() if isinstance(callback, EarlyStopping)]

    def to_settings(self, sample_count: int) -> dict[str, Any]:
        """Returns the arguments that determine the result, as JSON data. The keys are stored in the model file."""
        stopping = next(iter(self._early_stopping_callbacks), None)
        class_weight: object = self.class_weight
        if isinstance(class_weight, Mapping):
            class_weight = {str(label): float(weight) for label, weight in class_weight.items()}
        return {
            "epochs": self.epochs,
            "steps": self.steps,
            "batch_size": self.batch_size,
            "evaluate_every": self.evaluate_every,
            "shuffle": bool(self.shuffle),
            "early_stopping": stopping
            and {"patience": stopping.patience, "monitor": stopping.monitor, "min_delta": stopping.min_delta},
            "validation_split": self.validation_split,
            "rows": sample_count,
            "class_weight": class_weight,
        }


def collect_callbacks(
    callbacks: Callbacks | None, early_stopping: int | EarlyStopping | None, progress_callback: Callback | None
) -> dict[str, Callback]:
    """Returns all callbacks by name, including the one that `early_stopping` implies."""
    if isinstance(callbacks, Callback) or callable(callbacks):
        raise TypeError("callbacks must be a list. Pass callbacks=[...].")
    all_callbacks = list(callbacks or ())
    if isinstance(early_stopping, EarlyStopping):
        all_callbacks.append(early_stopping)
    elif early_stopping is not None and early_stopping is not False:
        all_callbacks.append(EarlyStopping() if early_stopping is True else EarlyStopping(early_stopping))
    if progress_callback:  # `on_end` is called in reverse order, so this one sees the step of the restored weights
        all_callbacks.insert(0, progress_callback)
    return index_callbacks_by_name(all_callbacks)
