"""The specification of one model output: encodes targets for the loss, and decodes outputs into predictions."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from glassnet import graph as g
from glassnet.data.scaler import Scaler
from glassnet.graph import Placeholder, ShapeError
from glassnet.graph.node import Array
from glassnet.graph.shapes import require_static_shape
from glassnet.metrics import compute_variance, summarize_errors
from glassnet.metrics.regression import compute_constant_pinball_loss, compute_pinball_losses
from glassnet.metrics.thresholds import DEFAULT_DECISION_RULE, DecisionRule
from glassnet.nn.losses import Link
from glassnet.training.arrays import compute_finite_range, to_labels, to_samples
from glassnet.training.input_spec import InputBinding
from glassnet.utils.locks import cached_property

PIXEL_SCALER = Scaler.from_scale(255)
_SUM_TOLERANCE = 0.05  # for probabilities that were rounded in a file
_MAX_COLUMN_MAJOR_CLASSES = 32
_MAX_LISTED_LABELS = 10


@dataclass(frozen=True)
class OutputSpec:
    """The targets of one output. The loss receives them in `placeholder` as floats, with labels one-hot encoded."""

    placeholder: Placeholder
    link: Link
    classes: Array | None
    """The label of each class. `None` for regression and multilabel classification."""
    is_flat: bool = False
    """Whether targets and predictions lack a last axis of length 1."""
    scaler: Scaler | None = None
    """The float64 stage, from the units of the targets to those of the network's outputs and the loss."""
    is_image: bool = False
    """Whether the targets are pixels, for which integers mean 0 to 255 and floats 0 to 1, as in an image input."""
    decision_rule: DecisionRule = DEFAULT_DECISION_RULE
    quantile: float | None = None
    """As in `nn.Loss`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return require_static_shape(self.placeholder.shape[1:])

    @property
    def is_single_label(self) -> bool:
        """Whether each sample has exactly one class."""
        return self.classes is not None and len(self.shape) == 1

    def encode(self, y: object) -> Array:
        """Returns int32 class indices without the last axis, or scaled float32 values in the placeholder's shape."""
        labels = to_labels(y)
        if self.is_image and labels[0].size == math.prod(self.shape):
            labels = labels.reshape(len(labels), *self.shape)
            if labels.max() > 1 and (self.scaler or labels.dtype.kind in "iu"):
                labels = PIXEL_SCALER.transform(labels)
        lacks_last_axis = labels.shape[1:] in (self.shape[:-1], (*self.shape[:-1], 1))
        if lacks_last_axis and self.classes is not None and not (self.shape[-1] == 1 and are_soft_labels(labels)):
            return self._lookup_indices(labels.reshape(len(labels), *self.shape[:-1]), self.classes)
        if labels.shape[1:] != self.shape and not (lacks_last_axis and self.shape[-1] == 1):
            has_extra_axes = len(self.shape) > labels.ndim
            advice = ("Add Flatten before the dense layers.") if has_extra_axes else "Check the last layer."
            raise ShapeError(
                f"The network's output has shape {self.placeholder.shape}, but y has shape {labels.shape}. {advice}"
            )
        values = to_samples(labels, "y").reshape(len(labels), *self.shape)
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(values if self.is_image else self.scale(values), np.float32)
        minimum, maximum = compute_finite_range(values, "y")
        if self.link != "identity" and not 0 <= minimum <= maximum <= 1:
            raise ValueError(
                f"y ranges from {minimum:g} to {maximum:g}, but this loss expects labels, or probabilities from 0 to "
                "1. For regression, use loss='squared_error'."
            )
        if self.link == "softmax":
            _validate_distributions(values)
        return values

    @cached_property
    def _labels_are_indices(self) -> bool:
        return self.classes is not None and self.classes.tolist() == list(range(len(self.classes)))

    def _lookup_indices(self, labels: Array, classes: Array) -> Array:
        if self._labels_are_indices and labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < len(classes):
            return labels.astype(np.int32)
        unique_labels, inverse = np.unique(labels, return_inverse=True)
        indices = {label: index for index, label in enumerate(classes.tolist())}
        if unknown_labels := [label for label in unique_labels.tolist() if label not in indices]:
            raise ValueError(
                f"y contains the label {unknown_labels[0]!r}, which is not among the model's classes: "
                f"{format_labels(classes)}. If the first training data lacks some classes, list them all in "
                "Model(classes=...)."
            )
        return np.array([indices[label] for label in unique_labels.tolist()], np.int32)[inverse].reshape(labels.shape)

    def create_binding(self, dtype: str) -> InputBinding:
        if dtype == "float32":
            return InputBinding(self.placeholder, self.placeholder, self.placeholder)
        indices, width = Placeholder(self.placeholder.shape[:-1], "int32", "y"), self.shape[-1]
        encoded = g.one_hot(indices, width) if width > 1 else g.cast(indices, "float32")[..., None]
        return InputBinding(indices, self.placeholder, encoded)

    def scale(self, values: Array) -> Array:
        """Converts values from the units of the targets to those of the network."""
        return self.scaler.transform(values) if self.scaler else values

    def unscale(self, outputs: Array) -> Array:
        """Converts the network's outputs to the units of the targets."""
        return self.scaler.inverse_transform(outputs) if self.scaler else outputs

    def compute_probabilities(self, logits: Array) -> Array:
        """Returns a column for each class, in the dtype of `logits`. A single sigmoid output yields two."""
        if self.link == "identity":
            raise ValueError("This model is a regression, so it has no class probabilities. Use predict.")
        if self.link == "sigmoid":
            logits = np.concatenate([-logits, logits], -1) if self.shape[-1] == 1 else logits
            with np.errstate(over="ignore"):
                return np.asarray(1 / (1 + np.exp(-logits)))
        # NumPy starts a new inner loop for each row, which is slow for short rows.
        logits = np.asfortranarray(logits) if self.shape[-1] <= _MAX_COLUMN_MAJOR_CLASSES else logits
        exponentials = np.exp(logits - logits.max(-1, keepdims=True))
        return np.ascontiguousarray(exponentials / exponentials.sum(-1, keepdims=True))

    def decode(self, outputs: Array) -> Array:
        """Returns labels, multilabel indicators, or values in the units of the targets."""
        if self.link == "identity":
            values = self.unscale(outputs)
            return values[..., 0] if self.is_flat and values.shape[-1] == 1 else values
        indices = self.predict_class_indices(outputs)
        return indices if self.classes is None else self.classes[indices]

    def predict_class_indices(self, logits: Array) -> Array:
        """Returns class indices or multilabel indicators."""
        if self.decision_rule.threshold is None:
            return self._select_classes(logits, 0.0)
        return self.decision_rule.select_classes(self.compute_probabilities(logits))

    def to_class_indices(self, encoded: Array) -> Array:
        return encoded if encoded.dtype == np.int32 else self._select_classes(encoded, 0.5)

    def _select_classes(self, scores: Array, threshold: float) -> Array:
        """Returns class indices or multilabel indicators, from logits or probabilities."""
        if self.classes is not None and self.shape[-1] > 1:
            return np.asarray(scores.argmax(-1))
        indicators = (scores > threshold).astype(np.int64)
        return indicators if self.classes is None else indicators[..., 0]

    def compute_sample_scores(self, outputs: Array, encoded: Array) -> dict[str, Array]:
        """Returns scores of shape (sample_count, ...), whose means are passed to `compute_metrics`."""
        if self.link != "identity":
            return {"correct": self.predict_class_indices(outputs) == self.to_class_indices(encoded)}
        if outputs.shape != encoded.shape:
            return {}
        errors = np.abs(outputs.astype(np.float64) - encoded)
        scores = {"squared": errors * errors, "absolute": errors}
        if self.quantile is not None:
            scores["pinball"] = compute_pinball_losses(encoded, outputs, self.quantile)
        return scores

    def compute_metrics(self, means: dict[str, Array], encoded: Array, weights: Array | None) -> dict[str, float]:
        if "squared" not in means:
            return {"accuracy": float(means["correct"].mean())} if means else {}
        scale = self.scaler.scale if self.scaler else 1.0
        metrics = summarize_errors(means["squared"], means["absolute"], compute_variance(encoded, weights), scale)
        if self.quantile is not None:
            metrics["d2"] = 1 - float(means["pinball"]) / compute_constant_pinball_loss(encoded, self.quantile, weights)
        return metrics


def are_soft_labels(labels: Array) -> bool:
    """Whether `labels` are probabilities, some strictly between 0 and 1."""
    return labels.dtype.kind == "f" and bool(labels.min() >= 0 and labels.max() <= 1 and np.any(labels % 1))


def format_labels(labels: Array) -> str:
    suffix = ", ..." if len(labels) > _MAX_LISTED_LABELS else ""
    return ", ".join(map(repr, labels[:_MAX_LISTED_LABELS].tolist())) + suffix


def _validate_distributions(values: Array) -> None:
    """Within a sequence, a position may be all zeros, as padding."""
    totals = values.sum(-1)
    is_invalid = (np.abs(totals - 1) > _SUM_TOLERANCE) & ((totals > 0) | (totals.ndim == 1))
    if is_invalid.any():
        index = tuple(np.argwhere(is_invalid)[0].tolist())
        raise ValueError(
            f"y{list(index)} sums to {totals[index]:g}, but this loss expects one class per sample, or probabilities "
            "that sum to 1. For multilabel classification, use loss='binary_cross_entropy'."
        )
