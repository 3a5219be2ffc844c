"""The prediction for one image or row, and its explanation. Call these through `Trainer.call`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from glassnet import graph as g
from glassnet.backends import evaluate
from glassnet.data import Column, DataError, Dataset, read_inputs
from glassnet.data.images.formats import IMAGE_SUFFIXES
from glassnet.explanation import explain
from glassnet.explanation.effects import decode_column
from glassnet.explanation.table_model import TableModel
from glassnet.graph.node import Array
from glassnet.graph.training_mode import resolve_training_mode
from glassnet.model import Model
from glassnet.playground.frames import draw_samples
from glassnet.recording.model_source import load_model_source
from glassnet.report import Chart
from glassnet.report.charts import explanations, weights
from glassnet.report.charts.gallery import Thumbnail, build_gallery, encode_png_url
from glassnet.report.charts.grad_cam import compute_heatmaps, encode_overlay
from glassnet.report.source import ReportSource
from glassnet.utils.text import format_number

_MAX_LISTED_CLASSES = 5
_MAX_FIELD_COUNT = 500
_BACKGROUND_SIZE = 200
_EXPLANATION_SECONDS = 0.2
_THUMBNAIL_SIDE = 80
_MIN_HEATMAP_SIDE = 4
_TIME_OF_DAY_PREFIX = "1970-01-01 "  # the date that a time without one is given


def describe_example(model: Model, data: Dataset, index: int) -> dict[str, Any]:
    """A validation sample's target, and for a table its cells as the fields of a form."""
    assert data.validation
    index %= len(data.validation)
    x, y = data.validation.x[index : index + 1], data.validation.y[index : index + 1]
    target = data.class_names[data.preprocessing.target.to_indices(y)[0]] if data.classes else format_number(y[0])
    if data.is_images:
        return {"target": target, "fields": []}
    table_model = TableModel(load_model_source(model), x)
    if len(table_model.feature_indices) > _MAX_FIELD_COUNT:
        raise ValueError(f"A row of more than {_MAX_FIELD_COUNT} columns cannot be edited here.")
    fields = [
        _describe_field(name, table_model.get_column_spec(name), decode_column(table_model, name, x)[0])
        for name in table_model.feature_indices
    ]
    return {"target": target, "fields": fields}


def _describe_field(name: str, column: Column | None, value: Any) -> dict[str, Any]:
    """The text is what a table's cell would have. It is empty for a missing value."""
    kind = column.kind if column else "number"
    if column and kind in ("category", "boolean"):
        options = column.all_categories or ("no", "yes")
        return {"name": name, "value": str(value) if value in options else "", "options": options}
    if np.isnan(value):
        text = ""
    elif kind == "date":
        text = np.datetime_as_string(value, "s").replace("T", " ")
        text = text.removeprefix(_TIME_OF_DAY_PREFIX).removesuffix(" 00:00:00")
    elif kind == "duration":
        minutes, seconds = divmod(round(timedelta(days=value).total_seconds()), 60)
        text = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    elif column and column.max_percentage:
        text = f"{100 * value:.6g}%"
    else:
        text = np.format_float_positional(value if column and column.is_float64 else np.float32(value), trim="-")
    return {"name": name, "value": text}


def predict_row(model: Model, data: Dataset, cells: Mapping[str, str]) -> dict[str, Any]:
    notices: tuple[str, ...] = ()
    if data.preprocessing.columns:
        inputs = read_inputs([{name: text.strip() or None for name, text in cells.items()}], data.preprocessing)
        x, notices = inputs.x, inputs.notices
    else:
        names = [feature.name for feature in data.preprocessing.features]
        x = np.array([[_parse_number(name, cells.get(name, "")) for name in names]], np.float32)
    result = _describe_prediction(model, data, x)
    explanation = explain(model, draw_samples(data.train, _BACKGROUND_SIZE), seconds=_EXPLANATION_SECONDS)
    output = model.predict(x).tolist()[0] if data.classes else None
    chart = explanations.attributions(explanation.attribute_matrix(x, output))
    return result | {"charts": [vars(replace(chart, title="Each column's part in the prediction"))], "notices": notices}


def _parse_number(name: str, text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise DataError(f"{name} must be a finite number, got {text!r}.")


def predict_image_file(model: Model, data: Dataset, path: Path) -> dict[str, Any]:
    if not (data.is_images and path.suffix.lower() in IMAGE_SUFFIXES):
        raise DataError(f"{path.name} cannot be classified. Choose an image, for a network that is trained on images.")
    return predict_image(model, data, read_inputs(path, data.preprocessing).x)


def predict_image(model: Model, data: Dataset, x: Array) -> dict[str, Any]:
    """`x` has shape (1, height, width, channels)."""
    result = _describe_prediction(model, data, x)
    source = ReportSource(model, (x, model.predict(x)))
    class_indices = source.predicted_classes if data.classes else np.zeros(1, int)
    urls = {
        "The input": encode_png_url(x[0], _THUMBNAIL_SIDE),
        "Saliency": encode_overlay(x[0], _compute_saliency(model, x, int(class_indices[0]))),
    }
    caption = "Yellow pixels raised the predicted output most: saliency is each pixel's value times its gradient."
    has_convolutions = bool(weights.find_convolution_outputs(source))
    heatmap = compute_heatmaps(source, x, class_indices)[0] if has_convolutions and data.classes else ()
    if len(heatmap) >= _MIN_HEATMAP_SIDE:
        urls["Grad-CAM"] = encode_overlay(x[0], np.asarray(heatmap))
        caption += " Grad-CAM shows the same for the regions of the last feature map."
    thumbnails = [Thumbnail(url, [label], label) for label, url in urls.items()]
    charts: list[Chart] = [build_gallery("What the network looked at", [("", thumbnails)], caption, _THUMBNAIL_SIDE, 3)]
    charts += [weights.feature_maps(source, images=1)] if has_convolutions else []
    return result | {"charts": list(map(vars, charts)), "notices": []}


def _compute_saliency(model: Model, x: Array, output_index: int) -> Array:
    """The positive part of gradient × input (Shrikumar et al., 2016), with shape (height, width), from 0 to 1."""
    (model_input,), (output,) = model.network.inputs, model.network.outputs
    output = resolve_training_mode([output], training=False)[output]
    pixels = model_input.convert(x)
    pixels = pixels / 255 if pixels.dtype == np.uint8 else pixels
    gradient_nodes = g.grad(g.sum(output[:, output_index]), [model_input.values])
    (gradients,) = evaluate(gradient_nodes, {model_input.values: pixels})
    saliency = np.nan_to_num(gradients * pixels)[0].sum(-1).clip(min=0)
    return np.asarray(saliency / (saliency.max() or 1))


def _describe_prediction(model: Model, data: Dataset, x: Array) -> dict[str, Any]:
    if not data.classes:
        return {"prediction": format_number(float(np.ravel(model.predict(x))[0])), "probabilities": []}
    probabilities = model.predict_proba(x)[0]
    indices = np.argsort(-probabilities, kind="stable")[:_MAX_LISTED_CLASSES]
    entries = [(data.class_names[index], float(probabilities[index])) for index in indices]
    return {"prediction": entries[0][0], "probabilities": entries}
