"""Computes a `DataProfile`. The expensive baselines are skipped if the network's scores are already sufficient."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from glassnet.graph.node import Array
from glassnet.metrics import compute_r2
from glassnet.metrics.sample_scores import compute_sample_regression_scores
from glassnet.recording.data_profile import MIN_RELIABLE_SAMPLE_COUNT, SUFFICIENT_SKILL, DataProfile
from glassnet.training.objective import EncodedData
from glassnet.training.recorder.baseline_models import (
    build_features,
    compute_explained_variance,
    predict_with_baselines,
)
from glassnet.training.recorder.samples import ProfileSample
from glassnet.utils.locks import cached_property

_MIN_CLASS_SAMPLE_COUNT = 5
_MIN_DISTINCT_ROW_COUNT = 1e6  # that a table must be able to hold for equal rows to be unlikely
_MAX_CLASS_COUNT = 1000  # above it, the subset has too few samples per class
_MIN_CHUNK_SIZE = 64
_MAX_SCALE_ELEMENT_COUNT = 2**17
_MIN_LEAKAGE_R2 = 0.9

Recalls = tuple[float | None, ...]


class ProfiledModel(Protocol):
    """A network with fixed weights, in any library."""

    @property
    def is_regression(self) -> bool:
        """Whether it has one output, which predicts a target of the same shape."""

    @property
    def is_images(self) -> bool: ...

    def get_labels(self, batch: EncodedData) -> Array:
        """The class index of each sample."""

    def convert_inputs(self, batch: EncodedData) -> list[Array]:
        """Each input as the network gets it, for the baselines. An empty list disables them and the leakage check."""

    def compute_outputs(self, batch: EncodedData) -> Array: ...

    def compute_first_kernel_inputs(self, batch: EncodedData) -> Array | None: ...


class DataProfiler:
    """`metrics` is the evaluation of `model`, or empty. At most `max_sample_count` samples get a forward pass."""

    def __init__(
        self, model: ProfiledModel, sample: ProfileSample, metrics: Mapping[str, float], max_sample_count: int
    ) -> None:
        self._model, self._sample, self._metrics, self._batch = model, sample, metrics, sample.training
        self._max_sample_count = max(max_sample_count, MIN_RELIABLE_SAMPLE_COUNT)
        self._has_classes = bool(sample.class_fractions.size)
        self._profile = DataProfile(sample_count=len(self._batch))

    def compute_profile(self) -> DataProfile:
        profile, sample = self._profile, self._sample
        if len(self._batch) < 2:
            return profile
        if len(self._batch) < MIN_RELIABLE_SAMPLE_COUNT:
            self._sample = sample = replace(sample, is_imbalanced=False, overlap_fraction=None)
        profile.feature_shifts, profile.target_shift = sample.feature_shifts, sample.target_shift
        profile.class_fractions = tuple(sample.class_fractions.tolist())
        profile.is_imbalanced, profile.quantile = sample.is_imbalanced, sample.quantile
        profile.chance_score = self._compute_chance_score()
        profile.overlap_fraction, profile.duplicate_fraction = sample.overlap_fraction, sample.duplicate_fraction
        if sample.overlap_fraction and not self._is_single_column:
            profile.is_high_cardinality = _is_high_cardinality(self._batch.x)
        self._measure_input_scales()

        is_regression = self._model.is_regression
        is_classification = 0 < sample.class_fractions.size <= _MAX_CLASS_COUNT and profile.chance_score < 1
        if not (is_regression or is_classification):
            return profile
        if sample.is_imbalanced:
            self._measure_balanced_scores()
        else:
            self._measure_scores()
        scores = [score for score in (profile.training_score, profile.validation_score) if score is not None]
        if not all(map(self._is_sufficient, scores)) and (inputs := self._model.convert_inputs(self._batch)):
            baseline_scores = self._score_baselines(inputs)
            profile.linear_score, profile.baseline_score = baseline_scores[0], max(baseline_scores)
        if is_regression:
            self._measure_target_distribution()
        if len(self._batch.x) == 1 and self._batch.x[0].ndim == 2 and self._model.convert_inputs(self._batch):
            self._measure_leakage()
        return profile

    @cached_property
    def _feature_columns(self) -> Array:
        """An identifier of the column of each feature of the first input."""
        columns, feature_count = self._sample.feature_columns, self._batch.x[0][0].size
        return np.array(columns) if len(columns) == feature_count else np.arange(feature_count)

    @cached_property
    def _is_single_column(self) -> bool:
        """Then rows are often equal by chance, and the column is the only possible cause of the target."""
        features = self._batch.x[0].reshape(len(self._batch), -1)
        return len(self._batch.x) == 1 and len(set(self._feature_columns[(features != features[0]).any(0)])) <= 1

    @cached_property
    def _targets(self) -> Array:
        """Shape (sample_count, output_count); one-hot for classification."""
        if self._has_classes:
            class_indices = np.arange(len(self._sample.class_fractions))
            return np.asarray(self._model.get_labels(self._batch)[:, None] == class_indices, float)
        return self._batch.y[0].reshape(len(self._batch), -1).astype(np.float64)

    def _compute_chance_score(self) -> float:
        if self._sample.is_imbalanced:
            return 1 / max(len(_count_scorable_classes(self._model.get_labels(self._batch))), 1)
        return float(self._sample.class_fractions.max(initial=0))

    def _is_sufficient(self, score: float) -> bool:
        return score >= self._profile.chance_score + SUFFICIENT_SKILL * (1 - self._profile.chance_score)

    def _compute_outputs(self, batch: EncodedData, start: int = 0, stop: int | None = None) -> Array:
        """Shape (sample_count, output_count). A single binary logit is expanded to two columns."""
        indices = np.arange(min(len(batch), self._max_sample_count))[start:stop]
        chunk_size = max(_MIN_CHUNK_SIZE, self._max_sample_count // 4)
        chunks = map(batch.copy_samples, np.split(indices, range(chunk_size, len(indices), chunk_size)))
        outputs = np.concatenate([self._model.compute_outputs(chunk) for chunk in chunks])
        outputs = outputs.reshape(len(outputs), -1)
        return np.concatenate([0 * outputs, outputs], 1) if self._has_classes and outputs.shape[1] == 1 else outputs

    def _compute_score(self, outputs: Array) -> float:
        targets = self._targets[: len(outputs)]
        if self._sample.is_imbalanced:
            return _average_recalls(_compute_recalls(outputs / np.maximum(targets.mean(0), 1e-3), targets.argmax(1)))
        if self._has_classes:
            return float(np.mean(outputs.argmax(1) == targets.argmax(1)))
        if (quantile := self._sample.quantile) is not None:
            return float(compute_sample_regression_scores(targets, outputs, quantile).mean())
        return compute_r2(targets, outputs)

    def _score_baselines(self, inputs: list[Array]) -> list[float]:
        predictions = list(predict_with_baselines(build_features(inputs), self._targets))
        if (quantile := self._sample.quantile) is not None:  # the baselines estimate the mean
            predictions = [means + np.quantile(self._targets - means, quantile, axis=0) for means in predictions]
        return list(map(self._compute_score, predictions))

    def _measure_scores(self) -> None:
        metric_name = "accuracy" if self._has_classes else "d2" if self._sample.quantile else "r2"
        score, sample_count = self._metrics.get(f"train_{metric_name}"), len(self._batch)
        if score is None:
            outputs = self._compute_outputs(self._batch, stop=_MIN_CHUNK_SIZE)
            has_more_samples = min(len(self._batch), self._max_sample_count) > _MIN_CHUNK_SIZE
            if has_more_samples and not self._is_sufficient(self._compute_score(outputs)):
                outputs = np.concatenate([outputs, self._compute_outputs(self._batch, _MIN_CHUNK_SIZE)])
            score, sample_count = self._compute_score(outputs), len(outputs)
        self._profile.training_score = score
        self._profile.validation_score = self._metrics.get(f"val_{metric_name}")
        self._profile.scored_sample_counts = sample_count, 0

    def _measure_balanced_scores(self) -> None:
        profile, validation_count = self._profile, 0
        profile.training_score, class_counts = self._measure_recalls(self._sample.scored_training or self._batch)
        training_count = _compute_effective_sample_size(class_counts)
        if self._sample.validation is not None:
            score, class_counts = self._measure_recalls(self._sample.validation)
            validation_count = _compute_effective_sample_size(class_counts)
            if len(class_counts) * profile.chance_score > 0.99:  # both splits score the same number of classes
                profile.validation_score = score
        profile.scored_sample_counts = training_count, validation_count

    def _measure_recalls(self, batch: EncodedData) -> tuple[float, Array]:
        """Updates the profile's recalls, and returns the balanced accuracy and the scorable classes' sample counts.

        The accuracy is the higher of those with and without the prior adjustment.
        """
        profile, priors = self._profile, self._sample.class_fractions
        logits = self._compute_outputs(batch)
        labels = self._model.get_labels(batch)[: len(logits)]
        recalls = _compute_recalls(logits, labels)
        adjusted_recalls = _compute_recalls(logits - np.log(np.where(priors > 0, priors, 1)), labels)
        profile.recalls = _fill_missing_recalls(recalls, profile.recalls)
        profile.prior_adjusted_recalls = _fill_missing_recalls(adjusted_recalls, profile.prior_adjusted_recalls)
        return max(_average_recalls(recalls), _average_recalls(adjusted_recalls)), _count_scorable_classes(labels)

    def _measure_input_scales(self) -> None:
        batch, raw_inputs = self._batch, self._batch.x[0]
        sample_count = min(max(_MAX_SCALE_ELEMENT_COUNT // raw_inputs[0].size, 8), 256, len(batch))
        inputs = self._model.compute_first_kernel_inputs(batch.copy_samples(np.arange(sample_count)))
        if inputs is None:
            return
        features = inputs.reshape(-1, inputs.shape[-1]).astype(np.float64)
        is_varying = np.ptp(features, axis=0) > 0
        if not is_varying.any():
            return
        profile, scales = self._profile, np.sqrt((features**2).mean(0))
        profile.input_scales = float(np.median(scales[is_varying])), float(scales.max())
        profile.input_offset = float(np.median(np.abs(features.mean(0))[is_varying] / features.std(0)[is_varying]))
        if not self._model.is_images and inputs.shape[1:] == raw_inputs.shape[1:]:
            profile.largest_feature_index = int(scales.argmax())

    def _measure_target_distribution(self) -> None:
        profile, targets = self._profile, self._batch.y[0].astype(np.float64)
        low, high = np.percentile(targets, [2, 98]).tolist()
        if len(targets) < MIN_RELIABLE_SAMPLE_COUNT:  # exact percentiles would disclose single samples
            low, high = float(f"{low:.2g}"), float(f"{high:.2g}")
        profile.target_range = low, high
        profile.target_mean, profile.target_std = float(targets.mean()), float(targets.std(0).mean())

    def _measure_leakage(self) -> None:
        profile, features = self._profile, self._batch.x[0]
        if len(features) < max(5 * self._targets.shape[1], MIN_RELIABLE_SAMPLE_COUNT) or self._is_single_column:
            return
        r2 = compute_explained_variance(features, self._targets, is_classification=self._has_classes)
        profile.leaking_feature_index, profile.leaking_feature_r2 = int(r2.argmax()), float(r2.max())
        profile.feature_count = len(r2)
        leaking_columns = self._feature_columns[r2 >= max(2 * r2.max() - 1.02, _MIN_LEAKAGE_R2)]
        remaining_indices = np.flatnonzero(~np.isin(self._feature_columns, leaking_columns))
        if r2.max() >= _MIN_LEAKAGE_R2 and remaining_indices.size:
            profile.score_without_leakage = max(self._score_baselines([features[:, remaining_indices]]))


def _count_scorable_classes(labels: Array) -> Array:
    """The sample counts of the classes that have enough samples for a recall."""
    counts = np.bincount(labels)
    return counts[counts >= _MIN_CLASS_SAMPLE_COUNT]


def _compute_effective_sample_size(class_counts: Array) -> int:
    """The size of a balanced sample whose mean recall has the same variance."""
    return int(len(class_counts) ** 2 / np.sum(1 / class_counts)) if len(class_counts) else 0


def _compute_recalls(scores: Array, labels: Array) -> Recalls:
    counts = np.bincount(labels, minlength=scores.shape[1])
    true_positives = np.bincount(labels, scores.argmax(1) == labels, scores.shape[1])
    return tuple(
        float(correct_count / count) if count >= _MIN_CLASS_SAMPLE_COUNT else None
        for correct_count, count in zip(true_positives, counts, strict=True)
    )


def _fill_missing_recalls(recalls: Recalls, defaults: Recalls) -> Recalls:
    pairs = zip(recalls, defaults or recalls, strict=True)
    return tuple(default if recall is None else recall for recall, default in pairs)


def _average_recalls(recalls: Recalls) -> float:
    return float(np.mean([recall for recall in recalls if recall is not None] or [0.0]))


def _is_high_cardinality(inputs: Sequence[Array]) -> bool:
    """Whether a feature is continuous, or at least 12 features have more than 8 distinct values."""
    table = np.concatenate([array[:256].reshape(len(array[:256]), -1) for array in inputs], 1)
    table = np.unique(table[:, :: math.ceil(table.shape[1] / 512)], axis=0)
    cardinalities = 1 + np.count_nonzero(np.diff(np.sort(table, 0), axis=0), 0)
    if len(table) < MIN_RELIABLE_SAMPLE_COUNT:
        return False
    if np.sum(cardinalities > 8) >= 12:
        return True
    is_continuous = cardinalities.max() >= 0.9 * len(table)
    return bool(is_continuous) and math.prod(map(_count_levels, table.T)) > _MIN_DISTINCT_ROW_COUNT


def _count_levels(values: Array) -> float:
    """The number of points of the regular grid that `values` lie on, as integers do, or else infinity."""
    gaps = np.diff(np.unique(values).astype(np.float64))
    if not gaps.size:
        return 1
    multiples = gaps / gaps.min()
    small_multiples = multiples[multiples < 50]  # the rounding error of a larger one is too high
    is_grid = np.abs(small_multiples - small_multiples.round()).max() < 0.1 and 8 * len(small_multiples) > len(gaps)
    return float(multiples.sum()) + 1 if is_grid else math.inf
