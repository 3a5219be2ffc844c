"""Applying fitted columns to a table: building `x` and the labels, for training data and new rows alike."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassnet.data.arrays import conform_inputs
from glassnet.data.column_spec import Column
from glassnet.data.dataset import LabeledSamples
from glassnet.data.errors import DataError, MissingTargetError, validate_array_size
from glassnet.data.images.mnist_format import rescale_digit_pixels
from glassnet.data.labels import Target, TargetValues
from glassnet.data.preprocessing import Preprocessing
from glassnet.data.sources import Source
from glassnet.data.tables.header_detection import is_generated_name
from glassnet.data.tables.parsing import (
    ParsedColumn,
    TableContext,
    describe_percentages,
    find_missing_labels,
    parse_column,
)
from glassnet.data.tables.readers import open_table
from glassnet.data.tables.table import Table
from glassnet.data.tables.text_column import RawColumn, TextColumn
from glassnet.utils.locks import import_lock
from glassnet.utils.text import format_count, format_list, quote_text

_BLOCK_CELLS = 2**19


def read_table_inputs(
    source: Source, preprocessing: Preprocessing, identify: bool, notices: list[str]
) -> tuple[NDArray[Any], dict[str, list[str]]]:
    """Return `x` for every row in the file's order, and with `identify`, the cells of the identifier columns."""
    expected_names = [column.name for column in preprocessing.used_columns]
    with open_table(source, expected_names, preprocessing.reader_version, notices, keep_rows=True) as table:
        specs, _ = _match_columns(table, preprocessing)
        identifier_names = {
            column.name: name
            for column in preprocessing.columns
            if identify and column.kind == "identifier"
            if (name := table.find_column(column.name)) and name not in specs
        }
        columns, texts = _read_stored_columns(table, specs, text_names=list(identifier_names.values()))
        rows = np.arange(len(next(iter(columns.values())).values))
        identifiers = {stored_name: texts[name].to_list() for stored_name, name in identifier_names.items()}
        return build_new_features(table, preprocessing, columns, rows), identifiers


def read_table_examples(source: Source, preprocessing: Preprocessing) -> LabeledSamples:
    """Return `x` and `y` for the rows that have a target."""
    notices: list[str] = []
    target = preprocessing.target
    expected_names = [target.name, *(column.name for column in preprocessing.used_columns)]
    with open_table(source, expected_names, preprocessing.reader_version, notices) as table:
        specs, target_name = _match_columns(table, preprocessing)
        if target_name is None:
            raise MissingTargetError(
                f"{table.path} has no column {quote_text(target.name)} with the targets to score against."
            )
        columns, target_column = read_labeled_columns(table, specs, target_name, target)
        labels, rows = extract_labels(table, target_name, target_column)
        x, y = build_new_features(table, preprocessing, columns, rows), target.decode(target.encode(labels))
        examples = LabeledSamples(x, y, tuple(notices), rows=table.get_row_numbers(rows))
        rule = preprocessing.split_rule
        if rule.column and (name := table.find_column(rule.column)):
            with import_lock:  # deferred, since a prediction does not split
                from glassnet.data.tables.split_columns import read_split_plan

            with suppress(DataError):  # the model does not need the column
                plan = read_split_plan(table, replace(rule, column=name), columns, rows)
                examples = plan.annotate_part(examples, slice(None))
        return examples


def read_labeled_columns(
    table: Table, specs: Mapping[str, Column], target_name: str, target: Target, extra_names: Sequence[str] = ()
) -> tuple[dict[str, ParsedColumn], ParsedColumn | TextColumn]:
    """Read the feature columns and the target column."""
    if any(isinstance(label, str) for label in target.classes):
        columns, texts = _read_stored_columns(table, specs, [target_name], extra_names)
        return columns, texts[target_name]
    target_spec = replace(target.column or Column(target_name, "number"), is_float64=True)
    columns, _ = _read_stored_columns(table, {**specs, target_name: target_spec}, [], extra_names, target_name)
    return columns, columns.pop(target_name)


def build_features(
    table: TableContext, columns: Mapping[str, ParsedColumn], rows: NDArray[np.intp], shape: tuple[int, ...]
) -> NDArray[Any]:
    """Return `x`, (len(rows), *shape), from fitted columns. It is float64 if any of them needs that."""
    is_positional = all(column.spec.kind == "pixel" for column in columns.values())
    if is_positional:
        _validate_complete(table, columns, rows)
    offsets = np.cumsum([0, *(len(column.spec.features) for column in columns.values())]).tolist()
    feature_count = offsets[-1]
    dtype = np.dtype(np.float64 if any(column.spec.is_float64 for column in columns.values()) else np.float32)
    validate_array_size(str(table.path), (len(rows), feature_count), dtype.itemsize)
    x = np.empty((len(rows), feature_count), dtype)
    # Writing one column of x at a time would miss the cache on every row.
    block_size = max(4096, _BLOCK_CELLS // feature_count)
    for first_row in range(0, len(rows), block_size):
        block_rows = rows[first_row : first_row + block_size]
        block = np.zeros((feature_count, len(block_rows)), dtype)
        for column, start, stop in zip(columns.values(), offsets, offsets[1:], strict=False):
            column.spec.encode(column.values[block_rows], block[start:stop])
        x[first_row : first_row + block_size] = block.T
    return conform_inputs(x.reshape(len(rows), *shape), shape, str(table.path), []) if is_positional else x


def extract_labels(table: Table, name: str, column: ParsedColumn | TextColumn) -> tuple[TargetValues, NDArray[np.intp]]:
    """Return the values of the target column, and the indices of the rows that have one."""
    if isinstance(column, TextColumn):
        is_missing = find_missing_labels(column)[column.codes]
        values, codes = np.array(column.texts, object), column.codes[~is_missing]
    else:
        is_missing = np.isnan(column.values)
        values, codes = column.values[~is_missing], None
    location, rows = f"{table.path}, column {quote_text(name)}", np.flatnonzero(~is_missing)
    if not len(rows):
        raise DataError(f"{location} is the target, but has no values. Add values, or choose another column.")
    if is_missing.any():
        table.notices.append(
            f"Skipped {format_count(int(is_missing.sum()), 'row')} with no target, "
            f"starting at {table.describe_cell(int(is_missing.argmax()), name)}."
        )
    return TargetValues(values, codes, location, lambda row: table.describe_cell(int(rows[row]), name)), rows


def _validate_complete(table: TableContext, columns: Mapping[str, ParsedColumn], rows: NDArray[np.intp]) -> None:
    for name, column in columns.items():
        if (is_missing := np.isnan(column.values[rows])).any():
            location = table.describe_cell(int(rows[is_missing.argmax()]), name)
            raise DataError(f"{location} is missing, and this model has no value to impute. Write a number there.")


def _read_stored_columns(
    table: Table,
    specs: Mapping[str, Column],
    text_names: Sequence[str],
    extra_names: Sequence[str] = (),
    target_name: str | None = None,
) -> tuple[dict[str, ParsedColumn], dict[str, TextColumn]]:
    """Parse the columns in `specs`, and read `text_names` as text. `extra_names` only help to find summary rows."""
    raw_columns = table.read_columns(
        list(dict.fromkeys([*specs, *text_names, *extra_names])),
        as_text={*text_names, *(name for name, spec in specs.items() if spec.kind not in ("number", "pixel"))},
        as_float64={name for name, spec in specs.items() if spec.is_float64},
    )

    def parse_named_column(name: str, raw_column: RawColumn) -> ParsedColumn:
        return parse_stored_column(table, name, raw_column, specs[name], is_target=name == target_name)

    columns = table.parse_columns(parse_named_column, {name: raw_columns[name] for name in specs})
    return columns, {name: text for name in text_names if isinstance(text := raw_columns[name], TextColumn)}


def parse_stored_column(
    table: TableContext, name: str, raw_column: RawColumn, spec: Column, *, is_target: bool = False
) -> ParsedColumn:
    """Parse a column of new data with its fitted `spec`, and reject another unit than in training."""
    column = parse_column(table, name, raw_column, spec)
    if not is_target:
        _validate_unit(table, name, column, spec)
    column = ParsedColumn(spec, spec.mask_missing_codes(column.values), column.is_percentage)
    _validate_percentages(table, name, column)
    return column


def match_columns_by_name(table: Table, preprocessing: Preprocessing) -> dict[str, Column]:
    """Return the stored column for each of the table's columns that the model uses."""
    specs: dict[str, Column] = {}
    used_columns = preprocessing.used_columns
    names = table.require_columns([column.name for column in used_columns], "that the model was trained on")
    for name, column in zip(names, used_columns, strict=True):
        if specs.setdefault(name, column) is not column:
            stored_names = format_list([specs[name].name, column.name])
            raise DataError(
                f"{table.path} has only {quote_text(name)} where the model needs two columns, {stored_names}."
            )
    return specs


def _validate_unit(table: TableContext, name: str, column: ParsedColumn, spec: Column) -> None:
    if spec.kind != "duration" and column.spec.unit not in ("", spec.unit):
        expected = f"in {quote_text(spec.unit)}" if spec.unit else "without a unit"
        raise DataError(
            f"{table.path}, column {quote_text(name)} is in {quote_text(column.spec.unit)}, but the training "
            f"data's was {expected}. Use the format of the training data."
        )


def _validate_percentages(table: TableContext, name: str, column: ParsedColumn) -> None:
    """Reject numbers that may be 100 times too large or too small because only one table has percent signs."""
    max_percentage = column.spec.max_percentage
    if max_percentage and not column.is_percentage:
        # A workbook or a data frame holds percentages as fractions, which are accepted near the training range.
        is_ambiguous = np.abs(column.values) >= min(10 * max_percentage, max(1, 2 * max_percentage))
        if is_ambiguous.any():
            row = int(is_ambiguous.argmax())
            value = float(column.values[row])
            raise DataError(
                f"{table.describe_cell(row, name)}: {value:g} has no percent sign, unlike the training data, so it "
                f"could mean {describe_percentages(value)}. Write each value of the column with a percent sign."
            )
    elif max_percentage == 0 and column.is_percentage and abs(column.spec.fill_value) > 1:
        value = float(np.nanmax(column.values))
        raise DataError(
            f"{table.path}, column {quote_text(name)} has percent signs, unlike the training data, so {100 * value:g}% "
            f"could mean {100 * value:g} or {value:g}. Write the numbers without a percent sign, as in training."
        )


def _match_columns(table: Table, preprocessing: Preprocessing) -> tuple[dict[str, Column], str | None]:
    """Return the stored column for each of the table's columns that the model uses, and the table's target column."""
    used_columns = preprocessing.used_columns
    if not used_columns or (
        preprocessing.is_images
        and (is_generated_name(used_columns[0].name) or not table.find_column(used_columns[0].name))
    ):
        return _match_by_position(table, preprocessing)
    stored_names = [column.name for column in preprocessing.columns]
    if all(map(is_generated_name, stored_names + table.names)) and len(table.names) == len(stored_names):
        # With no header, names are positions, and omitting the target has shifted the columns after it.
        pairs = zip(table.names, preprocessing.columns, strict=True)
        return {name: column for name, column in pairs if column.is_used}, None
    specs = match_columns_by_name(table, preprocessing)
    target_name = table.find_column(preprocessing.target.name)
    return specs, None if target_name in specs else target_name


def _match_by_position(table: Table, preprocessing: Preprocessing) -> tuple[dict[str, Column], str | None]:
    """Match the columns for a model of images or arrays, whose inputs have no names."""
    with import_lock:  # deferred, since a model of a table has its column types
        from glassnet.data.tables.type_inference import has_code_name

    input_count = math.prod(preprocessing.shape)
    names = [name for name in table.names if not has_code_name(table, name)]
    candidates = ["label"]
    if len(names) != input_count:
        candidates.insert(0, preprocessing.target.name)
        if preprocessing.is_images:  # only files of pixels conventionally start with an unnamed label
            candidates.append("column1")
    target_name = next(filter(None, map(table.find_column, candidates)), None)
    names = [name for name in names if name != target_name]
    if len(names) != input_count:
        raise DataError(
            f"{table.path} has {format_count(len(names), 'column')} of inputs, but the model takes "
            f"{input_count:,} numbers in order, as shape {preprocessing.shape}. Keep only those, and any targets in a "
            "column called 'label'."
        )
    return {name: Column(name, "pixel", is_float64=not preprocessing.is_images) for name in names}, target_name


def build_new_features(
    table: TableContext, preprocessing: Preprocessing, columns: Mapping[str, ParsedColumn], rows: NDArray[np.intp]
) -> NDArray[Any]:
    x = build_features(table, columns, rows, preprocessing.shape)
    report_imputation(table, columns, rows)
    return rescale_digit_pixels(x, preprocessing.digit_box_size, str(table.path), table.notices)


def report_imputation(table: TableContext, columns: Mapping[str, ParsedColumn], rows: NDArray[np.intp] | slice) -> None:
    """Add a notice for the columns that have missing values in `rows`, but had none in training."""
    imputed_names = [
        name
        for name, column in columns.items()
        if not column.spec.has_missing_indicator and np.isnan(column.values[rows]).any()
    ]
    if imputed_names:
        table.notices.append(
            f"{table.path}: missing values in {format_list(imputed_names)} were imputed from the training data."
        )
