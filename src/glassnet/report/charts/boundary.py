"""The decision boundary or the fitted function of a model with one or two features, with the samples on top."""

from __future__ import annotations

from typing import Any

import numpy as np

from glassnet.backends.array import evaluate
from glassnet.graph.node import Array
from glassnet.recording.model_source import DataPair
from glassnet.report import vega
from glassnet.report.chart import Chart, describe_subsample
from glassnet.report.charts.gallery import apply_colormap, encode_png_url
from glassnet.report.source import ReportSource, load_source
from glassnet.report.theme import CATEGORY_COLORS
from glassnet.report.timeline import subsample_indices
from glassnet.report.vega import Spec, round_values

_MAX_POINTS = 600
_MAX_OUTPUTS = {"classification": 50, "regression": 1}
_MARKER_SHAPES = ["circle", "triangle-up", "square", "diamond", "cross", "triangle-down", "triangle-left"]
_SURFACE_COLORS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"]


def supports_boundary(source: ReportSource) -> bool:
    inputs = source.network.inputs
    if len(inputs) > 1 or inputs[0].values.dtype != "float32" or source.sample_shape not in [(1,), (2,)]:
        return False
    if any(weight.role == "embedding" for weight in source.network.weights.values()):  # ids have no continuous grid
        return False
    return source.target.shape[0] <= _MAX_OUTPUTS.get(source.task, 0)


def boundary(model: Any, data: DataPair | None = None, *, grid_size: int = 200) -> Chart:
    """The decision boundary, or for regression the fitted curve or surface, at `grid_size` points along each axis."""
    source = load_source(model, data)
    if not supports_boundary(source):
        raise ValueError("This chart needs a model with one or two features, and one target or up to 50 classes.")
    x = np.asarray(source.x[0][:], np.float64)  # slicing converts sparse input to dense
    margin = np.where(np.ptp(x, 0) > 0, 0.06 * np.ptp(x, 0), 1)
    domains = np.stack([x.min(0) - margin, x.max(0) + margin], 1).tolist()
    scales = [{"domain": domain, "nice": False, "zero": False} for domain in domains]
    axes = [
        vega.encode_quantitative(axis, name, scale=scale, axis={"grid": False, "tickCount": 6})
        for axis, name, scale in zip("xy", source.feature_names, scales, strict=False)
    ]
    indices = subsample_indices(len(x), _MAX_POINTS)
    columns = dict(zip("xy", x[indices].T, strict=False)) | {"target": source.y[indices].ravel()}
    rows = zip(*(round_values(column, 6) for column in columns.values()), strict=True)
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    if len(domains) == 1:
        title, layers = "Fitted curve", _build_curve_layers(source, domains[0], grid_size, *axes)
    else:
        title, layers = "Fitted surface", _build_surface_layers(source, domains, grid_size, *axes)
    spec = vega.build_lite_spec(records, *layers, height=340, params=vega.build_parameters(names=source.class_names))
    title = "Decision boundary" if source.task == "classification" else title
    return Chart(title, spec, describe_subsample(len(indices), len(x)), 480)


def _predict_grid(source: ReportSource, grid: Array) -> Array:
    """Probabilities or values, from the array backend: a grid is too small to amortize a compile."""
    (network_input,) = source.network.inputs
    (outputs,) = evaluate(source.network.outputs[:1], {network_input.values: network_input.convert(grid)})
    convert = source.target.compute_probabilities if source.task == "classification" else source.target.unscale
    return np.asarray(convert(outputs))


def encode_classes(source: ReportSource) -> Spec:
    classes = list(range(len(source.class_names)))
    encoding = vega.encode_index("target", "names", "legend", columns=4, labelLimit=90, symbolLimit=20, symbolOpacity=1)
    shape = encoding | {"scale": {"domain": classes, "range": _MARKER_SHAPES}}
    return {"fill": encoding | {"scale": {"domain": classes, "range": CATEGORY_COLORS}}, "shape": shape}


def _build_curve_layers(source: ReportSource, domain: list[float], grid_size: int, x: Spec) -> list[Spec]:
    grid = np.linspace(domain[0], domain[1], grid_size)
    predictions = _predict_grid(source, grid[:, None])[:, : len(CATEGORY_COLORS)]
    curves = [
        {"x": round_values(grid, 6), "y": round_values(column, 6), "target": index}
        for index, column in enumerate(predictions.T)
    ]
    line: Spec = {"data": {"values": curves}, "transform": [{"flatten": ["x", "y"]}]}
    marker = {"type": "point", "filled": True, "size": 34, "opacity": 0.7}
    if source.task == "regression":
        y = vega.encode_quantitative("y", source.target_name, scale={"zero": False})
        line |= {"mark": {"type": "line", "color": vega.ERROR, "strokeWidth": 2.5}, "encoding": {"x": x, "y": y}}
        points = {"mark": marker | {"color": vega.ACCENT}, "encoding": {"x": x, "y": y | {"field": "target"}}}
        return [points, line]
    classes = encode_classes(source)
    y = vega.encode_quantitative("y", "probability", scale={"domain": [-0.14, 1], "nice": False})
    y["axis"] = {"values": [0, 0.25, 0.5, 0.75, 1], "format": "%"}
    line |= {"mark": "line", "encoding": {"x": x, "y": y, "stroke": classes["fill"]}}
    rug_position = vega.build_calculations(y="-0.04 - 0.08 * datum.target / max(length(names) - 1, 1)")
    return [line, {"transform": rug_position, "mark": marker, "encoding": {"x": x, "y": y, **classes}}]


def _build_surface_layers(
    source: ReportSource, domains: list[list[float]], grid_size: int, x: Spec, y: Spec
) -> list[Spec]:
    (left, right), (bottom, top) = domains
    centers = (np.arange(grid_size) + 0.5) / grid_size
    grid = np.stack(np.meshgrid(left + centers * (right - left), top - centers * (top - bottom)), -1)
    predictions = np.nan_to_num(_predict_grid(source, grid.reshape(-1, 2))).reshape(grid_size, grid_size, -1)
    if source.task == "classification":
        if (rule := source.target.decision_rule).threshold is not None:
            # After this reweighting, the two classes are equally probable at the threshold.
            predictions = predictions * np.roll([1 - rule.threshold, rule.threshold], rule.positive_index) + 1e-30
            predictions /= predictions.sum(-1, keepdims=True)
        # The color of the most probable class, desaturated as its margin over the second class falls to zero.
        saturation = 0.35 + 0.65 * np.diff(np.sort(predictions, -1)[..., -2:])
        class_colors = _parse_colors(CATEGORY_COLORS)[predictions.argmax(-1) % len(CATEGORY_COLORS)]
        pixels = 150 + saturation * (class_colors - 150)
        # A dark line separates even the classes whose colors look the same.
        pixels *= np.clip(_estimate_boundary_distances(predictions), 0, 1)[..., None]
        point_encoding, opacity = encode_classes(source), 0.38
    else:
        low, high = float(source.y.min()), float(source.y.max())
        pixels = apply_colormap((predictions[..., 0] - low) / (high - low or 1), _parse_colors(_SURFACE_COLORS))
        stops = np.linspace(low, high, len(_SURFACE_COLORS)).tolist()
        scale = {"domain": stops, "range": _SURFACE_COLORS, "interpolate": "rgb"}
        fill = vega.encode_quantitative("target", source.target_name, scale=scale, legend={"gradientThickness": 8})
        point_encoding, opacity = {"fill": fill}, 0.85
    image = {"x": left, "x2": right, "y": bottom, "y2": top, "url": encode_png_url(pixels.astype(np.uint8), grid_size)}
    image_encoding = {"x": x, "y": y, "x2": {"field": "x2"}, "y2": {"field": "y2"}, "url": {"field": "url"}}
    image_mark = {"type": "image", "aspect": False, "opacity": opacity}
    marker = {"type": "point", "size": 54, "opacity": 1, "stroke": vega.FOREGROUND, "strokeWidth": 0.5}
    return [
        {"data": {"values": [image]}, "mark": image_mark, "encoding": image_encoding},
        {"mark": marker, "encoding": {"x": x, "y": y, **point_encoding}},
    ]


def _estimate_boundary_distances(probabilities: Array) -> Array:
    """The distance in grid cells to the decision boundary: the top-two logit margin over the norm of its gradient."""
    logits = np.log(np.maximum(probabilities, 1e-30))
    top_two = np.argsort(logits, -1)[..., -2:]
    tables = logits, *np.gradient(logits, axis=(0, 1))
    margin, y_slope, x_slope = (np.diff(np.take_along_axis(table, top_two, -1))[..., 0] for table in tables)
    return np.asarray((margin + 1e-9) / np.maximum(np.hypot(y_slope, x_slope), 1e-12))


def _parse_colors(hex_colors: list[str]) -> Array:
    """Returns RGB values with shape (color_count, 3)."""
    return np.array([list(bytes.fromhex(color[1:])) for color in hex_colors])
