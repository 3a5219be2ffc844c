"""The outcome of fine-tuning a backbone, which the history of the head's fit stores."""

from __future__ import annotations

from typing import TypedDict

from glassnet.training.history import History
from glassnet.training.progress_bar import format_metrics
from glassnet.utils.text import format_count

FINE_TUNING_SUFFIX = ".fine-tuning.safetensors"
"""Replaces that of the checkpoint, for the file that holds an unfinished fine-tuning stage."""
OUTCOME_KEY = "fine_tuning"
"""In `History.settings`."""


class FineTuningOutcome(TypedDict):
    kept: bool
    steps: int
    seconds: float
    before: dict[str, float]
    """The validation metrics of the head on the frozen backbone."""
    after: dict[str, float]
    """Those of the best epoch. Empty if training diverged in the first."""


def compare_stages(head_history: History, history: History) -> FineTuningOutcome:
    """Fine-tuning is kept if its validation loss is lower, and its accuracy is not."""
    before, after = _get_validation_metrics(head_history), _get_validation_metrics(history)
    is_kept = bool(after) and after["loss"] < before["loss"] and after.get("accuracy", 1) >= before.get("accuracy", 1)
    step_count = len(history.batch_losses)
    return FineTuningOutcome(kept=is_kept, steps=step_count, seconds=history.seconds, before=before, after=after)


def describe_fine_tuning(outcome: FineTuningOutcome) -> str:
    before, after = format_metrics(outcome["before"]), format_metrics(outcome["after"]) or "diverged"
    return (
        f"Fine-tuned for {format_count(outcome['steps'], 'step')} in {outcome['seconds']:.1f} s, and "
        f"{'kept' if outcome['kept'] else 'discarded'} the result. Validation before: {before}; after: {after}."
    )


def _get_validation_metrics(history: History) -> dict[str, float]:
    """Those of the weights that the fit ended with."""
    evaluations = [evaluation for evaluation in history.evaluations if history.best_step in (None, evaluation.step)]
    metrics = evaluations[-1].metrics if evaluations else {}
    return {name.removeprefix("val_"): value for name, value in metrics.items() if name.startswith("val_")}
