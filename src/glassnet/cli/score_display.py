"""The lines of scores that `train` and `evaluate` print."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from glassnet.data import Part, Target, Task
from glassnet.metrics.formatting import (
    describe_constant_prediction,
    format_interval,
    format_score,
    list_displayed_scores,
)
from glassnet.metrics.scoring import Scores
from glassnet.metrics.thresholds import DecisionRule
from glassnet.model import Model
from glassnet.utils.text import format_count, quote_text

if TYPE_CHECKING:
    from glassnet.runs import SavedRun
    from glassnet.runs.manifest import FoldSummary

_TITLE_WIDTH = 12
_CLASS_SCORES = "accuracy", "auc", "loss"
_REGRESSION_SCORES = ("pinball_loss", "coverage"), ("r2", "rmse", "mae")


def format_run_scores(run: SavedRun) -> list[str]:
    """The threshold, the validation and test scores, and the baselines with a sentence for each that wins."""
    data, scores = run.data, run.scores
    lines = format_decision_rule(run.model.objective.targets[0].decision_rule, data.preprocessing.target)
    validation_scores = scores.select_prefix("val_")
    out_of_fold = run.load_out_of_fold()
    if not (data.test or out_of_fold):
        return lines + (format_scores("Validation:", validation_scores) if validation_scores.values else [])
    if validation_scores.values:
        lines.append(_format_summary("Validation:", validation_scores, "out of fold" if out_of_fold else ""))
    title, samples = ("Test:", data.test) if data.test or not out_of_fold else ("CV:", out_of_fold[0])
    lines += format_scores(title, scores.select_prefix("test_"), samples)
    lines.append(
        format_constant_baseline(data.task, scores.select_prefix("baseline_").values, run.recipe.predicted_quantile)
    )
    for baseline in run.baselines:
        baseline_scores = Scores(scores.select_prefix(f"{baseline.name}_").values)
        lines.append(_format_summary(f"{baseline.name.title()}:", baseline_scores, baseline.description))
    return lines + [baseline.verdict for baseline in run.baselines if baseline.verdict]


def format_scores(title: str, scores: Scores, samples: Part | None = None) -> list[str]:
    """The accuracy and the loss, or R², or the pinball loss, followed by a line for each other score."""
    notes = [format_count(len(samples), "sample")] if samples else []
    if samples and samples.groups is not None:
        group_count = len(set(samples.groups.tolist()))
        notes[0] += f" in {format_count(group_count, 'group' if samples.times is None else 'period')}"
    notes += ["with 95% intervals"] if scores.intervals else []
    names = [name for name in list_displayed_scores(scores.values) if name not in ("accuracy", "r2", "pinball_loss")]
    main_values = {name: value for name, value in scores.values.items() if name not in names}
    lines = [_format_summary(title, Scores(main_values, scores.intervals), ", ".join(notes))]
    for name in names:
        label = name.replace("_", " ").ljust(max(map(len, names)))
        lines.append(f"{'':{_TITLE_WIDTH}}{label} {_format_value(name, scores)}")
    return lines


def format_fold(fold: FoldSummary) -> str:
    note = format_count(fold.sample_count, "sample") + (f"; it diverged: {fold.error}" if fold.error else "")
    return _format_summary(f"Fold {fold.number}:", Scores(dict(fold.scores)), note)


def format_constant_baseline(task: Task, values: Mapping[str, float], quantile: float | None) -> str:
    note = "always the most common class" if task == "classification" else describe_constant_prediction(quantile)
    return _format_summary("Baseline:", Scores(dict(values)), note)


def format_decision_rule(rule: DecisionRule, target: Target) -> list[str]:
    if rule.threshold is None:
        return []
    name = quote_text(target.class_names[rule.positive_index])
    return [f"Threshold:  {name} is predicted from a probability of {rule.threshold:.4g}"]


def describe_decision_rule(model: Model) -> dict[str, Any]:
    """The keys of `--json` for a model with two classes."""
    return {"threshold": model.threshold, "positive_class": model.positive_class} if model.objective.is_binary else {}


def _format_summary(title: str, scores: Scores, note: str = "") -> str:
    """Only the first score has its interval. A regression's loss is omitted: it is in scaled units."""
    candidates = next((names for names in _REGRESSION_SCORES if names[0] in scores.values), _CLASS_SCORES)
    names = [name for name in candidates if name in scores.values]
    values = [_format_value(name, scores if name == names[0] else Scores(scores.values)) for name in names]
    items = [f"{name.replace('_', ' ')} {value}" for name, value in zip(names, values, strict=True)]
    return f"{title:{_TITLE_WIDTH}}" + "  ".join([*items, f"({note})"] if note else items)


def _format_value(name: str, scores: Scores) -> str:
    interval = f" [{format_interval(name, scores.intervals[name])}]" if name in scores.intervals else ""
    return format_score(name, scores.values[name]) + interval
