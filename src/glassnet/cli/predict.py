"""`glassnet predict`."""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import click
import numpy as np

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli.decision_options import DecisionOptions
from glassnet.cli.load_model import LoadedModel
from glassnet.cli.options import JsonOption, RunArgument
from glassnet.cli.output import print_message, print_result, show_read_progress
from glassnet.cli.parameters import Argument, Option
from glassnet.cli.score_display import describe_decision_rule, format_decision_rule
from glassnet.data import Inputs, Target, read_inputs, write_predictions
from glassnet.data.prediction_writer import validate_predictions_path
from glassnet.graph.node import Array
from glassnet.model import Model
from glassnet.model.decisions import require_calibration
from glassnet.training import ExtrapolationWarning
from glassnet.utils.text import format_count, format_number, sanitize_text


class _Predictions(NamedTuple):
    """The arguments of `write_predictions`."""

    outputs: Array
    class_indices: Array | None = None
    interval: tuple[Array, Array] | None = None


def predict_inputs(
    *,
    run: RunArgument,
    sources: Annotated[
        list[str], Argument(metavar="INPUT...", help="Tables, images, directories of images, or arrays.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the predictions to a .csv, .xlsx or .parquet file.")
    ] = None,
    interval: Annotated[
        float | None, Option(metavar="COVERAGE", help="Add a regression's prediction intervals, as in 0.9.")
    ] = None,
    decision_options: DecisionOptions,
    execution: ExecutionConfig,
    as_json: JsonOption = False,
) -> None:
    loaded = LoadedModel(run, execution, inference_only=True)
    preprocessing = loaded.preprocessing
    decision_options.apply_to_model(loaded)
    if interval is not None:  # rejects the request before the inputs are read
        require_calibration(loaded.model.objective, loaded.model.interval_calibration).get_score(interval)
    if out is not None:
        loaded.validate_output_path(out)
        validate_predictions_path(out)
    with show_read_progress() as progress:
        inputs = read_inputs(
            sources, preprocessing, identify=out is not None, cache_folder=loaded.cache_directory, progress=progress
        )
    loaded.select_backend(len(inputs.x))
    target, rule = preprocessing.target, loaded.model.objective.targets[0].decision_rule
    with warnings.catch_warnings(record=True, action="always", category=ExtrapolationWarning) as caught_warnings:
        predictions = _compute_predictions(loaded.model, inputs.x, target, interval)
    inputs = replace(inputs, notices=(*inputs.notices, *(str(warning.message) for warning in caught_warnings)))
    for line in (*(f"Note: {notice}" for notice in inputs.notices), *format_decision_rule(rule, target)):
        print_message(line)
    if out is not None:
        write_predictions(out, inputs, preprocessing=preprocessing, **predictions._asdict())
    if as_json:
        result = _build_json_result(inputs, predictions, target) | describe_decision_rule(loaded.model)
        print_result(result | ({"out": str(out)} if out else {}), "", as_json)
    elif out is not None:
        click.echo(sanitize_text(f"Wrote {format_count(len(inputs.x), 'prediction')} to {out}."))
    else:
        if sys.stdout.isatty() and target.classes:
            print_message("Each line has the input, the predicted class and its probability. --out writes a file.")
        click.echo("\n".join(_format_predictions(inputs, predictions, target)))


def _compute_predictions(model: Model, x: Array, target: Target, coverage: float | None) -> _Predictions:
    if target.classes:
        probabilities = model.predict_proba(x)
        return _Predictions(probabilities, model.objective.targets[0].decision_rule.select_classes(probabilities))
    values = model.predict(x)
    if coverage is None:
        return _Predictions(values)
    calibration = require_calibration(model.objective, model.interval_calibration)
    return _Predictions(values, interval=calibration.compute_interval(x, values, coverage))


def _build_json_result(inputs: Inputs, predictions: _Predictions, target: Target) -> dict[str, Any]:
    outputs, class_indices, interval = predictions
    if class_indices is not None:
        result: dict[str, Any] = {"predictions": [target.classes[index] for index in class_indices.tolist()]}
        result |= {"classes": target.classes, "probabilities": outputs.astype(float).round(7).tolist()}
    else:
        result = {"predictions": outputs.tolist()}
    if interval is not None:
        result |= {"lower": interval[0].tolist(), "upper": interval[1].tolist()}
    files = [{"name": name, "rows": row_count} for name, row_count in inputs.files]
    return result | {"files": files, "notices": inputs.notices}


def _format_predictions(inputs: Inputs, predictions: _Predictions, target: Target) -> Iterator[str]:
    """Yields one line per sample, such as `cat.png  cat  97.1%`."""
    outputs, class_indices, interval = predictions
    is_single_file = len(inputs.files) == 1
    files = [(sanitize_text(name), row_count) for name, row_count in inputs.files]
    locations = [
        name if row_count == 1 else f"row {row}" if is_single_file else f"{name}, row {row}"
        for name, row_count in files
        for row in range(1, row_count + 1)
    ]
    location_width = max(map(len, locations))
    if class_indices is not None:
        class_names = [sanitize_text(name) for name in target.class_names]
        name_width = max(map(len, class_names))
        padded_names = [name.ljust(name_width) for name in class_names]
        top_classes = zip(class_indices.tolist(), outputs[np.arange(len(outputs)), class_indices].tolist(), strict=True)
        texts = (f"{padded_names[index]}  {probability:6.1%}" for index, probability in top_classes)
    else:
        # A program that reads the output would not expect thousands separators.
        digit_count, separator = 7 if outputs.itemsize == 4 else 15, "," if sys.stdout.isatty() else ""
        values = np.column_stack([outputs.reshape(len(outputs), -1), *(interval or ())]).tolist()
        rows = ([format_number(value, digit_count).replace(",", separator) for value in row] for row in values)
        texts = ("{}  [{} to {}]".format(*row) if interval else "  ".join(row) for row in rows)
    return (f"{location:{location_width}}  {text}" for location, text in zip(locations, texts, strict=True))
