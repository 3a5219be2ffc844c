"""Converts scikit-learn's `X` and `y` to the in-memory table that `glassnet.data` reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from glassnet.data import Dataset, Origin
from glassnet.data.config import READER_VERSION, SplitRule
from glassnet.data.labels import Target, Task
from glassnet.data.name_matching import normalize_column_name
from glassnet.data.sources import FRAME_NAME, Source, is_in_memory_table
from glassnet.data.split_plan import SplitIndices, SplitPlan
from glassnet.data.tables.fit import load_table
from glassnet.data.tables.frame_reader import to_columns
from glassnet.graph.node import Array
from glassnet.utils.text import quote_text


def is_frame(X: Any) -> bool:
    return is_in_memory_table(X) and hasattr(X, "columns")


def has_column_names(X: Any) -> bool:
    """As in scikit-learn, the columns of a data frame have names only if those are strings."""
    if hasattr(X, "iloc") and is_frame(X):
        return len(X.columns) > 0 and isinstance(X.columns[0], str)
    return is_in_memory_table(X) and not sparse.issparse(X)  # a DOK matrix is a dict


def validate_table(X: Any, estimator: Any, min_sample_count: int = 1) -> Any:
    """Returns a data frame unchanged, any other table as a dict of columns, and anything else as a matrix."""
    if is_in_memory_table(X) and not sparse.issparse(X):
        return X if is_frame(X) else to_columns(X)
    if isinstance(X, list | tuple):  # NumPy would convert a row's numbers to text if it also has text
        X = np.array(X, object)
    matrix = check_array(
        X, dtype=None, ensure_all_finite=False, ensure_min_samples=min_sample_count, estimator=estimator, input_name="X"
    )
    if matrix.dtype == object:
        for cell_type in set(map(type, matrix.flat)):
            if issubclass(cell_type, dict | list | set | tuple | np.ndarray):
                raise TypeError(
                    f"X has a cell of type {cell_type.__name__}, but each cell of this argument must be a string, a "
                    "number, a date or a missing value."
                )
    return matrix


def get_table_shape(table: Any) -> tuple[int, int]:
    if isinstance(table, Mapping):
        return len(next(iter(table.values()), ())), len(table)
    return table.shape[0], table.shape[1]


def rename_columns(table: Any, names: Sequence[str]) -> Any:
    """Returns a table with `names`, in order. `table` is a result of `validate_table`."""
    if hasattr(table, "iloc"):
        return table.set_axis(names, axis=1)
    if is_frame(table):
        return table.rename(dict(zip(table.columns, names, strict=True)))
    return dict(zip(names, table.values() if isinstance(table, Mapping) else table.T, strict=True))


def resolve_column_names(columns: Any, names: Sequence[str]) -> tuple[str, ...]:
    """`columns` is the parameter `categorical`: a name, or a sequence of names or indices."""
    resolved = []
    for column in [columns] if isinstance(columns, str) else () if columns is None else columns:
        is_index = isinstance(column, Integral) and not isinstance(column, bool)
        if not (isinstance(column, str) or (is_index and -len(names) <= column < len(names))):
            raise ValueError(f"categorical must contain column names, or indices below {len(names)}, got {column!r}.")
        resolved.append(str(column) if isinstance(column, str) else names[column])
    return tuple(resolved)


def select_target_name(y: Any, names: Sequence[str]) -> str:
    """Returns the name of the series `y`, or "y", with a suffix if a feature has a similar name."""
    name = getattr(y, "name", None)
    name = name if isinstance(name, str) and name.isprintable() and name.strip() else "y"
    keys = set(map(normalize_column_name, names))
    while normalize_column_name(name) in keys:
        name += " target"
    return name


def load_dataset(
    table: Any, target: Target, y: Array, groups: Array | None, categorical: tuple[str, ...], seed: int
) -> Dataset:
    """Reads `table` as `load_data(..., test_fraction=0)` does, but with a sample for each row and the given `target`.

    `y` has class indices or regression targets.
    """

    def select_all_rows(plan: SplitPlan, y: Array, stratify: bool) -> SplitIndices:
        return {"train": np.arange(len(y))}

    task: Task = target.task
    config = Origin(FRAME_NAME, target.name, task, categorical=categorical, test_fraction=0.0, seed=seed)
    config = replace(config, reader_version=READER_VERSION, split="auto")
    source, notices = Source.resolve(_append_column(table, target.name, y)), list[str]()
    splits, preprocessing, plan, checksum = load_table(source, config, select_all_rows, None, notices, keep_rows=True)
    train, config = replace(splits["train"], y=target.decode(y)), config.replace_split(plan.rule, plan.reason)
    preprocessing = replace(preprocessing, target=target)
    if plan.rule.kind == "group":
        notices.append(
            f"The column {quote_text(plan.rule.column)} is not a feature, because {plan.reason}. To learn from it, "
            "pass it in categorical."
        )
    if groups is not None:
        train, config = replace(train, groups=groups, times=None), config.replace_split(SplitRule("group"), None)
    return Dataset(train, None, None, preprocessing, config, checksum, tuple(notices))


def _append_column(table: Any, name: str, values: Array) -> Any:
    if isinstance(table, Mapping):
        return {**table, name: values}
    if hasattr(table, "iloc"):
        table = table.copy(deep=False)
        table[name] = values
        return table
    return table.hstack(type(table)({name: values}))
