"""`glassnet explain`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli.load_model import LoadedModel
from glassnet.cli.options import JsonOption, RunArgument
from glassnet.cli.output import print_message, print_result, show_read_progress
from glassnet.cli.parameters import Argument, Option
from glassnet.data import DataError, Dataset, Part, read_examples, read_inputs
from glassnet.data.errors import MissingTargetError
from glassnet.graph.node import Array
from glassnet.utils.text import format_number, sanitize_text

if TYPE_CHECKING:
    from glassnet.explanation import Attributions, Effect, Explanation

_DEFAULT_ROW_COUNT = 10
_MIN_IMPORTANCE_ROWS = 30  # a smaller INPUT is only attributed, if the run's data is available
_MAX_LISTED_COLUMNS, _MAX_LISTED_ATTRIBUTIONS, _MAX_LISTED_POINTS = 30, 8, 6


def explain_model(
    *,
    run: RunArgument,
    source: Annotated[
        str | None, Argument(metavar="INPUT", help="A table, with or without targets. By default, the test set.")
    ] = None,
    row_numbers: Annotated[
        list[int] | None,
        Option("--row", metavar="N", help="A row to attribute. By default the first 10 of INPUT."),
    ] = None,
    all_rows: Annotated[bool, Option("--all-rows", help="Attribute every row.")] = False,
    class_name: Annotated[
        str | None, Option("--class", metavar="NAME", help="The class whose probability is attributed.")
    ] = None,
    execution: ExecutionConfig,
    as_json: JsonOption = False,
) -> None:
    from glassnet.explanation import explain
    from glassnet.explanation.table_model import validate_table_model

    loaded = LoadedModel(run, execution)
    validate_table_model(loaded.model, run)
    dataset, notices = _load_run_data(loaded, is_required=source is None), list[str]()
    if source is None:
        assert dataset
        data: Any = dataset
        x, numbers = _list_run_rows(dataset, include_all_splits=bool(row_numbers))
    else:
        x, data = _read_input(loaded, source, notices)
        data, numbers = dataset if dataset and len(data) < _MIN_IMPORTANCE_ROWS else data, np.arange(1, len(x) + 1)
    indices = np.arange(len(x) if all_rows else min(len(x), _DEFAULT_ROW_COUNT) if source else 0)
    indices = _find_rows(numbers, row_numbers) if row_numbers else indices
    if source and not row_numbers and len(indices) < len(x):
        notices.append(f"The first {len(indices)} of {len(x):,} rows are attributed. See --row and --all-rows.")
    for notice in notices:
        print_message(f"Note: {notice}")

    explanation = explain(loaded.model, data, background=dataset)
    rows = []
    if len(indices):
        rows = _list_row_results(explanation.attribute_matrix(x[indices], class_name), numbers[indices].tolist())
    result = {
        "importance": explanation.importance,
        "importance_intervals": explanation.importance_intervals,
        "metric": explanation.metric,
        "effects": {name: _effect_to_json(effect) for name, effect in explanation.effects.items()},
        "rows": rows,
        "notices": notices,
    }
    data_name = str(source)
    if dataset and data is dataset:
        data_name = "the run's held-out rows" if dataset.test or dataset.validation else "the run's training rows"
    lines = [*_format_importance(explanation, data_name), *_format_effects(explanation)]
    lines += [line for row in rows for line in _format_row(row, explanation.is_classification)]
    print_result(result, "\n".join(lines), as_json)


def _load_run_data(loaded: LoadedModel, is_required: bool) -> Dataset | None:
    if loaded.run is None:
        if is_required:
            raise ValueError(f"{loaded.path} has no test set. Name the table to explain it on.")
        return None
    try:
        with show_read_progress() as progress:
            return loaded.run.load_data(progress)
    except DataError:
        if is_required:
            raise
        return None


def _read_input(loaded: LoadedModel, source: str, notices: list[str]) -> tuple[Array, Part | Array]:
    """Returns all rows, and those that have a target with it. If none has, all rows again."""
    inputs = read_inputs(source, loaded.preprocessing)
    notices += inputs.notices
    try:
        return inputs.x, read_examples(source, loaded.preprocessing)
    except MissingTargetError:
        return inputs.x, inputs.x


def _list_run_rows(dataset: Dataset, include_all_splits: bool) -> tuple[Array, Array]:
    """Returns the rows and their numbers in the data file, which the report shows too. The test set is first."""
    splits = [split for split in (dataset.test, dataset.validation, dataset.train) if split]
    splits = splits if include_all_splits else splits[:1]
    numbers = [np.arange(len(split)) if split.rows is None else split.rows for split in splits]
    return np.concatenate([split.x for split in splits]), np.concatenate(numbers)


def _find_rows(numbers: Array, requested_numbers: Sequence[int]) -> Array:
    for number in requested_numbers:
        if number not in numbers:
            raise ValueError(f"There is no row {number}. The rows are from {numbers.min():,} to {numbers.max():,}.")
    return np.array([np.argmax(numbers == number) for number in requested_numbers])


def _list_row_results(attributions: Attributions, numbers: list[int]) -> list[dict[str, Any]]:
    return [
        {
            "row": number,
            "output": attributions.output_names[index],
            "prediction": float(attributions.predictions[index]),
            "base_value": float(attributions.base_values[index]),
            "attributions": attributions.rank_columns(index),
        }
        for index, number in enumerate(numbers)
    ]


def _effect_to_json(effect: Effect) -> dict[str, Any]:
    values = list(map(str, effect.values)) if effect.kind == "date" else effect.values
    return {"kind": effect.kind, "unit": effect.unit, "values": values, "predictions": effect.predictions}


def _format_importance(explanation: Explanation, data_name: str) -> Iterator[str]:
    yield f"Importance: the {explanation.metric} on {data_name} when a column is shuffled"
    rows = [("column", "importance", "95% interval")]
    for name, value in list(explanation.importance.items())[:_MAX_LISTED_COLUMNS]:
        lower, upper = explanation.importance_intervals[name]
        rows.append((name, f"{value:z.4f}", f"{lower:z.4f} to {upper:z.4f}"))
    yield from _align_columns(rows)
    if (omitted_count := len(explanation.importance) - _MAX_LISTED_COLUMNS) > 0:
        yield f"  and {omitted_count:,} more, which --json lists"


def _format_effects(explanation: Explanation) -> Iterator[str]:
    yield ""
    yield "Effects: the mean prediction with a column set to one value in every row"
    for name, effect in explanation.effects.items():
        if not effect.values:
            continue
        output_name, predictions = next(iter(effect.select_outputs(1).items()))
        point_count = min(len(predictions), _MAX_LISTED_POINTS)
        indices = np.linspace(0, (point_count if effect.kind == "category" else len(predictions)) - 1, point_count)
        indices = indices.round().astype(int)
        heading = f"{name} ({effect.unit})" if effect.unit else name
        output_name = f"P({output_name})" if explanation.is_classification else output_name
        values = [_format_value(effect.values[index]) for index in indices]
        means = [
            f"{predictions[index]:.1%}" if explanation.is_classification else format_number(predictions[index])
            for index in indices
        ]
        yield from _align_columns([(heading, *values), (f"  {output_name}", *means)])


def _format_value(value: object) -> str:
    return format_number(value, 6) if isinstance(value, float) else str(value).removesuffix("T00:00:00")


def _format_row(row: dict[str, Any], is_probability: bool) -> Iterator[str]:
    from glassnet.explanation.attributions import merge_small_attributions

    def format_prediction(value: float) -> str:
        return f"{value:z.1%}" if is_probability else format_number(value)

    name = f"P({row['output']})" if is_probability else row["output"]
    yield ""
    yield f"Row {row['row']}: {name} is {format_prediction(row['prediction'])}"
    terms = merge_small_attributions(row["attributions"], _MAX_LISTED_ATTRIBUTIONS)
    rows = [(column, ("-" if value < 0 else "+") + format_prediction(abs(value))) for column, value in terms]
    yield from _align_columns([("(base value)", format_prediction(row["base_value"])), *rows])


def _align_columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first column is aligned to the left, and the others to the right."""
    rows = [list(map(sanitize_text, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first_cell, *cells in rows:
        yield "  ".join(["", first_cell.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
