"""scikit-learn's work between epochs: the curves, the learning-rate rules, and its stopping criterion."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from glassnet import nn
from glassnet.estimators.parameters import ResolvedParams
from glassnet.training import Callback, Run
from glassnet.training.callbacks import BestWeights

_MIN_LEARNING_RATE = 1e-6
_LEARNING_RATE_DIVISOR = 5


class EpochCallback(Callback):
    """Writes the fitted attributes of `estimator` during training.

    Args:
        loss_factor: From the model's loss to the one that scikit-learn reports.
        compute_score: Returns the validation score of a run, if there is validation data.
        is_logged: Whether to print scikit-learn's line for each epoch.
    """

    def __init__(
        self,
        estimator: Any,
        params: ResolvedParams,
        loss_factor: float,
        compute_score: Callable[[Run], float] | None,
        *,
        is_logged: bool,
    ) -> None:
        self._estimator, self._params, self._is_logged = estimator, params, is_logged
        self._loss_factor, self._compute_score = loss_factor, compute_score
        self.has_converged = False
        self.best_weights: BestWeights | None = None

    def on_start(self, run: Run) -> None:
        estimator = self._estimator
        self._kernels = nn.kernels(run.model.network.weights.values())
        self._l2 = float(run.model.settings["loss/l2"])
        self._penalty = self._compute_penalty()
        self._best_validation_loss = math.inf
        self._best_loss = math.inf if estimator.best_loss_ is None else estimator.best_loss_
        if self._params.recipe.schedule != "constant":  # a warm start raises the learning rate, and with it the loss
            self._best_loss, estimator._no_improvement_count = math.inf, 0
        # After a warm start, the best score so far belongs to the current weights.
        if self._params.stops_early and estimator.validation_scores_:
            self.best_weights = BestWeights.from_run(run)

    def on_evaluation(self, run: Run) -> None:
        estimator, params = self._estimator, self._params
        estimator.n_iter_ += 1
        estimator.t_ += run.train_step.sampler.sample_count
        estimator.loss_ = self._compute_epoch_loss(run)
        estimator.loss_curve_.append(estimator.loss_)
        self._log(f"Iteration {estimator.n_iter_}, loss = {estimator.loss_:.8f}")
        improvement = self._record_score(run, self._compute_score(run)) if self._compute_score else 0.0
        if not params.stops_early:
            improvement, self._best_loss = self._best_loss - estimator.loss_, min(self._best_loss, estimator.loss_)
            if estimator.best_loss_ is None or estimator.loss_ < estimator.best_loss_:
                estimator.best_loss_ = estimator.loss_
        estimator._no_improvement_count = 0 if improvement >= estimator.tol else estimator._no_improvement_count + 1
        if params.learning_rate_rule == "invscaling":
            _set_learning_rate(run, params.recipe.peak_learning_rate / (estimator.t_ + 1) ** estimator.power_t)
        if estimator._no_improvement_count > params.patience:
            self._handle_plateau(run)

    def on_end(self, run: Run) -> None:
        if self.best_weights:
            self.best_weights.restore(run)

    def _compute_epoch_loss(self, run: Run) -> float:
        """Returns the mean over the epoch's samples, plus the L2 penalty, interpolated between the epoch's ends."""
        sampler = run.train_step.sampler
        step_count = sampler.steps_per_epoch
        missing_count = step_count * sampler.batch_size - sampler.sample_count  # in the last batch
        total = run.metrics["loss"] * step_count * sampler.batch_size - missing_count * float(run.losses[-1])
        previous_penalty, self._penalty = self._penalty, self._compute_penalty()
        penalty = previous_penalty + (self._penalty - previous_penalty) * (step_count - 1) / (2 * step_count)
        return total / sampler.sample_count * self._loss_factor + penalty

    def _compute_penalty(self) -> float:
        return self._l2 and 0.5 * self._l2 * sum(float(np.vdot(kernel.value, kernel.value)) for kernel in self._kernels)

    def _record_score(self, run: Run, score: float) -> float:
        """Returns the improvement of the validation `score` over the best before it."""
        estimator = self._estimator
        if estimator.validation_scores_ is None or estimator.best_validation_score_ is None:
            estimator.validation_scores_, estimator.best_validation_score_ = [], -math.inf
        estimator.validation_scores_.append(score)
        self._log(f"Validation score: {score:f}")
        improvement: float = score - estimator.best_validation_score_
        # Unless early_stopping=True, selection is by the loss: it is less noisy, and preserves calibration.
        selects_by_loss = self._params.restores_best_weights and not self._params.stops_early
        if run.metrics["val_loss"] < self._best_validation_loss if selects_by_loss else improvement > 0:
            estimator.best_validation_score_, self._best_validation_loss = score, run.metrics["val_loss"]
            if self._params.restores_best_weights:
                self.best_weights = BestWeights.from_run(run)
        return improvement

    def _handle_plateau(self, run: Run) -> None:
        metric = "Validation score" if self._params.stops_early else "Training loss"
        tol, patience = self._estimator.tol, self._params.patience
        message = f"{metric} did not improve more than tol={tol:f} for {patience} consecutive epochs."
        rate = run.state.optimizer.learning_rate
        if self._params.learning_rate_rule == "adaptive" and not callable(rate) and rate > _MIN_LEARNING_RATE:
            _set_learning_rate(run, rate / _LEARNING_RATE_DIVISOR)
            self._log(f"{message} Setting learning rate to {rate / _LEARNING_RATE_DIVISOR:f}")
            self._estimator._no_improvement_count = 0
        else:
            self._log(f"{message} Stopping.")
            self.has_converged = True
            run.stop()

    def _log(self, line: str) -> None:
        if self._is_logged:
            print(line)


def _set_learning_rate(run: Run, learning_rate: float) -> None:
    """scikit-learn's velocity includes past learning rates, whereas glassnet's is multiplied by the current one."""
    previous = run.state.optimizer.learning_rate
    assert not callable(previous)
    for (_, name), slot in run.state.optimizer_state.slots.items():
        if name == "velocity":
            slot.value = slot.value * (previous / learning_rate)
    run.state.optimizer.learning_rate = learning_rate
