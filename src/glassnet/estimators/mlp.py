"""`MLPClassifier` and `MLPRegressor`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from glassnet.data.labels import Task
from glassnet.data.scaler import Scaler
from glassnet.estimators.base import NetworkEstimator
from glassnet.estimators.classifier import NetworkClassifier
from glassnet.estimators.fitted_model import FittedModel
from glassnet.estimators.labeled_data import LabeledData
from glassnet.estimators.parameters import resolve_auto, to_layer_widths
from glassnet.estimators.sklearn_internals import StrOptions
from glassnet.estimators.validation import RAW_TABLE_ADVICE, validate_magnitudes
from glassnet.graph.node import Array
from glassnet.networks import Recipe
from glassnet.networks.build import assemble_model
from glassnet.networks.heads import Head, build_poisson_head, build_regression_head
from glassnet.networks.scaler_statistics import compute_standard_scaler
from glassnet.networks.scaling import SCALING_LAYER, fit_feature_scaling
from glassnet.networks.table_defaults import BASE_TABLE_RECIPE, build_table_recipe
from glassnet.networks.target_outliers import clip_target_outliers
from glassnet.training import Run
from glassnet.training.arrays import describe_text_column, to_dense

_DTYPES = np.float64, np.float32, np.uint8
_VALIDATION_OPTIONS = {"accept_sparse": "csr", "dtype": _DTYPES, "ensure_all_finite": False}
_MIN_SCALING_SAMPLES = 30  # in the first batch of partial_fit
_PREPROCESSING_CONSTRAINT = {"preprocessing": [StrOptions({"auto", "robust", "standard"}), None]}


@dataclass(eq=False, repr=False)
class TableEstimator(NetworkEstimator):
    """Dense layers on the rows of a table."""

    _: KW_ONLY
    solver: str = BASE_TABLE_RECIPE.optimizer
    beta_1: float = 0.9
    beta_2: float = BASE_TABLE_RECIPE.optimizer_settings["beta2"]
    normalization: str | None = None
    preprocessing: str | None = "auto"

    def preprocess(self, X: Any) -> Array:
        """Returns the samples as `coefs_[0]` receives them, as a dense array."""
        model, x = self._get_fitted_model().model, self._validate_inputs(X)
        return np.asarray(model.activations(x, SCALING_LAYER)) if SCALING_LAYER in model.network.layers else to_dense(x)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate_inputs(self, X: Any) -> Any:
        x = self._try_fast_validate(X)
        return self._validate_with_sklearn(X, reset=False) if x is None else x

    def _validate_with_sklearn(self, X: Any, *y: Any, **options: bool) -> Any:
        try:
            return validate_data(self, X, *y, **options, **_VALIDATION_OPTIONS)
        except ValueError as error:
            if str(error).startswith(("could not convert", "dtype='numeric'")):
                sentences = f"{error}.", describe_text_column(X, "X"), RAW_TABLE_ADVICE
                raise ValueError(" ".join(filter(None, sentences))) from None
            raise

    def _try_fast_validate(self, X: Any) -> Array | None:
        """Returns `X` if it is certain to pass scikit-learn's checks, which cost as much as 100 predictions."""
        if "feature_names_in_" in vars(self):
            is_frame = type(X).__module__.startswith("pandas") and X.ndim == 2
            X = X.to_numpy() if is_frame and X.columns.tolist() == self.feature_names_in_.tolist() else None
        is_valid = type(X) is np.ndarray and X.shape[1:] == (self.n_features_in_,) and len(X) and X.dtype in _DTYPES
        return X if is_valid else None

    def _validate_inputs_and_targets(self, X: Any, y: Any, *, reset: bool) -> tuple[Any, Any]:
        is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.size > 0
        if reset and is_matrix:  # as `validate_data` does
            self.n_features_in_: int = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        x = self._try_fast_validate(X) if is_matrix or not reset else None
        is_valid = x is not None and type(y) is np.ndarray and y.shape == (len(x),) and y.dtype.kind in "fiub"
        if not (is_valid and np.isfinite(y).all()):
            is_numeric = isinstance(self, RegressorMixin)
            x, y = self._validate_with_sklearn(X, y, multi_output=True, y_numeric=is_numeric, reset=reset)
        validate_magnitudes(x, "X", type(self).__name__, is_scaled=self.preprocessing is not None)
        return x, y

    def _choose_default_recipe(self, training: LabeledData) -> Recipe:
        task: Task = "regression" if isinstance(self, RegressorMixin) else "classification"
        hidden = to_layer_widths(resolve_auto(self.hidden_layer_sizes, BASE_TABLE_RECIPE.hidden))
        recipe = build_table_recipe(training.x.shape, task, hidden, self.activation)
        return recipe.overridden(scaling=resolve_auto(self.preprocessing, recipe.scaling) or "none")

    def _build_model(
        self, recipe: Recipe, training: LabeledData, options: dict[str, Any], *, incremental: bool
    ) -> FittedModel:
        if incremental and len(training) < _MIN_SCALING_SAMPLES:
            recipe = recipe.overridden(scaling="none")
        x, is_regression = training.x, isinstance(self, RegressorMixin)
        scaling = fit_feature_scaling(recipe.scaling, x, training.y, training.weights, is_regression=is_regression)
        head = self._build_head(recipe, self._fit_target_scaler(training) if scaling else None)
        model = assemble_model(recipe, x.shape[1:], scaling, head, **options)
        return FittedModel(model, recipe, not (scaling and scaling.is_centered), self.out_activation_ == "exp")

    def _fit_target_scaler(self, training: LabeledData) -> Scaler | None:
        return None

    def _build_head(self, recipe: Recipe, target_scaler: Scaler | None) -> Head:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class MLPClassifier(TableEstimator, NetworkClassifier):
    """A multilayer perceptron that replaces `sklearn.neural_network.MLPClassifier`.

    Each of its parameters, methods and fitted attributes has the same meaning here. "auto" selects a default that
    depends on the number of samples and the solver. These parameters are new or extended.

    Args:
        preprocessing: "robust" scales each feature by its median and quartiles, and soft-clips outliers. "standard"
            uses the mean and the standard deviation. `None` disables scaling. "auto" is "robust", except for a linear
            network. Sparse input is never centered.
        batch_size: `None` is glassnet's default. "auto" is 200, as in scikit-learn.
        dropout: The dropout rate after each hidden layer.
        normalization: "batch" or "layer", before each activation.
        class_weight: "balanced", or a dict with a weight for each label.
        solver: Also the name of any of glassnet's optimizers.
        activation: Also the name of any of glassnet's activations.
        learning_rate: Also the name of any of glassnet's schedules.
        early_stopping: "auto" holds out `validation_fraction` of the samples, and keeps the epoch with the lowest
            validation loss. `True` and `False` are as in scikit-learn.
        backend: "auto" compiles only when training is long enough to amortize the compile.
        threads: By default, the cores that the process may use.
        device: "cuda" trains and predicts on a GPU, through PyTorch.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> gn.MLPClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    hidden_layer_sizes: Any = BASE_TABLE_RECIPE.hidden
    activation: Any = BASE_TABLE_RECIPE.activation

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = (
        NetworkClassifier._parameter_constraints | _PREPROCESSING_CONSTRAINT
    )

    def _build_head(self, recipe: Recipe, target_scaler: Scaler | None) -> Head:
        return self._build_class_head(recipe)


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """A multilayer perceptron that replaces `sklearn.neural_network.MLPRegressor`.

    The parameters are those of `MLPClassifier`, without `class_weight`; `loss` is "squared_error" or "poisson".
    Preprocessing scales the targets too. Predictions are in their own units, and `loss_` and `tol` in the scaled ones.

    >>> from sklearn.datasets import make_friedman2
    >>> X, y = make_friedman2(300, random_state=0)
    >>> gn.MLPRegressor(random_state=0).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.9
    True
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Any = BASE_TABLE_RECIPE.hidden
    activation: Any = BASE_TABLE_RECIPE.activation

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **TableEstimator._parameter_constraints,
        **_PREPROCESSING_CONSTRAINT,
        "loss": [StrOptions({"squared_error", "poisson"})],
    }

    @available_if(NetworkEstimator._is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains for one epoch at a constant learning rate."""
        self._validate_changed_params()
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """Returns values of shape (sample_count,), or (sample_count, target_count)."""
        values = self._compute_outputs(X)
        return values[:, 0] if self.n_outputs_ == 1 else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _encode_targets(self, y: Any, *, is_first: bool, is_full_dataset: bool) -> Array:
        values = to_dense(y).astype(np.float64, copy=False).reshape(y.shape[0], -1)
        validate_magnitudes(values, "y", type(self).__name__, is_scaled=self.preprocessing is not None)
        if self.loss == "poisson" and values.min() < 0:
            raise ValueError(
                f"loss='poisson' requires y >= 0, but y contains {values.min():g}. Use loss='squared_error'."
            )
        if is_first:
            self.n_outputs_ = values.shape[1]
        if values.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {values.shape[1]} columns, but this model has {self.n_outputs_} outputs.")
        return values

    def _train(self, training: LabeledData, validation: LabeledData | None, *, incremental: bool) -> Self:
        def clip_targets(data: LabeledData) -> LabeledData:
            return replace(data, y=clip_target_outliers(data.x, data.y, "preprocessing='standard'"))

        if self.preprocessing in ("auto", "robust") and not incremental:
            training, validation = clip_targets(training), validation and clip_targets(validation)
        return super()._train(training, validation, incremental=incremental)

    def _fit_target_scaler(self, training: LabeledData) -> Scaler:
        scaler = compute_standard_scaler(training.y, training.weights)
        return Scaler.from_scale(np.where(scaler.center > 0, scaler.center, 1)) if self.loss == "poisson" else scaler

    def _build_head(self, recipe: Recipe, target_scaler: Scaler | None) -> Head:
        self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        if self.loss == "poisson":
            head = build_poisson_head(self.n_outputs_, target_scaler)
        else:
            head = build_regression_head(self.n_outputs_, self.loss, target_scaler)
        return replace(head, options={**head.options, "loss_weights": [self._get_loss_weight()]})

    def _get_loss_weight(self) -> float:
        return float(self.n_outputs_) / 2

    def _get_reported_loss_factor(self) -> float:
        return 1 if self.loss == "poisson" else 1 / float(self.n_outputs_)

    def _compute_validation_score(self, run: Run, validation: LabeledData) -> float:
        if self.n_outputs_ == 1:
            return run.metrics["val_r2"]
        # scikit-learn weights the outputs equally, and `Model` by their variance.
        return float(r2_score(validation.y, run.model.activations(validation.x), sample_weight=validation.weights))
