"""The implementation of `fit` and `partial_fit` that all estimators share."""

from __future__ import annotations

import math
import operator
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state, column_or_1d

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.estimators.callback import EpochCallback
from glassnet.estimators.fitted_model import FittedModel
from glassnet.estimators.labeled_data import LabeledData
from glassnet.estimators.lbfgs import run_lbfgs
from glassnet.estimators.parameters import (
    DEFAULT_PATIENCE,
    EstimatorParams,
    ResolvedParams,
    resolve_auto,
    resolve_params,
)
from glassnet.estimators.sklearn_internals import check_sample_weight, validate_parameter_constraints
from glassnet.estimators.validation import validate_finite
from glassnet.graph.node import Array
from glassnet.model import Model
from glassnet.networks import Recipe
from glassnet.networks.cost import estimate_array_backend_seconds, select_backend_for_duration
from glassnet.training import DivergenceError, Run
from glassnet.training.arrays import to_dense
from glassnet.utils.notebook import get_notebook_shell

_ARCHITECTURE_FIELDS = "backbone", "stages", "hidden", "activation", "normalization"
_FIXED_PARAMS = "preprocessing", "loss", "augment", "device"  # not every estimator has all these


class SolverDivergenceError(DivergenceError, ValueError):
    """scikit-learn's users catch this as a `ValueError`."""


class NetworkEstimator(EstimatorParams):
    """Subclasses define how their data is validated, and which network is built for it."""

    n_iter_: int
    t_: int
    loss_: float
    loss_curve_: list[float]
    best_loss_: float | None
    validation_scores_: list[float] | None
    best_validation_score_: float | None
    _no_improvement_count: int
    _fitted: FittedModel
    _fixed_params: dict[str, Any]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Trains from new weights, or with `warm_start` from the current ones.

        `X_val` and `y_val` replace the samples that would be held out for validation.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val must be passed together.")
        if X_val is not None and self.solver == "lbfgs":
            raise ValueError("solver='lbfgs' does not support X_val and y_val. Omit them, or use solver='adam'.")
        self._validate_params()
        if not self.warm_start:
            for name in list(vars(self)):
                if name.endswith("_") or name in ("_fitted", "_initial_coefficients"):
                    delattr(self, name)
        training, validation = self._validate_labeled_data(X, y, sample_weight, is_full_dataset=True), None
        if X_val is not None:
            validation = self._validate_labeled_data(X_val, y_val, sample_weight_val, is_validation=True)
        return self._train(training, validation, incremental=False)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        return self._train(self._validate_labeled_data(X, y, sample_weight), None, incremental=True)

    def _validate_changed_params(self) -> None:
        """Validating all parameters takes longer than a step on a few rows."""
        values = [getattr(self, name) for name in self._parameter_constraints]
        if not all(map(operator.is_, values, vars(self).get("_validated_params", [self]))):
            self._validate_params()
            self._validated_params = values

    def _validate_params(self) -> None:
        """As in scikit-learn, but skips the parameters that have their default value, which is a class attribute."""
        cls, constraints = type(self), self._parameter_constraints
        params = {name: value for name, value in sorted(vars(self).items()) if name in constraints}
        custom_params = {name: value for name, value in params.items() if value is not getattr(cls, name, None)}
        validate_parameter_constraints(constraints, custom_params, cls.__name__)

    def _is_stochastic(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit is only available for stochastic optimizers. lbfgs is not stochastic.")
        return True

    @property
    def model_(self) -> Model:
        """The `Model`, to save, export, diagnose or report on. Its input is `model_rows(X)`."""
        fitted = self._get_fitted_model()
        fitted.sync_coefficients()
        return fitted.model

    def model_rows(self, X: Any) -> Any:
        """Returns `X`, validated, as input for `model_`."""
        self._get_fitted_model()
        return self._validate_inputs(X)

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, from the preprocessed inputs on. Changes to them take effect."""
        return self._get_coefficients(0)

    @coefs_.setter
    def coefs_(self, kernels: list[Array]) -> None:
        self._set_coefficients(0, kernels)

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's biases. Changes to them take effect."""
        return self._get_coefficients(1)

    @intercepts_.setter
    def intercepts_(self, biases: list[Array]) -> None:
        self._set_coefficients(1, biases)

    def _get_coefficients(self, index: int) -> list[Array]:
        initial: dict[int, list[Array]] = vars(self).get("_initial_coefficients", {})
        return initial[index] if index in initial else self._get_fitted_model().expose_coefficients()[index]

    def _set_coefficients(self, index: int, values: list[Array]) -> None:
        """Before the first fit, they are kept as initial values for `partial_fit` or a warm start."""
        if self.__sklearn_is_fitted__():
            self._fitted.expose_coefficients()[index][:] = list(values)
        else:
            self.__dict__.setdefault("_initial_coefficients", {})[index] = values

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _get_fitted_model(self) -> FittedModel:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return self._fitted

    def _compute_outputs(self, X: Any) -> Array:
        """Logits or values, as float32 for float32 rows and otherwise as float64."""
        model, x = self.model_, self._validate_inputs(X)
        try:
            outputs = model.compute_outputs(x, allow_float64=True, allow_sparse_matmul=self._fitted.preserves_zeros)
        except ValueError:
            # The model detects NaN chunk by chunk, which saves a pass over X. This raises scikit-learn's error.
            validate_finite(x, "X", type(self).__name__)
            raise
        return np.asarray(outputs, np.float32 if x.dtype == np.float32 else np.float64)

    def _validate_labeled_data(
        self, X: Any, y: Any, weights: Any, *, is_full_dataset: bool = False, is_validation: bool = False
    ) -> LabeledData:
        is_first = not (is_validation or self.__sklearn_is_fitted__())
        x, y = self._validate_inputs_and_targets(X, y, reset=is_first)
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(to_dense(y), warn=True)
        y = self._encode_targets(y, is_first=is_first, is_full_dataset=is_full_dataset)
        if weights is not None:
            weights = check_sample_weight(weights, y, dtype=np.float64, ensure_non_negative=True)
            if not weights.any():
                raise ValueError("Sample weights must contain at least one non-zero number.")
        return LabeledData(x, y, weights).drop_zero_weights()

    def _train(self, training: LabeledData, validation: LabeledData | None, *, incremental: bool) -> Self:
        params = resolve_params(self, self._choose_default_recipe(training), incremental=incremental)
        is_new = not self.__sklearn_is_fitted__()
        seed = int(check_random_state(self.random_state).randint(2**31 - 1)) if is_new else self._fitted.model.seed
        training, validation = self._apply_class_weight(training, validation, incremental=incremental)
        all_data = training  # the scaling must also cover outliers among the validation samples
        if validation is None and (params.recipe.validation_split or (params.stops_early and self.solver != "lbfgs")):
            stratify, strict = hasattr(self, "classes_") and training.y.ndim == 1, params.stops_early
            training, validation = training.split_validation(params.recipe.validation_split, seed, stratify, strict)
        if len(training) == 1 and params.recipe.normalization == "batch":
            raise ValueError(
                "normalization='batch' cannot be trained on 1 sample. Pass more samples, or use normalization='layer'."
            )
        if self.solver == "lbfgs":
            params = replace(params, recipe=replace(params.recipe, batch_size=len(training)))
        elif resolve_auto(self.batch_size or 0, 0) > len(training):
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped", stacklevel=3
            )
        self._prepare_model(params, training, all_data, seed, incremental=incremental)

        self.n_iter_ = 0
        if self.solver == "lbfgs":
            self._run_lbfgs(params, training)
        else:
            self._run_epochs(params, training, validation, incremental=incremental)
        return self

    def _prepare_model(
        self, params: ResolvedParams, training: LabeledData, all_data: LabeledData, seed: int, *, incremental: bool
    ) -> None:
        """Builds the model, or updates it to the current parameters."""
        recipe, sample_count, is_new = params.recipe, len(training), not self.__sklearn_is_fitted__()
        # scikit-learn divides alpha by the weight of a batch.
        mean_weight = 1 if training.weights is None else training.weights.mean()
        batch_weight = min(recipe.batch_size, sample_count) * mean_weight
        l2 = recipe.l2 * self._get_loss_weight() if params.alpha is None else params.alpha / batch_weight
        if is_new:
            # The penalty is always part of the graph, so that a search over alpha needs one compile.
            options = {"seed": seed, "threads": self.threads, "device": self.device}
            fitted = self._build_model(replace(recipe, l2=l2 or 1.0), all_data, options, incremental=incremental)
            fitted.coefficient_dtype = np.float32 if training.x.dtype == np.float32 else np.float64
            model_input, names = fitted.model.network.inputs[0], getattr(self, "feature_names_in_", None)
            model_input.columns = None if names is None else tuple(names)
            if initial := self.__dict__.pop("_initial_coefficients", None):
                fitted.set_coefficients(initial.get(0, []), initial.get(1, []))
            self._fitted, self.n_layers_ = fitted, len(fitted.layer_names) + 1
            self._fixed_params = {name: getattr(self, name, None) for name in _FIXED_PARAMS}
            self.t_, self.loss_curve_, self._no_improvement_count = 0, [], 0
            self.best_loss_ = self.validation_scores_ = self.best_validation_score_ = None
        else:
            self._fitted.invalidate_coefficients()
            self._apply_changed_params(recipe, incremental=incremental)
        fitted = self._fitted
        sample_shape = training.x.shape[1:]
        fitted.estimated_seconds += estimate_array_backend_seconds(recipe, sample_count, sample_shape, self.n_outputs_)
        backend = select_backend_for_duration(fitted.estimated_seconds) if self.device in (None, "cpu") else "torch"
        fitted.model.threads, fitted.model.backend = self.threads, resolve_auto(self.backend, backend)
        if not (is_new and l2):  # before the first fit, `settings` has to trace the loss
            fitted.model.settings["loss/l2"] = l2

    def _apply_changed_params(self, recipe: Recipe, *, incremental: bool) -> None:
        """Applies the parameters that have changed since the last fit."""
        model, previous = self._fitted.model, self._fitted.recipe
        dropout_rates = [name for name, variable in model.settings.variables.items() if variable.role == "dropout_rate"]
        changed_names = [name for name in _ARCHITECTURE_FIELDS if getattr(recipe, name) != getattr(previous, name)]
        changed_names += [name for name, value in self._fixed_params.items() if getattr(self, name, None) != value]
        if changed_names or (self.dropout != "auto" and recipe.dropout and recipe.hidden and not dropout_rates):
            name = changed_names[0] if changed_names else "dropout"
            raise ValueError(
                f"The network's {name} parameter differs from the last fit's, so training cannot continue from its "
                "weights. Restore its value, or call fit with warm_start=False."
            )
        model.settings.update(dict.fromkeys(dropout_rates, recipe.dropout))
        names = "optimizer", "optimizer_settings", "schedule", "learning_rate"
        settings = {name: getattr(recipe, name) for name in names}
        self._fitted.recipe = replace(previous, **settings)
        if replace(self._fitted.recipe, learning_rate=previous.learning_rate) != previous:
            model.optimizer = recipe.make_optimizer()
        elif callable(schedule := model.optimizer.learning_rate):
            schedule.rate = recipe.peak_learning_rate
        elif recipe.learning_rate != previous.learning_rate or not incremental:
            model.optimizer.learning_rate = recipe.peak_learning_rate

    def _run_lbfgs(self, params: ResolvedParams, training: LabeledData) -> None:
        assert params.recipe.epochs
        execution_config = ExecutionConfig(self._fitted.model.backend, self.threads, self.device)
        limits = {"maxiter": params.recipe.epochs, "maxfun": self.max_fun, "gtol": self.tol}
        result = run_lbfgs(self._fitted, training, execution_config, **limits)
        self.n_iter_, self.loss_ = min(int(result.nit), params.recipe.epochs), float(result.fun)
        if self.verbose:
            print(f"Iteration {self.n_iter_}, loss = {self.loss_:.8f}")
        if result.status:
            message = f"lbfgs failed to converge after {self.n_iter_} iteration(s): {result.message}."
            warnings.warn(f"{message} Increase max_iter, max_fun or tol.", ConvergenceWarning, stacklevel=4)

    def _run_epochs(
        self, params: ResolvedParams, training: LabeledData, validation: LabeledData | None, *, incremental: bool
    ) -> None:
        score = None if validation is None else partial(self._compute_validation_score, validation=validation)
        shows_curves = bool(self.verbose and not incremental and get_notebook_shell())
        is_logged = bool(self.verbose) and not shows_curves
        callback = EpochCallback(self, params, self._get_reported_loss_factor(), score, is_logged=is_logged)
        try:
            self._fitted.model.fit(
                training.x,
                training.y,
                epochs=params.recipe.epochs,
                batch_size=params.recipe.batch_size,
                shuffle=self.shuffle,
                sample_weight=training.weights,
                validation_data=None if validation is None else (validation.x, validation.y, validation.weights),
                callbacks=[callback],
                record=not incremental,
                verbose=shows_curves,
            )
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=4)
        except DivergenceError as error:
            advice = "Lower learning_rate_init by a factor of 10, or scale the data."
            if not (params.stops_early and callback.best_weights and self.validation_scores_):
                raise SolverDivergenceError(error.event, advice, error.step, error.layer) from None
            self.validation_scores_.append(math.nan)
            warnings.warn(f"{error.event} The best earlier weights are restored. {advice}", ConvergenceWarning, 4)
        else:
            patience = resolve_auto(self.n_iter_no_change, DEFAULT_PATIENCE)
            has_converged = callback.has_converged or self._no_improvement_count > patience
            has_fixed_length = self.max_iter == "auto" and params.recipe.schedule != "constant"
            if not (incremental or has_converged or has_fixed_length):
                warnings.warn(
                    f"Stochastic Optimizer: Maximum iterations ({self.n_iter_}) reached and the optimization hasn't "
                    "converged yet.",
                    ConvergenceWarning,
                    stacklevel=4,
                )

    def _validate_inputs(self, X: Any) -> Any:
        """Returns the samples to predict from, which may still contain NaN."""
        raise NotImplementedError

    def _validate_inputs_and_targets(self, X: Any, y: Any, *, reset: bool) -> tuple[Any, Any]:
        raise NotImplementedError

    def _encode_targets(self, y: Any, *, is_first: bool, is_full_dataset: bool) -> Array:
        """Returns `y` encoded for the model. `is_full_dataset` is false for `partial_fit` and validation data."""
        raise NotImplementedError

    def _apply_class_weight(
        self, training: LabeledData, validation: LabeledData | None, *, incremental: bool
    ) -> tuple[LabeledData, LabeledData | None]:
        return training, validation

    def _choose_default_recipe(self, training: LabeledData) -> Recipe:
        raise NotImplementedError

    def _build_model(
        self, recipe: Recipe, training: LabeledData, options: dict[str, Any], *, incremental: bool
    ) -> FittedModel:
        raise NotImplementedError

    def _get_loss_weight(self) -> float:
        """Returns the factor from the model's default loss to the one whose gradient scikit-learn follows."""
        raise NotImplementedError

    def _get_reported_loss_factor(self) -> float:
        """Returns the factor from that loss to the one that scikit-learn reports."""
        return 1.0

    def _compute_validation_score(self, run: Run, validation: LabeledData) -> float:
        raise NotImplementedError
