"""`diagnose --fix`: applies the fixes that a diagnosis suggests, retrains, and compares validation scores."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.diagnosis import Diagnosis, Finding, Fix, diagnose
from glassnet.diagnosis.context import DiagnosisContext
from glassnet.graph.node import Array
from glassnet.metrics.sample_scores import MAX_RELATIVE_ERROR, compute_sample_accuracy, compute_sample_regression_scores
from glassnet.networks import Recipe, Stage
from glassnet.networks.holdout import predict_holdout
from glassnet.networks.validation import find_unsupported_field
from glassnet.runs import RunDirectory, SavedRun, new_run, read_run
from glassnet.training import Callback, DivergenceError
from glassnet.training.feature_extraction import reuse_features

DEFAULT_VALIDATION_SPLIT = 0.15  # for a run that has no validation set
_MAX_SKILL_GAP = 0.03  # to the reference model
_MAX_SHORT_RUN_STEPS = 3000  # up to this length, extra attempts take little time
_MIN_IMPROVEMENT = 0.003
_CRITICAL_Z_SCORE = 1.64  # one-sided, at a significance level of 0.05


@dataclass(frozen=True)
class RepairAttempt:
    """A trained run and its validation scores."""

    recipe: Recipe
    fixes: tuple[Fix, ...]
    """All fixes that were applied to the original recipe, in order."""
    findings: Diagnosis
    sample_scores: Array
    """Shape (validation_size,)."""
    has_diverged: bool
    skill_gap: float
    """How far the skill score is below that of the reference model."""
    path: Path

    @property
    def score(self) -> float:
        return float(self.sample_scores.mean())

    def is_better_than(self, other: RepairAttempt) -> bool:
        """A paired z-test on the sample scores."""
        if self.has_diverged or other.has_diverged:
            return not self.has_diverged and self.score > other.score
        differences = self.sample_scores - other.sample_scores
        standard_error = differences.std() / math.sqrt(len(differences))
        return bool(differences.mean() > max(_MIN_IMPROVEMENT, _CRITICAL_Z_SCORE * standard_error))


@dataclass(frozen=True)
class RepairResult:
    findings: Diagnosis
    """The diagnosis of the original run."""
    metric: str = ""
    original: RepairAttempt | None = None
    """`None` if no finding has a hyperparameter fix, so that nothing was trained."""
    attempts: tuple[RepairAttempt, ...] = ()
    best: RepairAttempt | None = None
    """`None` if no attempt is significantly better than `original`."""
    run: SavedRun | None = None
    """The new run, a copy of `best`."""


@reuse_features()
def repair(
    run: SavedRun,
    out: str | Path | None = None,
    *,
    tries: int = 8,
    overwrite: bool = False,
    callbacks: Callable[[Sequence[Fix]], Sequence[Callback]] = lambda fixes: (),
    **execution_options: Any,
) -> RepairResult:
    """Trains with up to `tries` fixes, and saves the best result as a new run in `out`. `run` is not modified.

    The test set has no influence. `callbacks` is called before each training, with the fixes that it applies.
    `execution_options` override the `backend`, `threads` and `device` of `run`.
    """
    findings = diagnose(run)
    if not any(iterate_fixes(findings)):
        return RepairResult(findings)
    if out is not None and Path(out).expanduser().resolve() == run.path.resolve():
        raise ValueError("A repair is saved as a new run, so that the two can be compared. Choose another directory.")
    execution = run.merge_execution(ExecutionConfig(**execution_options))
    is_balanced = any(finding.kind == "class_imbalance" for finding in findings)
    regression_metric = "d2" if run.recipe.predicted_quantile else "r2"
    metric = "balanced_accuracy" if is_balanced else "accuracy" if run.data.classes else regression_metric

    with tempfile.TemporaryDirectory(prefix="glassnet-") as temporary_directory, ExitStack() as locks:
        directory = None if out is None else RunDirectory(out)
        if directory:
            locks.enter_context(directory.lock())
            directory.check_available(overwrite)

        def score_run(candidate: SavedRun, fixes: tuple[Fix, ...]) -> RepairAttempt:
            return RepairAttempt(
                candidate.recipe,
                fixes,
                findings=diagnose(candidate) if fixes else findings,
                sample_scores=_compute_sample_scores(candidate, is_balanced),
                has_diverged=candidate.status == "diverged",
                skill_gap=DiagnosisContext(candidate.model).baseline_gap,
                path=candidate.path,
            )

        def run_attempt(recipe: Recipe, fixes: tuple[Fix, ...]) -> RepairAttempt:
            path = tempfile.mkdtemp(dir=temporary_directory)
            candidate = new_run(recipe, run.data, path, seed=run.seed, **vars(execution))
            with suppress(DivergenceError):
                candidate.train(callbacks(fixes), baselines="none")
            return score_run(candidate, fixes)

        if run.data.validation or run.recipe.validation_split:
            original = score_run(run, ())
        else:  # the run was trained on every sample, so an unbiased comparison needs a new run with a validation split
            original = run_attempt(replace(run.recipe, validation_split=DEFAULT_VALIDATION_SPLIT), ())
        step_count = run.recipe.steps or run.recipe.epoch_count * len(run.data.train) / run.recipe.batch_size
        is_short = step_count <= _MAX_SHORT_RUN_STEPS
        attempts = _search_fixes(original, run_attempt, tries, is_short)
        if (best := _select_best(attempts, original)) and is_short and len(attempts) < tries:
            fix = _build_convergence_fix(best.recipe)
            attempts.append(run_attempt(apply_fix(best.recipe, fix), (*best.fixes, fix)))
            best = _select_best(attempts, original)
        repaired_run = None
        if best:
            directory = directory or RunDirectory.resolve_output(None, run.data.source)
            with directory.lock():
                directory.copy_run(best.path, overwrite)
                repaired_run = read_run(directory, execution)
            repaired_run.data = run.data
    return RepairResult(findings, metric, original, tuple(attempts), best, repaired_run)


def iterate_fixes(findings: Sequence[Finding]) -> Iterator[Fix]:
    """Yields the suggested fixes that consist of hyperparameter changes."""
    return (fix for finding in findings for fix in finding.fixes if fix.hyperparameters)


def apply_fix(recipe: Recipe, fix: Fix) -> Recipe:
    overrides = dict(fix.hyperparameters)
    if "optimizer_settings" in overrides:
        overrides["optimizer_settings"] = {**recipe.optimizer_settings, **overrides["optimizer_settings"]}
    if "stages" in overrides:
        overrides["stages"] = tuple(Stage(**stage) for stage in overrides["stages"])
    return recipe.overridden(**overrides)


def _select_best(attempts: Sequence[RepairAttempt], original: RepairAttempt) -> RepairAttempt | None:
    improvements = (attempt for attempt in attempts if attempt.is_better_than(original))
    return max(improvements, key=lambda attempt: attempt.score, default=None)


def _build_convergence_fix(recipe: Recipe) -> Fix:
    """The length was chosen for the original recipe, and a short run often ends before the fixed one converges."""
    length = {"steps": 2 * recipe.steps} if recipe.steps else {"epochs": 2 * recipe.epoch_count}
    schedule = {"schedule": "cosine"} if recipe.schedule == "constant" else {}
    return Fix("train to convergence", {**length, **schedule, "keep_best": True})


def _search_fixes(
    original: RepairAttempt,
    run_attempt: Callable[[Recipe, tuple[Fix, ...]], RepairAttempt],
    max_attempt_count: int,
    is_short: bool,
) -> list[RepairAttempt]:
    """A depth-first search with backtracking, which expands each attempt that improves on its parent."""
    attempts: list[RepairAttempt] = []
    stack = [(original, iterate_fixes(original.findings))]
    while stack and len(attempts) < max_attempt_count:
        parent, fixes = stack[-1]
        if (fix := next(fixes, None)) is None:
            stack.pop()
            continue
        recipe = apply_fix(parent.recipe, fix)
        if find_unsupported_field(recipe) or any(recipe == previous.recipe for previous in (original, *attempts)):
            continue
        attempt = run_attempt(recipe, (*parent.fixes, fix))
        attempts.append(attempt)
        has_fixes = any(iterate_fixes(attempt.findings))
        if not has_fixes and attempt.is_better_than(original):
            if attempt.skill_gap < _MAX_SKILL_GAP and not is_short:
                break
            max_attempt_count = min(max_attempt_count, len(attempts) + 1)  # one alternative may still score higher
            continue
        # Fixing one problem may not improve the score, and only reveal the next problem.
        has_new_finding = has_fixes and attempt.findings[0].kind != parent.findings[0].kind
        if attempt.is_better_than(parent) or (has_new_finding and not parent.is_better_than(attempt)):
            stack.append((attempt, iterate_fixes(attempt.findings)))
    return attempts


def _compute_sample_scores(run: SavedRun, is_balanced: bool) -> Array:
    holdout = predict_holdout(run.model, run.recipe, run.data)
    assert holdout
    if not np.isfinite(holdout.outputs).all():
        return np.full(len(holdout.y), 0.0 if run.data.classes else -MAX_RELATIVE_ERROR)
    if run.data.classes:
        predictions = run.model.objective.targets[0].decode(holdout.outputs)
        return compute_sample_accuracy(holdout.y, predictions, is_balanced=is_balanced)
    return compute_sample_regression_scores(holdout.y, holdout.outputs, run.recipe.predicted_quantile)
