"""The base of the classifiers: encodes labels, and decodes logits into labels and probabilities."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from glassnet.estimators.base import NetworkEstimator
from glassnet.estimators.labeled_data import LabeledData
from glassnet.estimators.sklearn_internals import StrOptions, check_partial_fit_first_call
from glassnet.graph.node import Array
from glassnet.networks import Recipe
from glassnet.networks.heads import Head, build_classification_head
from glassnet.training import Run
from glassnet.training.arrays import to_dense
from glassnet.training.fit_data import compute_class_weights


@dataclass(eq=False, repr=False)
class NetworkClassifier(ClassifierMixin, NetworkEstimator):  # type: ignore[misc]
    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None

    loss: ClassVar[str] = "log_loss"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **NetworkEstimator._parameter_constraints,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    @available_if(NetworkEstimator._is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Trains for one epoch at a constant learning rate. The first call must list all the classes."""
        self._validate_changed_params()
        check_partial_fit_first_call(self, classes)
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Any:
        """Returns a label for each sample, or for multilabel classification a row of zeros and ones."""
        logits = self._compute_outputs(X)
        if self._multilabel_format:
            labels = (logits > 0).astype(np.int64)
            return sparse.csr_matrix(labels) if self._multilabel_format == "sparse" else labels
        if self.n_outputs_ > 1:
            return self.classes_[logits.argmax(1)]
        return self.classes_[np.where(logits[:, 0] > 0, -1, 0)]

    def predict_proba(self, X: Any) -> Array:
        """Returns probabilities of shape (sample_count, class_count), in the order of `classes_`."""
        logits = self._compute_outputs(X)
        return self._fitted.model.objective.targets[0].compute_probabilities(logits)

    def predict_log_proba(self, X: Any) -> Array:
        """Returns the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _encode_targets(self, y: Any, *, is_first: bool, is_full_dataset: bool) -> Array:
        multilabel_format = None if y.ndim == 1 else "sparse" if sparse.issparse(y) else "dense"
        y = to_dense(y)
        if multilabel_format and not np.isin(y, (0, 1)).all():
            raise ValueError(
                "Multioutput target data is not supported. For multilabel classification, pass an indicator matrix."
            )
        labels = np.arange(y.shape[1]) if multilabel_format else np.unique(y)
        if is_first:
            if y.dtype.kind not in "iub" or 2 * len(labels) > len(y):  # other labels pass this slow check silently
                check_classification_targets(y)
            if is_full_dataset:  # otherwise partial_fit has declared them
                self.classes_: Array = labels
            self._multilabel_format = multilabel_format
            self.n_outputs_ = len(self.classes_) if multilabel_format or len(self.classes_) > 2 else 1
        is_multilabel, class_count = bool(self._multilabel_format), len(self.classes_)
        if bool(multilabel_format) != is_multilabel or (is_multilabel and len(labels) != class_count):
            expected = f"{class_count} columns of zeros and ones" if is_multilabel else ("one label per sample")
            raise ValueError(f"y has shape {y.shape}, but this model expects {expected}.")
        classes, actual = set(self.classes_.tolist()), set(labels.tolist())
        if is_full_dataset and actual != classes:
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {self.classes_}, `y` has {labels}"
            )
        if not multilabel_format and not actual <= classes:
            raise ValueError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {self.classes_}. 'y' has {labels}."
            )
        if len(classes) == 1:
            return np.zeros(len(y), np.int32)
        # An array of objects would be checked row by row on each use.
        return np.array(y.tolist()) if y.dtype == object else y

    def _apply_class_weight(
        self, training: LabeledData, validation: LabeledData | None, *, incremental: bool
    ) -> tuple[LabeledData, LabeledData | None]:
        if self.class_weight is None or len(self.classes_) == 1:
            return training, validation
        if self._multilabel_format:
            raise ValueError("class_weight requires one label per sample. Use sample_weight.")
        classes = np.array(self.classes_.tolist())
        if incremental and not isinstance(self.class_weight, dict):
            raise ValueError("class_weight='balanced' is not supported by partial_fit. Pass class_weight as a dict.")
        class_indices = np.searchsorted(classes, training.y)
        class_weights = compute_class_weights(self.class_weight, classes.tolist(), class_indices, training.weights)

        def apply_weights(data: LabeledData) -> LabeledData:
            weights = class_weights[np.searchsorted(classes, data.y)]
            if not weights.any():
                raise ValueError(
                    "class_weight assigns the weight 0 to every sample. Set a positive weight for a class in y."
                )
            weights = weights if data.weights is None else weights * data.weights
            return replace(data, weights=weights).drop_zero_weights()

        return apply_weights(training), validation and apply_weights(validation)

    def _build_class_head(self, recipe: Recipe) -> Head:
        """As in scikit-learn, two classes share one logistic output."""
        is_softmax = self.n_outputs_ > 1 and not self._multilabel_format
        self.out_activation_ = "softmax" if is_softmax else "logistic"
        if self._multilabel_format or len(self.classes_) == 1:
            options = {"loss": "binary_cross_entropy", "loss_weights": [self._get_loss_weight()]}
            return Head(self.n_outputs_, [], options)
        loss = "cross_entropy" if is_softmax else "binary_cross_entropy"
        return build_classification_head(replace(recipe, loss=loss), self.classes_.tolist())

    def _get_loss_weight(self) -> float:
        return self.n_outputs_ if self._multilabel_format else 1

    def _compute_validation_score(self, run: Run, validation: LabeledData) -> float:
        if not self._multilabel_format:
            return run.metrics["val_accuracy"]
        labels = run.model.activations(validation.x) > 0  # `predict` would raise in a fit that is about to diverge
        return float(accuracy_score(validation.y, labels, sample_weight=validation.weights))
