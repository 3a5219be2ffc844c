"""Runs the checks, and orders the findings so that causes precede their symptoms."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast, get_args

import numpy as np

from glassnet.diagnosis.checks import capacity as capacity_checks
from glassnet.diagnosis.checks import data as data_checks
from glassnet.diagnosis.checks import generalization as generalization_checks
from glassnet.diagnosis.checks import loop as loop_checks
from glassnet.diagnosis.checks import network as network_checks
from glassnet.diagnosis.checks import output as output_checks
from glassnet.diagnosis.checks import training as training_checks
from glassnet.diagnosis.context import DiagnosisContext
from glassnet.diagnosis.experiments import adapt_fix, is_testable, run_experiments
from glassnet.diagnosis.finding import KINDS, AdviceStyle, Finding
from glassnet.diagnosis.format_advice import format_advice
from glassnet.diagnosis.holdout import evaluate_holdout
from glassnet.diagnosis.trials import TrialRunner
from glassnet.diagnosis.verdict import find_caveat
from glassnet.recording import NOT_RECORDED_MESSAGE
from glassnet.recording.model_source import DataPair, ModelSource, load_model_source, validate_data_pair
from glassnet.utils.providers import get_provider

Check = Callable[[DiagnosisContext], Finding | None]

_LOOP_CHECKS: list[Check] = [
    loop_checks.check_broadcast_loss,
    loop_checks.check_detached_parameters,
    loop_checks.check_unoptimized_parameters,
    loop_checks.check_optimizer_step,
    loop_checks.check_stale_gradients,
    loop_checks.check_eval_mode,
]
# These problems invalidate a run regardless of any other.
_INDEPENDENT_CHECKS: list[Check] = [
    data_checks.check_nonfinite_data,
    output_checks.check_constant_softmax,
    output_checks.check_output_range,
    output_checks.check_activation_before_link,
    output_checks.check_softmax_axis,
    output_checks.check_log_probabilities,
    output_checks.check_binary_targets,
]
_LEAKAGE_CHECKS: list[Check] = [data_checks.check_split_overlap, data_checks.check_target_leakage]
# If one of these explains a generalization gap, neither overfitting nor a lack of signal does.
_GAP_CHECKS: list[Check] = [
    generalization_checks.check_distribution_shift,
    generalization_checks.check_too_few_photos,
    generalization_checks.check_too_few_groups,
]
# Problems that exist before the first step. Each may cause those after it.
_INITIAL_STATE_CHECKS: list[Check] = [
    data_checks.check_data_scale,
    network_checks.check_initialization,
    partial(network_checks.check_exploding_gradients, at_init=True),
    partial(network_checks.check_inactive_units, state="dead", at_init=True),
    partial(network_checks.check_inactive_units, state="saturated", at_init=True),
    partial(network_checks.check_vanishing_gradients, at_init=True),
    capacity_checks.check_linear_network,
]
_HYPERPARAMETER_CHECKS: list[Check] = [
    training_checks.check_dropout,
    training_checks.check_weight_penalty,
    training_checks.check_high_learning_rate,
    training_checks.check_low_learning_rate,
]
# Problems that develop during training.
_FINAL_STATE_CHECKS: list[Check] = [
    partial(network_checks.check_inactive_units, state="dead", at_init=False),
    partial(network_checks.check_inactive_units, state="saturated", at_init=False),
    partial(network_checks.check_exploding_gradients, at_init=False),
    partial(network_checks.check_vanishing_gradients, at_init=False),
]
_GENERALIZATION_CHECKS: list[Check] = [data_checks.check_class_imbalance, training_checks.check_overfitting]
_SYMPTOM_KINDS = "dead_units", "saturated_units", "exploding_gradients", "vanishing_gradients"
_MAX_FAILING_SKILL = 0.5
_LINE_WIDTH = 100


class Diagnosis(list[Finding]):
    """A list of findings that prints as `glassnet diagnose` does, and that a notebook displays as HTML.

    Attributes:
        caveat: If there is no finding, why the model still cannot be called healthy; otherwise `None`.
    """

    def __init__(self, findings: Iterable[Finding], caveat: str | None) -> None:
        super().__init__(findings)
        self.caveat = None if self else caveat

    @property
    def is_healthy(self) -> bool:
        """Whether there is no finding, and the model scores well on held-out samples."""
        return not (self or self.caveat)

    def __repr__(self) -> str:
        if not self:
            return self.caveat or "Healthy: no fault found."
        lines = []
        for number, finding in enumerate(self, 1):
            lines.append(f"{number}. {finding.title} ({finding.where})")
            lines += ["   " + line for text in (finding.evidence, finding.advice) for line in _wrap_text(text)]
            lines += ["   " + line for line in finding.experiment.splitlines()]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return str(get_provider("render_findings_html")(self, verdict=repr(self)))


def diagnose(
    model: Any, data: DataPair | None = None, *, style: AdviceStyle | None = None, experiments: bool | None = None
) -> Diagnosis:
    """The problems that limited a model's training, the most important first. A healthy run has none.

    model: a `Model`, a fitted estimator or `Pipeline`, a run from `recipes.open_run`, the path of a run or of a saved
        model, or a `glassnet.torch.Monitor`.
    data: held-out samples as (x, y), which replace the validation data if the fit had none.
    style: "python", "command", "estimator" or "torch", for the code in the advice. The default depends on `model`.
    experiments: whether to try the fixes on copies of the model, for up to 10 seconds, and rank them by what helps. By
        default, if there is `data`, on which the copies are trained. Those of a run are trained on its own data.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> network = nn.Sequential(nn.Dense(8, "relu"), nn.Dense(2))
    >>> model = gn.Model(network, optimizer=optim.Adam(1e-7), seed=0, backend="array")
    >>> history = model.fit(x, x.sum(1) > 0)
    >>> gn.diagnose(model)[0].advice.split(". ")[0]
    'Raise the learning rate: `optim.Adam(0.002)`'
    """
    if style not in (None, *get_args(AdviceStyle)):
        raise ValueError(f"style must be one of {', '.join(get_args(AdviceStyle))}, not {style!r}.")
    validate_data_pair(data)
    source = load_model_source(model)
    if style == "torch" and not source.recording.loop:
        raise ValueError(f"style='torch' needs a glassnet.torch.Monitor, not {source.name}.")
    if not source.recording.is_current_for(source.history):
        raise ValueError(f"There is nothing to diagnose. {NOT_RECORDED_MESSAGE}")
    if experiments and data is None and not source.run:
        raise ValueError("experiments=True needs data=(x, y), on which the copies of the model are trained.")
    data = data and source.transform_data(data)
    has_experiments = data is not None if experiments is None else experiments
    create_runner = partial(_create_trial_runner, data=data) if has_experiments else None
    holdout_metrics = None if data is None else evaluate_holdout(source, data)
    return compute_diagnosis(source, holdout_metrics, style, create_runner)


def compute_diagnosis(
    source: ModelSource,
    holdout_metrics: Mapping[str, float] | None,
    style: AdviceStyle | None = None,
    create_runner: Callable[[DiagnosisContext], TrialRunner] | None = None,
) -> Diagnosis:
    """`diagnose`, given the metrics on held-out data, as `DiagnosisContext` takes them."""
    style = style or _select_style(source)
    with np.errstate(all="ignore"):
        context = DiagnosisContext(source, holdout_metrics)
        findings = _link_symptoms(_collect_findings(context), context.outcome_text) if context.snapshots else []
        if create_runner and is_testable(findings, context):
            findings = run_experiments(findings, context, create_runner(context), style)
        return Diagnosis((_add_advice(finding, context, style) for finding in findings), find_caveat(context))


def _add_advice(finding: Finding, context: DiagnosisContext, style: AdviceStyle) -> Finding:
    fixes = tuple(adapt_fix(fix, context, style) for fix in finding.fixes)
    return replace(finding, fixes=fixes, advice=finding.advice or format_advice(fixes, style, context.fit_summary))


def _create_trial_runner(context: DiagnosisContext, data: DataPair | None) -> TrialRunner:
    name = "TorchTrialRunner" if context.source.monitor else "ModelTrialRunner"
    runner = get_provider("RecipeTrialRunner")(context) if context.source.run else get_provider(name)(context, data)
    return cast(TrialRunner, runner)


def _select_style(source: ModelSource) -> AdviceStyle:
    if source.recording.loop:
        return "torch"
    return "command" if source.run else "python" if source.estimator is None else "estimator"


def _collect_findings(context: DiagnosisContext) -> list[Finding]:
    def run_checks(checks: Sequence[Check]) -> list[Finding]:
        return [finding for check in checks if (finding := check(context))]

    independent, initial_state = run_checks([*_LOOP_CHECKS, *_INDEPENDENT_CHECKS]), run_checks(_INITIAL_STATE_CHECKS)
    leakage, late_leakage, gap = run_checks(_LEAKAGE_CHECKS), [], run_checks(_GAP_CHECKS)[:1]
    # Leakage inflates a score, so it is not why a network fails.
    if context.is_below_baseline and (context.training_skill or 0) < _MAX_FAILING_SKILL:
        leakage, late_leakage = [], leakage
    if not (context.has_diverged or gap) and (no_signal := data_checks.check_no_signal(context)):
        # Without any signal in the data, every hyperparameter would appear to be the cause.
        return [*independent, *leakage, *initial_state, no_signal, *late_leakage]
    hyperparameter = run_checks(_HYPERPARAMETER_CHECKS)
    rate_ratio = context.fit_summary.learning_rate / (context.default_learning_rate or np.inf)
    if (initial_state or independent) and 0.02 < rate_ratio < 8:  # then no learning rate would pass the checks
        hyperparameter = [finding for finding in hyperparameter if not finding.kind.startswith("learning_rate")]
    # A baseline model exploits a leaking feature better than a network does, which is not underfitting.
    causes = [finding for finding in leakage if finding.where != data_checks.OVERLAP_LOCATION]
    causes += independent + initial_state + hyperparameter
    final_state, generalization = run_checks(_FINAL_STATE_CHECKS), [] if gap else run_checks(_GENERALIZATION_CHECKS)
    # In a bottleneck of a few units, dead units are a symptom of its width.
    if not (causes or generalization) and (not final_state or context.statistics.has_bottleneck):
        hyperparameter = run_checks([capacity_checks.check_underfitting, loop_checks.check_unused_parameters])
    if not (causes or generalization or gap):
        generalization = run_checks([generalization_checks.check_too_few_samples])
    # If the network fits its training set, the gap is the cause of the low score.
    early_gap, late_gap = ([], gap) if context.is_below_baseline else (gap, [])
    training = [*initial_state, *hyperparameter, *final_state]
    return [*independent, *leakage, *early_gap, *training, *late_gap, *generalization, *late_leakage]


def _link_symptoms(findings: Sequence[Finding], outcome_text: str) -> list[Finding]:
    """Keeps one finding of each kind. A symptom's advice refers to its cause, which fixing the symptom would mask."""
    results: list[Finding] = []
    for finding in findings:
        previous_kinds = [previous.kind for previous in results if previous.kind != "leakage"]
        if finding.kind in previous_kinds and finding.kind != "training_loop":  # each loop bug has its own fix
            continue
        if previous_kinds and finding.kind in _SYMPTOM_KINDS:
            advice = f"This most likely follows from “{KINDS[previous_kinds[0]]}”, above. Fix that first."
            finding = replace(finding, cause=previous_kinds[0], advice=advice)
        if any(outcome_text in previous.evidence for previous in results):
            finding = replace(finding, evidence=finding.evidence.replace(outcome_text, "").strip())
        results.append(finding)
    return results


def _wrap_text(text: str) -> list[str]:
    """Code between backticks is never split across lines."""
    parts = [part.replace(" ", "\0") if index % 2 else part for index, part in enumerate(text.split("`"))]
    lines = textwrap.wrap("`".join(parts), _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]
