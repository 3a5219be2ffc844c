"""The outcome of training, which every check depends on: a problem is reported only if it lowers the score."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from glassnet.data.config import SplitRule
from glassnet.diagnosis.layer_statistics import LayerStatistics
from glassnet.optim.registry import OPTIMIZERS
from glassnet.recording.data_profile import MIN_RELIABLE_SAMPLE_COUNT, SUFFICIENT_SKILL
from glassnet.recording.model_source import load_model_source
from glassnet.utils.locks import cached_property

_MIN_SIGNIFICANT_GAP = 0.09  # in skill score
_MAX_CHANCE_SKILL = 0.08
_MIN_LARGE_GAP = 0.25
_METRIC_TITLES = {"accuracy": "accuracy", "r2": "R²", "d2": "D²"}
_MAX_FITTING_LOSS_RATIO = 0.8  # of the last training loss to that of the weights that early stopping restored


class DiagnosisContext:
    """The inputs of the checks. A skill score is a score rescaled so that chance level is 0 and a perfect model 1.

    holdout_metrics: the metrics on data from the caller, with the number of samples as "sample_count", and
        optionally "target_mean".
    """

    def __init__(self, model: Any, holdout_metrics: Mapping[str, float] | None = None) -> None:
        self.source = load_model_source(model)
        self.history, self.recording = self.source.history, self.source.recording
        self.fit_summary, self.statistics = self.recording.setup, LayerStatistics(self.recording)
        self.profile = profile = self.recording.facts
        self.snapshots = [snapshot for snapshot in self.recording.moments if not snapshot.diverged]
        self.diverged_snapshot = next((snapshot for snapshot in self.recording.moments if snapshot.diverged), None)
        self.has_diverged = self.diverged_snapshot is not None
        self.is_classification = bool(profile.class_fractions)
        self.metric = "accuracy" if self.is_classification else "d2" if profile.quantile else "r2"
        self.validation_score = profile.validation_score
        self.validation_sample_count = profile.scored_sample_counts[1] or self.fit_summary.validation_sample_count
        is_comparable = profile.training_score is not None and not profile.is_imbalanced
        if holdout_metrics and self.validation_score is None and is_comparable:
            self.validation_score = holdout_metrics.get(self.metric)
            self.validation_sample_count = int(holdout_metrics["sample_count"])
        self.training_skill = self.compute_skill(profile.training_score)
        self.validation_skill = self.compute_skill(self.validation_score)
        settings, run = self.history.settings, self.source.run
        split_rule = SplitRule(settings.get("split", "random"), settings.get("split_column"))
        self.split_rule = run.data_config.split_rule if run else split_rule
        self.split_kind = self.split_rule.kind
        self.baseline_score = self._select_baseline_score()
        self.baseline_skill = self.compute_skill(self.baseline_score)
        self.has_few_samples = 0 < profile.sample_count < MIN_RELIABLE_SAMPLE_COUNT
        self._holdout_metrics = holdout_metrics or {}

    def _select_baseline_score(self) -> float | None:
        """The baselines are scored on random rows, where recognizing a group or a period inflates a score.

        A kernel model always can. So can a linear model with enough features, if the network does.
        """
        if self.split_kind == "random":
            return self.profile.baseline_score
        return None if self._memorizes_groups else self.profile.linear_score

    @cached_property
    def _memorizes_groups(self) -> bool:
        """Whether, under a split by group or time, the network can fit its training rows but does not generalize."""
        if self.split_kind == "random" or self.has_diverged:
            return False
        if self.has_large_gap(self.validation_skill, self.validation_sample_count):
            return True
        losses = {entry.step: entry.metrics.get("train_loss", math.nan) for entry in self.history.evaluations}
        restored_step = self.history.best_step
        return restored_step in losses and bool(losses[max(losses)] < _MAX_FITTING_LOSS_RATIO * losses[restored_step])

    @property
    def test_score(self) -> float | None:
        """That of a run, by its test set or by cross-validation. No fix may depend on it."""
        results = self.source.run.results if self.source.run else {}
        if self.profile.quantile:
            name = "pinball_loss" if "test_pinball_loss" in results else "mae"
            loss, constant_loss = results.get(f"test_{name}"), results.get(f"baseline_{name}")
            return 1 - loss / constant_loss if loss is not None and constant_loss else None
        return results.get("test_balanced_accuracy" if self.profile.is_imbalanced else f"test_{self.metric}")

    @property
    def heldout_scores(self) -> dict[str, float]:
        """By the name of the split."""
        provided_score = self._holdout_metrics.get("balanced_accuracy" if self.profile.is_imbalanced else self.metric)
        scores = {"validation": self.validation_score, "held-out": provided_score, "test": self.test_score}
        return {split: score for split, score in scores.items() if score is not None}

    @property
    def heldout_skill(self) -> float | None:
        """The lowest of those splits."""
        return self.compute_skill(min(self.heldout_scores.values(), default=None))

    @property
    def target_shift(self) -> float:
        """As in `DataProfile`, or for the caller's data if the fit had no validation data."""
        profile, mean = self.profile, self._holdout_metrics.get("target_mean")
        if profile.validation_score is not None or mean is None or not profile.target_std:
            return profile.target_shift
        return abs(mean - (profile.target_mean or 0)) / profile.target_std

    @property
    def planned_step_count(self) -> int:
        """The number of steps that training took, or would have taken if it had not diverged."""
        settings, fit_summary = self.history.settings, self.fit_summary
        if not self.has_diverged:
            return max(self.snapshots[-1].step, self.source.monitor.step if self.source.monitor else 1)
        if self.source.monitor:
            return int(self.source.monitor.step)
        batch_count = math.ceil(fit_summary.training_sample_count / fit_summary.batch_size)
        return int(settings.get("steps") or (settings.get("epochs") or 1) * batch_count)

    def has_large_gap(self, heldout_skill: float | None, sample_count: int) -> bool:
        if self.training_skill is None or heldout_skill is None or self.training_skill < _MIN_LARGE_GAP:
            return False
        min_gap = max(_MIN_LARGE_GAP, 2.5 * self.compute_standard_error(heldout_skill, sample_count))
        return self.training_skill - heldout_skill > min_gap

    def format_gap(self, heldout_score: float, split: str) -> str:
        name, training_text = self.score_name.capitalize(), self.format_score(self.profile.training_score or 0)
        return f"{name} is {training_text} on training rows but {self.format_score(heldout_score)} on {split} rows."

    @property
    def gap_text(self) -> str:
        return self.format_gap(self.validation_score or 0, "validation")

    def compute_skill(self, score: float | None) -> float | None:
        if score is None or self.profile.chance_score >= 1:
            return None
        if self.profile.quantile:  # D² is linear in the errors, whereas the thresholds are for squared errors
            score = 1 - (1 - max(score, -1)) ** 2
        chance_score = self.profile.chance_score
        return max((score - chance_score) / (1 - chance_score), -1.0) if math.isfinite(score) else -1.0

    def compute_standard_error(self, skill: float, sample_count: int) -> float:
        """The standard error of a skill score that was measured on `sample_count` samples."""
        chance_score, skill = self.profile.chance_score, min(max(skill, 0.0), 0.98)
        if not self.is_classification:
            return 2 * (1 - skill) * math.sqrt(max(skill, 0.1) / max(sample_count, 1))
        score = chance_score + skill * (1 - chance_score)
        return math.sqrt(score * (1 - score) / max(sample_count, 1)) / (1 - chance_score)

    @cached_property
    def is_below_baseline(self) -> bool:
        """Whether the training score is significantly below the baseline model's held-out score."""
        if self.has_diverged:
            return True
        if self.training_skill is None:
            return self.final_loss_ratio > 0.9 and self.snapshots[-1].step >= 100
        if self.fails_to_fit:
            return True
        if self.has_few_samples:  # both models are scored on all samples, so there is no sampling error
            return self.baseline_gap > _MIN_SIGNIFICANT_GAP
        midpoint = self.training_skill + self.baseline_gap / 2
        standard_error = self.compute_standard_error(midpoint, self.profile.scored_sample_counts[0])
        return self.baseline_gap > max(_MIN_SIGNIFICANT_GAP, 2 * standard_error)

    @property
    def fails_to_fit(self) -> bool:
        """Whether the training score is poor by itself, where no baseline model shows what is possible."""
        if self.training_skill is None or (self.baseline_skill or 0) > _MAX_CHANCE_SKILL or self._memorizes_groups:
            return False
        if self.has_few_samples:
            can_interpolate = self.statistics.weight_count >= self.profile.sample_count
            return self.training_skill < (0.75 if can_interpolate else _MAX_CHANCE_SKILL)
        return self.baseline_skill is None and self.training_skill < _MAX_CHANCE_SKILL

    @property
    def baseline_gap(self) -> float:
        """The baseline's skill score minus the network's."""
        if self.baseline_skill is None or self.training_skill is None:
            return 0.0
        # If the validation score is the higher, either may be sampling error, so the two are averaged.
        higher_skill = max(self.training_skill, self.validation_skill or -1)
        return max(self.baseline_skill, 0) - (self.training_skill + higher_skill) / 2

    @cached_property
    def is_near_or_below_baseline(self) -> bool:
        if self.is_below_baseline or self.training_skill is None:
            return self.is_below_baseline or self.final_loss_ratio > 0.5
        lower_skill = min(self.training_skill, 1.0 if self.validation_skill is None else self.validation_skill)
        baseline_skill = max(self.baseline_skill or 0, 0)
        return lower_skill < min(SUFFICIENT_SKILL, baseline_skill + 0.4 * (1 - baseline_skill))

    @cached_property
    def is_at_chance_level(self) -> bool:
        if self.validation_skill is None:
            return self._is_within_chance(self.training_skill, self.profile.scored_sample_counts[0])
        return self._is_within_chance(self.validation_skill, self.validation_sample_count)

    @cached_property
    def is_baseline_at_chance_level(self) -> bool:
        sample_count = self.profile.scored_sample_counts[0] if self.profile.is_imbalanced else self.profile.sample_count
        return self._is_within_chance(self.baseline_skill, sample_count)

    def _is_within_chance(self, skill: float | None, sample_count: int) -> bool:
        if skill is None:
            return False
        return skill < min(max(_MAX_CHANCE_SKILL, 2.5 * self.compute_standard_error(0, sample_count)), 0.25)

    def exceeds_threshold(self, value: float, weak_threshold: float, strong_threshold: float) -> bool:
        """`weak_threshold` applies below the baseline, and `strong_threshold` unless the score is clearly above it."""
        if value >= weak_threshold and self.is_below_baseline:
            return True
        return value >= strong_threshold and self.is_near_or_below_baseline

    @property
    def final_loss_ratio(self) -> float:
        """The final loss divided by the initial loss."""
        initial_loss, final_loss = self.snapshots[0].loss, self.snapshots[-1].loss
        return final_loss / initial_loss if initial_loss > 0 else 0.0

    @cached_property
    def peak_loss_ratio(self) -> float:
        """The maximum recorded loss divided by the initial loss."""
        losses = np.array([snapshot.loss for snapshot in self.snapshots])
        return float(np.nan_to_num(losses, nan=np.inf, posinf=np.inf).max() / losses[0]) if losses[0] > 0 else 1.0

    @cached_property
    def default_learning_rate(self) -> float | None:
        """That of the preset for this optimizer, which works for most small networks."""
        for build_optimizer in OPTIMIZERS.values():
            optimizer = build_optimizer()
            if type(optimizer).__name__ == self.fit_summary.optimizer and not callable(optimizer.learning_rate):
                return optimizer.learning_rate
        return None

    def format_score(self, score: float) -> str:
        return f"{score:.1%}" if self.is_classification else f"{score:.3g}"

    @property
    def score_name(self) -> str:
        return "balanced accuracy" if self.profile.is_imbalanced else _METRIC_TITLES[self.metric]

    @property
    def outcome_text(self) -> str:
        """A sentence that states how training ended."""
        if self.diverged_snapshot:
            return f"Training diverged at step {self.diverged_snapshot.step:,}."
        if self.profile.training_score is None:
            return f"The loss went from {self.snapshots[0].loss:.3g} to {self.snapshots[-1].loss:.3g}."
        split, score = "Training", self.profile.training_score
        if not self.is_below_baseline and self.validation_score is not None:
            split, score = "Validation", self.validation_score
        text = f"{split} {self.score_name} is {self.format_score(score)}"
        if self.baseline_score is None or self.is_baseline_at_chance_level:
            return f"{text}, where guessing gives {self.format_score(self.profile.chance_score)}."
        baseline_text = self.format_score(self.baseline_score)
        return f"{text}, where a simple model gets {baseline_text} on rows that it has not seen."

    @cached_property
    def validation_metrics(self) -> dict[int, Mapping[str, float]]:
        """The metrics by step. For earlier fits, only those that the snapshots contain are available."""
        earlier_snapshots = [snapshot for snapshot in self.snapshots if snapshot.step <= self.history.first_step]
        metrics_by_step = {entry.step: entry.metrics for entry in (*earlier_snapshots, *self.history.evaluations)}
        return {step: metrics for step, metrics in metrics_by_step.items() if "val_loss" in metrics}

    def get_validation_curve(self, name: str) -> list[float]:
        return [metrics[name] for metrics in self.validation_metrics.values() if name in metrics]

    def format_column(self, feature_index: int) -> str:
        """The name of the table column from which a feature is computed, or else the feature's index."""
        features = self.source.preprocessing.features if self.source.preprocessing else ()
        return repr(features[feature_index].column) if feature_index < len(features) else str(feature_index)
