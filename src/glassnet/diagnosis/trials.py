"""What an experiment needs of the layer that trains the copies, and what those implementations share."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from glassnet.diagnosis.context import DiagnosisContext
from glassnet.diagnosis.finding import Fix
from glassnet.graph.node import Array
from glassnet.metrics.sample_scores import compute_sample_accuracy, compute_sample_regression_scores

TIMEOUT_SECONDS = 10.0
_MAX_STEP_COUNT, _MAX_MULTIPLY_COUNT = 50_000, 2e10  # of one trial
MIN_SPLIT_SAMPLE_COUNT = 100


@dataclass(frozen=True)
class TrialBudget:
    """Step counts keep the trials reproducible. The deadline is in CPU time, which other programs do not use up."""

    step_count: int
    """That of the original training."""
    max_step_count: int
    deadline: float

    @classmethod
    def from_context(cls, context: DiagnosisContext) -> TrialBudget:
        multiply_count = sum(kernel.multiply_count for kernel in context.statistics.kernels)
        max_step_count = _MAX_MULTIPLY_COUNT / max(3 * multiply_count * context.fit_summary.batch_size, 1)
        deadline = time.thread_time() + TIMEOUT_SECONDS
        return cls(context.planned_step_count, int(min(max_step_count, _MAX_STEP_COUNT)), deadline)

    @property
    def is_expired(self) -> bool:
        return time.thread_time() > self.deadline

    def count_steps(self, fix: Fix) -> int:
        return int(min(self.step_count * fix.edits.get("duration_factor", 1), self.max_step_count))

    def check_deadline(self) -> None:
        if self.is_expired:
            raise TimeoutError(f"The experiments exceeded their timeout of {TIMEOUT_SECONDS:g} s.")


class TrialRunner(Protocol):
    """Trains copies of one model from its initial weights, with one seed."""

    has_holdout: bool
    """Whether the scores are on samples that the copies are not trained on."""

    def run_trial(self, fix: Fix, budget: TrialBudget) -> float | None:
        """Returns the score with `fix`: -inf if training diverges, and `None` if `fix` cannot be applied."""


def split_trial_indices(sample_count: int) -> tuple[Array, Array]:
    """The indices to train on and those to score. A small set is used whole for both."""
    indices = np.random.default_rng(0).permutation(sample_count)
    if sample_count < MIN_SPLIT_SAMPLE_COUNT:
        return indices, indices
    return indices[sample_count // 3 :], indices[: sample_count // 3]


def score_predictions(context: DiagnosisContext, targets: Array, predictions: Array) -> float:
    """The score that `context.score_name` names. For classification, both arrays have labels."""
    if context.is_classification:
        return float(compute_sample_accuracy(targets, predictions, is_balanced=context.profile.is_imbalanced).mean())
    if not np.isfinite(predictions).all():
        return -math.inf
    return float(compute_sample_regression_scores(targets, predictions, context.profile.quantile).mean())
