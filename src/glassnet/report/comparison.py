"""The page that compares several models."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from glassnet.data import DataError, Part
from glassnet.diagnosis import compute_diagnosis
from glassnet.recording.model_source import RunInfo
from glassnet.report import summary
from glassnet.report.charts import curves
from glassnet.report.color_scale import compute_exponent_range
from glassnet.report.graph_view.chart import PAGE_WIDTHS, graph
from glassnet.report.page import PageContent
from glassnet.report.source import ReportSource
from glassnet.utils.text import format_count

_MAX_COMPARED_GRAPHS = 8
_RANKING_METRICS = {
    "test_accuracy": "highest test accuracy",
    "val_d2": "highest validation D²",
    "test_r2": "highest test R²",
    "val_accuracy": "highest validation accuracy",
    "val_r2": "highest validation R²",
    "loss": "lowest training loss",
}


def build_comparison(sources: Mapping[str, ReportSource]) -> PageContent:
    results = [
        {"Status": summary.get_status(source), **summary.format_results(source), "Diagnosis": _format_diagnosis(source)}
        for source in sources.values()
    ]
    hyperparameters = _transpose_columns([_format_settings(source) for source in sources.values()])
    differing = {name: row for name, row in hyperparameters.items() if len(set(row)) > 1}
    enabled = summary.format_hyperparameters(next(iter(sources.values())))
    graph_sources = dict(list(sources.items())[:_MAX_COMPARED_GRAPHS])
    scale = compute_exponent_range(source.timeline for source in graph_sources.values())
    charts = [curves.curves(sources, metric) for metric in curves.find_common_metrics(sources)]
    if "loss" in curves.find_common_metrics(sources, "train"):
        charts.append(curves.curves(sources, part="train"))
    warning = _check_test_rows([source.run for source in sources.values() if source.run])
    values = {
        "names": list(sources),
        "warning": warning,
        "best": None if warning else _find_best_model(sources),
        "results": _transpose_columns(results),
        "differing": differing,
        "common": {name: value for name, value in enabled.items() if name not in differing},
        "curves": charts,
        "graphs": [graph(source, title=name, scale=scale, width=PAGE_WIDTHS) for name, source in graph_sources.items()],
    }
    return PageContent(f"{format_count(len(sources), 'run')} compared", "comparison.html", values)


def _format_settings(source: ReportSource) -> dict[str, str]:
    """The checksum tells apart two versions of a file, and two files of the same name."""
    settings = summary.format_hyperparameters(source, include_defaults=True)
    return settings | ({"data checksum": source.run.checksum} if source.run else {})


def _format_diagnosis(source: ReportSource) -> str:
    if not source.model_source.recording.is_current_for(source.history):
        return "not recorded"
    findings = compute_diagnosis(source.model_source, None)
    return "; ".join(finding.title for finding in findings) or str(findings)


def _find_best_model(sources: Mapping[str, ReportSource]) -> tuple[str, str] | None:
    """Returns the name and the reason, by the first metric that all models have which did not diverge."""
    metrics = {
        name: summary.collect_metrics(source)
        for name, source in sources.items()
        if source.history.evaluations and source.history.outcome != "diverged"
    }
    for metric, reason in _RANKING_METRICS.items():
        scores = {name: values.get(metric) for name, values in metrics.items()}
        finite_scores = {name: score for name, score in scores.items() if score is not None and math.isfinite(score)}
        if scores and len(finite_scores) == len(scores):
            best_score = (min if metric == "loss" else max)(finite_scores.values())
            best_names = " and ".join(name for name, score in finite_scores.items() if score == best_score)
            return best_names, f"{reason}, {summary.format_metric(metric, best_score)}"
    return None


def _check_test_rows(runs: Sequence[RunInfo]) -> str | None:
    """Returns a warning unless all runs have the same test samples. Data is read only if it or its options differ."""
    is_same_source = len({(run.checksum, run.data_config.split_rule) for run in runs}) == 1
    if is_same_source and all(run.data_config.has_same_options(runs[0].data_config) for run in runs):
        return None
    try:
        splits = [run.data.test or run.data.validation for run in runs]
    except DataError:
        return "The data or its options differ, so these runs may not have the same test rows."
    if all(_have_same_samples(splits[0], split) for split in splits):
        return None
    return "These runs do not have the same test rows, so their scores are not comparable."


def _have_same_samples(first: Part | None, second: Part | None) -> bool:
    if first is None or second is None:
        return first is second
    # The features are a last resort, since other columns or another image size change them for the same samples.
    field = "paths" if first.paths is not None else "rows" if first.rows is not None else "x"
    return np.array_equal(first.y, second.y) and np.array_equal(getattr(first, field), getattr(second, field))


def _transpose_columns(columns: list[dict[str, str]]) -> dict[str, list[str]]:
    """Returns the rows by name, with a dash where a column has no such entry."""
    names = dict.fromkeys(name for column in sorted(columns, key=len, reverse=True) for name in column)
    return {name: [column.get(name, "–") for column in columns] for name in names}
