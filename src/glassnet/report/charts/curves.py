"""Learning curves, for one model or for several overlaid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from glassnet.metrics.formatting import select_main_scores
from glassnet.recording.model_source import MetricHistory
from glassnet.report.chart import Chart
from glassnet.report.charts.line_spec import MAX_CURVE_POINTS, Curve, build_line_spec, encode_step_axis, encode_y_axis
from glassnet.report.source import ReportSource, is_collection, load_sources
from glassnet.report.vega import FOREGROUND, Spec

AxisRange = tuple[float, float]

_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
_METRIC_TITLES = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "r2": "R²",
    "d2": "D²",
    "rmse": "RMSE",
    "mae": "Mean absolute error",
}


def lines(
    curves: Mapping[str, Curve],
    *,
    title: str = "",
    x: str = "",
    y: str = "",
    log: bool = False,
    limits: tuple[AxisRange | None, AxisRange | None] = (None, None),
    width: int = 560,
    height: int = 240,
) -> Chart:
    """A line chart of named (x, y) pairs, in data order. `x` and `y` are the axis titles, and `limits` their ranges."""
    x_axis, y_axis = encode_y_axis(x or None), encode_y_axis(y or None, log)
    x_axis["field"], x_axis["scale"]["nice"] = "x", False
    for axis, axis_range in zip((x_axis, y_axis), limits, strict=True):
        if axis_range is not None:
            axis["scale"] |= {"domain": list(map(float, axis_range)), "nice": False, "padding": 0}
    spec = build_line_spec(curves, x_axis, y_axis, height)
    for layer in spec["layer"][:2]:
        layer["mark"]["clip"] = any(limits)
        for encoding in layer["encoding"].values():
            if len(curves) == 1 and "legend" in encoding:
                encoding["legend"] = None
    return Chart(title, spec, width=width)


def curves(models: Any, metric: str = "loss", *, part: str | None = None, log: bool | None = None) -> Chart:
    """A metric such as "loss", "accuracy" or "r2" against the step.

    One model gets a curve for each split on which it was evaluated. A list or a dict of models gets one curve each.
    part: "train", "val", "test" or "batches". For several models, by default the first held-out split that all have.
    log: whether the y axis is logarithmic; by default, if the loss spans more than a factor of 50.
    """
    sources = load_sources(models)
    curves_by_model = {name: _collect_curves(source.history, metric) for name, source in sources.items()}
    first_step = min(source.history.first_step for source in sources.values())
    common_splits = _find_common_splits(sources, metric)
    if not common_splits:
        raise ValueError(f"There is no curve of {metric!r}. Fit with validation_data or validation_split.")
    if part and part not in common_splits:
        raise ValueError(f"There is no curve of {metric!r} for part={part!r}. Choose from: {', '.join(common_splits)}.")
    title, captions, background, annotations = _METRIC_TITLES.get(metric, metric), [], None, []
    if is_collection(models):
        part = part or common_splits[0]
        # An empty curve keeps each model's color the same in all charts.
        series = {name: splits.get(part, ([], [])) for name, splits in curves_by_model.items()}
        if missing_names := [name for name, splits in curves_by_model.items() if part not in splits]:
            captions.append(f"No curve, since training ended before the first evaluation: {', '.join(missing_names)}.")
        title += f" on the {_SPLIT_NAMES[part]} rows" if part in _SPLIT_NAMES else " on the training batches"
    else:
        (source,), (splits,) = sources.values(), curves_by_model.values()
        series = {
            _SPLIT_NAMES.get(split, "training batches"): splits[split] for split in splits if part in (None, split)
        }
        background = series.pop("training batches", None) if len(series) > 1 else None
        if len(series) > 1 and not source.model_source.recording.loop:
            captions.append("The curves are measured in the same way, with dropout off.")
        if background is not None:
            captions.append("The faint line is each batch's loss as it was trained on.")
        if source.restored_step is not None:
            annotations = _annotate_restored_step(source.restored_step, first_step, source.step_count)
        if metric == "loss" and part is None and source.history.outcome == "diverged":
            # The history ends at the last finite weights, but the recording includes the divergence.
            snapshots = [snapshot for snapshot in source.timeline.snapshots if snapshot.step >= first_step]
            series["snapshots"] = [snapshot.step for snapshot in snapshots], [snapshot.loss for snapshot in snapshots]
    # A diverged model's curve would set a range in which the others are flat.
    stable_names = _select_stable_sources(sources).keys()
    if metric == "loss" and len(stable_names) < len(sources):
        max_loss = 2 * max(np.nanmax(np.asarray(series[name][1], float)) for name in stable_names)
        series = {name: (x, np.minimum(y, max_loss)) for name, (x, y) in series.items()}
        if any(np.any(np.equal(y, max_loss)) for _, y in series.values()):
            captions.append(f"A diverged run's loss is cut off at {max_loss:.3g}.")
    y = _encode_metric_axis(metric, series, log)
    spec = build_line_spec(series, encode_step_axis(first_step), y, background=background)
    spec["layer"] += tuple(annotations)
    return Chart(title, spec, " ".join(captions))


def _encode_metric_axis(metric: str, series: Mapping[str, Curve], is_log: bool | None) -> Spec:
    values = np.concatenate([np.asarray(y, float) for _, y in series.values()])
    values = values[np.isfinite(values)]
    if is_log is None:
        is_log = metric == "loss" and bool(values.size and values.max() > 50 * values[values > 0].min(initial=math.inf))
    axis = encode_y_axis(None, is_log, "~%" if metric.endswith("accuracy") else None)
    if not is_log:  # with the optimal value on the axis, noise is not mistaken for progress
        is_score = metric.endswith(("accuracy", "r2", "d2"))
        axis["scale"] |= {"domainMax": 1, "nice": True} if is_score else {"zero": True}
    if metric.endswith(("r2", "d2")) and values.size and values.min() < -1 < values.max():
        axis["scale"] |= {"domainMin": -1, "clamp": True}
    return axis


def _annotate_restored_step(step: int, first_step: int, last_step: int) -> list[Spec]:
    alignment = {"align": "left", "dx": 5} if step < (first_step + last_step) / 2 else {"align": "right", "dx": -5}
    marks = [
        {"type": "rule", "color": FOREGROUND, "strokeDash": [2, 2]},
        {"type": "text", "text": "weights kept", "color": FOREGROUND, "fontSize": 11, "y": -5, **alignment},
    ]
    encoding = {"x": encode_step_axis(first_step)}
    return [{"data": {"values": [{"x": step}]}, "mark": mark, "encoding": encoding} for mark in marks]


def find_common_metrics(models: Any, part: str | None = None) -> list[str]:
    """Which of loss, accuracy, R² and D² the models have for a common split, or for the split `part`."""
    sources = load_sources(models)
    names = (name for source in sources.values() for name in select_main_scores(list(source.history)))
    score_names = dict.fromkeys(name.partition("_")[2] for name in names)
    splits_by_metric = {metric: _find_common_splits(sources, metric) for metric in ("loss", *score_names)}
    return [metric for metric, splits in splits_by_metric.items() if (part in splits if part else splits)]


def _select_stable_sources(sources: Mapping[str, ReportSource]) -> Mapping[str, ReportSource]:
    """Those that were evaluated and did not diverge, or all if there are none."""
    return {
        name: source
        for name, source in sources.items()
        if source.history.evaluations and source.history.outcome != "diverged"
    } or sources


def _find_common_splits(sources: Mapping[str, ReportSource], metric: str) -> list[str]:
    """In order of preference. A model that ended early does not remove a split that the others have."""
    curves_by_model = [_collect_curves(source.history, metric) for source in _select_stable_sources(sources).values()]
    return [
        split for split in ("val", "test", "train", "batches") if all(split in splits for splits in curves_by_model)
    ]


def _collect_curves(history: MetricHistory, metric: str) -> dict[str, Curve]:
    """The curves by split. "batches" is the batch loss, averaged into at most `MAX_CURVE_POINTS` bins."""
    curves: dict[str, Curve] = {
        split: (history["step"], history[f"{split}_{metric}"])
        for split in _SPLIT_NAMES
        if f"{split}_{metric}" in history
    }
    if metric == "loss" and len(losses := history.batch_losses):
        bin_starts = np.unique(np.linspace(0, len(losses), MAX_CURVE_POINTS, endpoint=False).astype(int))
        bin_sizes = np.diff(bin_starts, append=len(losses))
        with np.errstate(invalid="ignore"):
            means = np.add.reduceat(losses, bin_starts, dtype=np.float64) / bin_sizes
        curves["batches"] = history.first_step + bin_starts + bin_sizes // 2, means
    return curves
