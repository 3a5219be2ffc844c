"""`TabularClassifier` and `TabularRegressor`: the model of `glassnet train TABLE`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from glassnet.backends import Backend
from glassnet.data import Dataset
from glassnet.data.labels import Target
from glassnet.estimators import table_input
from glassnet.estimators.parameters import AUTO, POSITIVE_INTEGER, Auto, EstimatorParams, resolve_auto, to_layer_widths
from glassnet.estimators.sklearn_internals import Interval, StrOptions
from glassnet.graph.node import Array
from glassnet.model import Model
from glassnet.networks import Recipe, choose, fit, make_model
from glassnet.networks.calibration import calibrate_model
from glassnet.networks.cost import select_backend_for_samples
from glassnet.networks.holdout import predict_holdout
from glassnet.training.fit_data import compute_class_weights
from glassnet.training.output_spec import OutputSpec

_RECIPE_FIELDS = {"dropout": "dropout", "learning_rate_init": "learning_rate", "max_iter": "epochs"}
_MLP_PARAMS = *_RECIPE_FIELDS, "hidden_layer_sizes", "random_state", "verbose", "backend", "threads", "device"


@dataclass(eq=False, repr=False)
class TabularEstimator(BaseEstimator):  # type: ignore[misc]
    """The parameters are described in `TabularClassifier`."""

    _: KW_ONLY
    members: int | Auto = "auto"
    hidden_layer_sizes: Sequence[int] | int | Auto = "auto"
    dropout: float | Auto = "auto"
    learning_rate_init: float | Auto = "auto"
    max_iter: int | Auto = "auto"
    categorical: Sequence[str | int] | str | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: bool | int = False
    backend: Backend | Auto = "auto"
    threads: int | None = None
    device: str | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **{name: EstimatorParams._parameter_constraints[name] for name in _MLP_PARAMS},
        "members": [POSITIVE_INTEGER, AUTO],
        "categorical": ["array-like", str, None],
    }

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Trains on every row of `X`.

        Args:
            X: A pandas or polars data frame, a dict of columns, a list of dicts, or an array.
            y: A label or a number for each row.
            groups: A group id for each row. The rows of a group are held out together.
        """
        self._validate_params()
        if self.__sklearn_is_fitted__():  # so that a failed fit does not leave the previous model with new classes
            delattr(self, "model_")
        data = self._load_dataset(X, y, groups)
        for message in data.notices:
            warnings.warn(message, stacklevel=2)
        recipe, backend = self._choose_recipe(data), resolve_auto(self.backend, None)
        options: dict[str, Any] = {"backend": backend, "threads": self.threads, "device": self.device}
        model = make_model(recipe, data, seed=data.origin.seed, preprocessing=data.preprocessing, **options)
        if model.execution_config.is_backend_automatic:
            sample_count, batch_size = recipe.count_processed_samples(len(data.train)), recipe.batch_size
            batch_size = min(batch_size, len(data.train))
            model.backend = select_backend_for_samples(recipe, data.preprocessing, sample_count, batch_size)
        fit(model, recipe, data, sample_weight=self._compute_sample_weights(data), verbose=bool(self.verbose))
        if not data.classes:  # a classifier's recipe has no threshold to select
            calibrate_model(model, recipe, data, predict_holdout(model, recipe, data))
        self.model_: Model = model
        self.recipe_ = recipe
        self.n_iter_ = math.ceil(model.step / math.ceil(len(data.train) / recipe.batch_size))
        self.ignored_columns_ = {
            column.name: column.kind for column in data.preprocessing.columns if not column.is_used
        }
        return self

    def model_rows(self, X: Any) -> Any:
        """Returns the features of `X`, as input for `model_`."""
        table = self._validate_inputs(X)
        return self.model_.model_rows(table)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _load_dataset(self, X: Any, y: Any, groups: Any) -> Dataset:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table = table_input.validate_table(X, self, min_sample_count=2)
        row_count, column_count = table_input.get_table_shape(table)
        if isinstance(table, Mapping):
            self.feature_names_in_, self.n_features_in_ = np.array(list(map(str, table)), object), column_count
        else:
            validate_data(self, table, skip_check_array=True)
        names = self._get_column_names()
        table, target_name = table_input.rename_columns(table, names), table_input.select_target_name(y, names)

        if isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U":
            _validate_object_labels(np.ravel(np.array(y, object)))  # NumPy converts NaN among text to "nan"
        y = column_or_1d(y, warn=True)
        groups = None if groups is None else np.unique(column_or_1d(groups), return_inverse=True)[1]
        for name, values in {"y": y, "groups": groups}.items():
            if values is not None and len(values) != row_count:
                raise ValueError(f"X has {row_count:,} rows, but {name} has {len(values):,}.")
        target, y = self._encode_targets(y, target_name)

        seed: Any = self.random_state
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1))
        categorical = table_input.resolve_column_names(self.categorical, names)
        return table_input.load_dataset(table, target, y, groups, categorical, seed)

    def _choose_recipe(self, data: Dataset) -> Recipe:
        overrides = {field: resolve_auto(getattr(self, name), None) for name, field in _RECIPE_FIELDS.items()}
        overrides["members"] = resolve_auto(self.members, None)
        if (sizes := resolve_auto(self.hidden_layer_sizes, None)) is not None:
            overrides["hidden"] = to_layer_widths(sizes)
            overrides["members"] = overrides["members"] or choose(data).members  # or `hidden` selects a plain network
        return choose(data, **overrides, **self._get_loss_overrides())

    def _get_column_names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return [f"x{index}" for index in range(self.n_features_in_)]

    def _validate_inputs(self, X: Any) -> Any:
        """Returns a table with the training data's names. Columns are matched by position if either has no names."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if hasattr(self, "feature_names_in_") and table_input.has_column_names(X):
            return X
        table = table_input.validate_table(X, self)
        if not isinstance(table, Mapping):
            validate_data(self, table, reset=False, skip_check_array=True)
        elif len(table) != self.n_features_in_:
            raise ValueError(f"X has {len(table)} columns, but the training data had {self.n_features_in_}.")
        return table_input.rename_columns(table, self._get_column_names())

    def _compute_outputs(self, X: Any) -> tuple[OutputSpec, Array]:
        """Returns logits or values that do not depend on the order of the rows, as scikit-learn requires."""
        x = self.model_rows(X)
        outputs = self.model_.compute_outputs(x, allow_float64=True)
        if not np.isfinite(outputs).all():
            raise ValueError("The network's output is NaN or infinity for some rows of X. Check their magnitudes.")
        return self.model_.objective.targets[0], outputs

    def _encode_targets(self, y: Array, name: str) -> tuple[Target, Array]:
        raise NotImplementedError

    def _get_loss_overrides(self) -> dict[str, Any]:
        raise NotImplementedError

    def _compute_sample_weights(self, data: Dataset) -> Array | None:
        return None


@dataclass(eq=False, repr=False)
class TabularClassifier(ClassifierMixin, TabularEstimator):  # type: ignore[misc]
    """The default ensemble of `glassnet train`, for a raw table with text, dates and missing values.

    Args:
        members: The number of networks in the ensemble. "auto" depends on the number of rows, here and below.
        hidden_layer_sizes: The width of each hidden layer of a member.
        dropout: The dropout rate after each hidden layer.
        learning_rate_init: The learning rate.
        max_iter: A number of epochs to train for, without stopping early. The best epoch is still restored.
        categorical: The names or indices of columns that are categories, whatever their cells look like.
        class_weight: "balanced", or a weight for each label.
        random_state: Fixes the folds, the initialization, the shuffling and dropout.
        verbose: Whether to show progress, which in a notebook is live curves.
        backend: "native", "array" or "torch". "auto" does not compile a fit that is shorter than the compile.
        threads: The maximum number of threads. By default, all usable cores.
        device: "cpu", "cuda", or a numbered GPU such as "cuda:1".

    Attributes:
        classes_: The sorted labels, with the dtype of `y`.
        model_: The fitted `Model`, which includes the preprocessing.
        recipe_: The hyperparameters, with no "auto" left.
        ignored_columns_: The columns that give no feature, each with the reason, such as "identifier".
        n_iter_: The number of epochs that were started.

    Examples:
        >>> table = {"size": [1, 2, None, 9, 8, 7], "color": ["red", "red", "red", "blue", "blue", None]}
        >>> classifier = gn.TabularClassifier(members=2, max_iter=30).fit(table, ["no"] * 3 + ["yes"] * 3)
        >>> classifier.predict({"size": 8, "color": "blue"}).tolist()
        ['yes']
    """

    _: KW_ONLY
    class_weight: str | Mapping[Any, float] | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **TabularEstimator._parameter_constraints,
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }

    def predict(self, X: Any) -> Array:
        """Returns a label for each row."""
        target, logits = self._compute_outputs(X)
        assert self.model_.preprocessing
        return np.asarray(self.classes_[self.model_.preprocessing.target.to_indices(target.decode(logits))])

    def predict_proba(self, X: Any) -> Array:
        """Returns probabilities of shape (row_count, class_count), in the order of `classes_`."""
        target, logits = self._compute_outputs(X)
        return np.asarray(target.compute_probabilities(logits), np.float32)

    def _encode_targets(self, y: Array, name: str) -> tuple[Target, Array]:
        if y.dtype == object:
            _validate_object_labels(y)
        check_array(y, dtype=None, ensure_2d=False, estimator=self, input_name="y")
        check_classification_targets(np.array(y.tolist()) if y.dtype == object else y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        labels = self.classes_.tolist()
        if len(labels) < 2:
            raise ValueError(f"y has only one class, {labels[0]!r}. Classification needs at least 2 classes.")
        names = tuple(map(str, labels))
        is_storable = all(type(label) in (bool, int, float, str) for label in labels)
        return Target(name, tuple(labels) if is_storable else names, names), indices

    def _get_loss_overrides(self) -> dict[str, Any]:
        return {"class_weight": "balanced" if self.class_weight == "balanced" else None}

    def _compute_sample_weights(self, data: Dataset) -> Array | None:
        """A recipe holds "balanced", but no weights by label."""
        if not isinstance(self.class_weight, Mapping):
            return None
        indices = data.preprocessing.target.to_indices(data.train.y)
        class_weights = compute_class_weights(self.class_weight, self.classes_.tolist(), indices, None)
        return np.asarray(class_weights[indices])


@dataclass(eq=False, repr=False)
class TabularRegressor(RegressorMixin, TabularEstimator):  # type: ignore[misc]
    """The default ensemble of `glassnet train`, for a raw table and a numeric target.

    If no training target is negative, no prediction is. The other parameters and the attributes are those of
    `TabularClassifier`, except for `class_weight` and `classes_`.

    Args:
        loss: "squared_error", "absolute_error", "poisson" or "quantile". "auto" is the Poisson deviance with a log link
            for skewed targets without a negative value, and otherwise the squared error.
        quantile: The quantile that the loss "quantile" predicts. By default, the median.
        clip_targets: Whether to clip a few isolated targets that no feature accounts for, with a warning.
    """

    _: KW_ONLY
    loss: str = "auto"
    quantile: float | None = None
    clip_targets: bool = True

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **TabularEstimator._parameter_constraints,
        "loss": [StrOptions({"auto", "squared_error", "absolute_error", "poisson", "quantile"})],
        "quantile": [Interval(Real, 0, 1, closed="neither"), None],
        "clip_targets": ["boolean"],
    }

    def predict(self, X: Any) -> Array:
        """Returns a value for each row."""
        target, values = self._compute_outputs(X)
        return np.asarray(values, target.scaler.unscaled_dtype if target.scaler else np.float32).ravel()

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Returns the lower and upper limits of intervals that contain about the fraction `coverage` of new targets."""
        table = self._validate_inputs(X)
        lower, upper = self.model_.predict_interval(table, coverage)
        return np.ravel(lower), np.ravel(upper)

    def _encode_targets(self, y: Array, name: str) -> tuple[Target, Array]:
        if y.dtype.kind in "mM":
            raise ValueError(f"y has the dtype {y.dtype}, but must be numbers. Convert it, for example to days.")
        return Target(name), check_array(y, dtype=np.float64, ensure_2d=False, estimator=self, input_name="y")

    def _get_loss_overrides(self) -> dict[str, Any]:
        return {
            "loss": resolve_auto(self.loss, None),
            "quantile": self.quantile,
            "clip_targets": bool(self.clip_targets),
        }


def _validate_object_labels(y: Array) -> None:
    """Rejects missing labels, and labels of several types, which cannot be sorted."""
    is_text = np.array([isinstance(label, str) for label in y])
    for index, label in enumerate(y):
        if not is_text[index] and (is_text.any() or not isinstance(label, Real | np.bool_)):
            raise ValueError(
                f"Unknown label type: y[{index}] is {label!r}. The labels must be all text or all numbers, and none "
                "may be missing."
            )
