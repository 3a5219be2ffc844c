"""The text of a report's header and tables: status, metrics and hyperparameters."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict
from itertools import groupby
from typing import Any

from glassnet.data import Origin
from glassnet.data.folds import describe_folds
from glassnet.metrics.formatting import SCORE_TITLES, format_interval, format_score
from glassnet.metrics.scoring import Scores
from glassnet.report.redaction import redact_path
from glassnet.report.source import ReportSource
from glassnet.report.timeline import Timeline
from glassnet.training.fine_tuning_outcome import OUTCOME_KEY, describe_fine_tuning
from glassnet.utils.text import format_count

_SPLIT_TITLES = {"provided": "Provided data", "test": "Test", "val": "Validation"}
_DATA_OPTION_TITLES = {"source": "data", "seed": "split seed"}
_HEADLINE_TITLES = {
    f"{split}_{name}": f"{split_title} {SCORE_TITLES[name]}"
    for split, split_title in _SPLIT_TITLES.items()
    for name in (("accuracy", "r2", "rmse") if split == "val" else ("accuracy", "auc", "r2", "rmse", "mae"))
} | {"baseline_accuracy": "Most common class", "baseline_rmse": "Baseline RMSE"}
_QUANTILE_HEADLINE_TITLES = {
    f"{split}_{name}": f"{split_title} {SCORE_TITLES[name]}"
    for split, split_title in _SPLIT_TITLES.items()
    for name in ("pinball_loss", "coverage")
} | {"baseline_pinball_loss": "Baseline pinball loss"}


def get_status(source: ReportSource) -> str:
    return (source.run.status if source.run else source.history.outcome) or "not trained"


def describe_model(source: ReportSource) -> str:
    layer_count = sum(bool(layer.weights) for layer in source.timeline.layers)
    weight_count = sum(node.size for node in source.timeline.nodes if node.role == "weight")
    size = f"{format_count(weight_count, 'weight')} in {format_count(layer_count, 'layer')}"
    if member_count := source.timeline.member_count:
        size = f"the average of {format_count(member_count, 'network')}, {size}"
    if not (run := source.run):
        return size
    if run.recipe.backbone:
        size += f" on the features of {run.recipe.backbone}"
    clauses = [f"{run.recipe.name} on {redact_path(run.data_config.source)}", size]
    if source.target.link == "identity":
        link_kinds = [layer.kind.removesuffix("link") for layer in source.timeline.layers if layer.name == "link"]
        clauses.append(", ".join([f"{run.recipe.regression_loss} loss", *(f"{kind} link" for kind in link_kinds)]))
    has_validation_set = run.data_config.validation_fraction or run.data_config.validation_data
    if member_count and "val_loss" in source.history and not (has_validation_set or run.cross_validation):
        clauses.append("validation scores are out-of-fold scores of single members")
    clauses.append(f"split {run.data_config.describe_split()}")
    if outcome := source.history.settings.get(OUTCOME_KEY):
        clauses.append(f"{describe_fine_tuning(outcome)} The graph and the curves are of the head, before that.")
    if run.cross_validation:
        clauses.append(f"cross-validated: {describe_folds(run.cross_validation.fold_count, run.data_config)}")
    return "  ·  ".join(clauses)


def format_metric(name: str, value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "∞" if value == math.inf else "NaN"
    return format_score(name, value)


def collect_metrics(source: ReportSource) -> dict[str, Any]:
    """The metrics that were computed for the model's final weights, by keys such as "val_accuracy"."""
    evaluations = {evaluation.step: evaluation.metrics for evaluation in source.history.evaluations}
    run_results = source.run.results if source.run else {}
    return {**evaluations.get(source.saved_step, {}), **run_results, **source.unfinished_run_metrics}


def format_results(
    source: ReportSource, provided_metrics: Mapping[str, float] | None = None, *, is_live: bool = False
) -> dict[str, str]:
    """The main metrics by title: of the final weights or, with `is_live`, of the latest evaluation."""
    history = source.history
    latest_metrics = history.evaluations[-1].metrics if history.evaluations else {}
    metrics = dict(latest_metrics) if is_live or history.outcome == "monitored" else collect_metrics(source)
    metrics |= {f"provided_{name}": value for name, value in (provided_metrics or {}).items()}
    results = {title: format_metric(key, metrics[key]) for key, title in _select_headline_titles(metrics).items()}
    if not results and "loss" in metrics:
        results["Training loss"] = format_metric("loss", metrics["loss"])
    results["Steps"] = f"{source.step_count:,}"
    if source.restored_step is not None:
        results["Best step, kept"] = f"{source.restored_step:,}"
    if history.seconds:
        results["Training time"] = f"{history.seconds:,.{2 if history.seconds < 10 else 1}f} s"
    return results


def format_intervals(source: ReportSource, provided_scores: Scores) -> dict[str, str]:
    """The confidence intervals of `format_results`, by the same titles."""
    intervals = ((source.run.scores if source.run else Scores()) | provided_scores.add_prefix("provided_")).intervals
    return {title: format_interval(key, intervals[key]) for key, title in _select_headline_titles(intervals).items()}


def _select_headline_titles(keys: Collection[str]) -> dict[str, str]:
    is_quantile = any(key in keys for key in _QUANTILE_HEADLINE_TITLES)
    titles = _QUANTILE_HEADLINE_TITLES if is_quantile else _HEADLINE_TITLES
    if not is_quantile and "val_d2" in keys and "baseline_rmse" not in keys:  # a `Model` has no scores of a run
        titles = {f"{split}_d2": f"{split_title} D²" for split, split_title in _SPLIT_TITLES.items()}
    return {key: title for key, title in titles.items() if key in keys}


def format_hyperparameters(source: ReportSource, *, include_defaults: bool = False) -> dict[str, str]:
    """Without `include_defaults`, omits those that are disabled, and the data's default options."""
    options = {}
    if run := source.run:
        recipe = asdict(run.recipe) | {"learning_rate": run.recipe.peak_learning_rate, "description": None}
        if source.target.link == "identity" and run.recipe.regression_loss == "squared_error":
            del recipe["loss"]
        is_used = {
            **dict.fromkeys(["embedding_size", "bins"], run.recipe.members),
            "link": source.target.link == "identity",
            "quantile": run.recipe.loss == "quantile",
        }
        recipe = {name: value for name, value in recipe.items() if is_used.get(name, True)}
        defaults = vars(Origin("", seed=run.seed, reader_version=run.data_config.reader_version))
        options = {
            _DATA_OPTION_TITLES.get(name, f"data {name}"): value
            for name, value in vars(run.data_config).items()
            if name != "split_reason" and (include_defaults or value != defaults[name])
        }
        values = {"recipe": recipe.pop("name"), **recipe, "seed": run.seed, **options}
        values |= {"backend": run.backend, "device": run.device}
    else:
        dropout_rates = list(source.model_source.recording.setup.dropout.values())
        values = {"layers": _describe_layers(source.timeline), "dropout": dropout_rates, **source.history.settings}
        if predictor := source.model_source.predictor:
            values["seed"] = predictor.seed
    enabled = {
        name: value
        for name, value in values.items()
        if value or include_defaults or name in ("seed", "shuffle", *options)
    }
    return {name.replace("_", " "): _format_value(value) for name, value in enabled.items()}


def _describe_layers(timeline: Timeline) -> list[str]:
    """The layers that have weights, run-length encoded as in "2 × dense 64 relu"."""
    descriptions = [
        " ".join(map(str, filter(None, [layer.kind, *timeline.nodes[layer.output].shape[-1:], layer.activation])))
        for layer in timeline.layers
        if layer.weights
    ]
    repeats = [(description, len(list(group))) for description, group in groupby(descriptions)]
    return [f"{count} × {description}" if count > 1 else description for description, count in repeats]


def _format_value(value: object) -> str:
    if value in (None, (), [], {}):
        return "–"
    if isinstance(value, dict):
        return ", ".join(f"{name} {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        separator = "; " if any(isinstance(item, dict) for item in value) else ", "
        return separator.join(map(_format_value, value))
    return f"{value:.7g}" if isinstance(value, float) else redact_path(value)
