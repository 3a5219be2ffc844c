"""Converts the caller's data to arrays, and validates them."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np

from glassnet.data.disk_array import DiskArray
from glassnet.graph import ShapeError
from glassnet.graph.node import Array
from glassnet.utils.cores import count_usable_cores

_BLOCK_SIZE = 2**18  # elements, few enough to stay in the cache between two passes
_MIN_PARALLEL_SIZE = 2**25  # elements
_MAX_THREAD_COUNT = 4  # more would wait for the interpreter's lock


class SparseSamples:
    """Wraps a SciPy sparse matrix as a 2-D float32 array. Only the rows that are indexed become dense."""

    ndim, dtype = 2, np.dtype(np.float32)

    def __init__(self, matrix: Any, name: str | None, storage_dtype: type[np.floating]) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            raise TypeError(
                f"A sparse {name} must have shape (sample_count, feature_count) and a real dtype, got {matrix!r}."
            )
        with np.errstate(over="ignore"):
            self.matrix = matrix.tocsr().astype(storage_dtype, copy=False)
        self.shape: tuple[int, int] = matrix.shape
        self.size = math.prod(self.shape)
        self._transform: Callable[[Array], Array] = np.asarray
        if not np.isfinite(self.matrix.data).all():
            entry = int(np.argmin(np.isfinite(self.matrix.data)))
            row, column = np.searchsorted(self.matrix.indptr, entry, "right") - 1, self.matrix.indices[entry]
            raise _build_nonfinite_error(name, [row, column], self.matrix.data[entry])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Array) -> Array:
        return self._transform(self.matrix[rows].toarray())

    def with_transform(self, transform: Callable[[Array], Array]) -> SparseSamples:
        """Returns a copy that applies `transform` to the dense rows."""
        transformed = copy.copy(self)
        transformed._transform = transform
        return transformed


def to_samples(x: Any, name: str | None, sparse_dtype: type[np.floating] = np.float32) -> Array:
    """Returns `x` as a numeric array of shape (sample_count, ...), without a copy if it already is one."""
    if hasattr(x, "tocsr"):
        return cast(Array, SparseSamples(x, name, sparse_dtype))
    if isinstance(x, DiskArray):
        return cast(Array, x)
    if isinstance(x, str | os.PathLike):
        raise TypeError(f"{name} must be a numeric array, got a file path. Read it with gn.load_data first.")
    try:
        array = _fill_masked(x)
        array = array.astype(np.float64) if array.dtype == object and array.ndim else array
    except (TypeError, ValueError) as error:
        message = describe_text_column(x, name) or (
            f"{name} must be numeric, with the same shape for each sample: {error}"
        )
        raise TypeError(message) from None
    if array.dtype.kind not in "fiub" or not array.ndim:
        actual = f"{array.dtype}{array.shape}" if array.ndim else f"a {type(x).__name__}"
        raise TypeError(f"{name} must be a numeric array of shape (sample_count, ...), got {actual}.")
    if 0 in array.shape[1:]:
        raise ShapeError(f"{name} has shape {array.shape}, so its samples are empty.")
    return array


def to_dense(x: Any) -> Array:
    return np.asarray(x.toarray() if hasattr(x, "toarray") else x)


def to_labels(y: Any) -> Array:
    """Returns `y` as an array of numbers or strings of shape (sample_count, ...), with no missing value."""
    labels = _fill_masked(y.toarray() if hasattr(y, "toarray") else y)
    if not labels.ndim:
        raise TypeError(f"y must have one target per sample, got {y!r}.")
    if not labels.size:
        raise ValueError(
            (f"y has shape {labels.shape}, so its samples are empty.") if len(labels) else ("y has no samples.")
        )
    if labels.dtype == object:  # as pandas stores text
        for index, label in enumerate(labels.flat):
            if not isinstance(label, str | int | float | np.number | np.bool):
                raise ValueError(f"y contains {label!r} at index {index}. Drop samples with a missing target.")
        if len({isinstance(label, str) for label in labels.flat}) > 1:
            raise ValueError(
                "y mixes strings with numbers or NaN. Drop samples with a missing target, and use one label type."
            )
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        compute_finite_range(labels, "y")
    return labels


def unpack_parts(value: Any, expected_count: int, name: str) -> Sequence[Any]:
    """Returns one part of `value` for each of a network's `expected_count` inputs or outputs."""
    if expected_count == 1:
        return [value]
    if not isinstance(value, tuple | list) or len(value) != expected_count:
        raise TypeError(
            f"For this network, {name} must be a tuple of {expected_count} elements, in the network's order."
        )
    return value


def get_column_names(x: Any) -> tuple[str, ...]:
    """Returns a data frame's column names. An array has none, nor has a frame whose columns are numbered from 0."""
    labels = list(getattr(x, "columns", ()))
    return () if labels == list(range(len(labels))) else tuple(map(str, labels))


def describe_text_column(frame: Any, name: str | None) -> str | None:
    """Returns an error message for the first non-numeric column of `frame`, if there is one."""
    for column in getattr(frame, "columns", ()):
        try:
            np.asarray(frame[column]).astype(np.float64)
        except (TypeError, ValueError):
            return (
                f"Column {column!r} of {name} contains text or missing values, but the model expects numeric input. "
                "gn.load_data(table, target=...) encodes such columns."
            )
    return None


def compute_finite_range(array: Array, name: str | None, row_offset: int = 0) -> tuple[float, float]:
    """Returns the minimum and the maximum. Raises `ValueError` for NaN or infinity, with no temporary array."""
    if not isinstance(array, np.ndarray) or array.size < _MIN_PARALLEL_SIZE:
        return _scan_blocks(array, name, row_offset)
    part_length = -(-len(array) // min(count_usable_cores(), _MAX_THREAD_COUNT))
    starts = range(0, len(array), part_length)
    with ThreadPoolExecutor(len(starts)) as executor:
        parts = executor.map(lambda start: _scan_blocks(array[start:][:part_length], name, row_offset + start), starts)
        minima, maxima = zip(*parts, strict=True)
    return min(minima), max(maxima)


def _scan_blocks(array: Array, name: str | None, row_offset: int) -> tuple[float, float]:
    block_length = max(_BLOCK_SIZE * len(array) // array.size, 1)
    minimum, maximum = math.inf, -math.inf
    for start in range(0, len(array), block_length):
        block = array[start : start + block_length]
        block_min, block_max = _compute_block_range(block, minimum)
        if not (math.isfinite(block_min) and math.isfinite(block_max)):
            row, *index = np.unravel_index(np.argmin(np.isfinite(block)), block.shape)
            raise _build_nonfinite_error(name, [row_offset + start + row, *index], block[row, *index])
        minimum, maximum = min(minimum, block_min), max(maximum, block_max)
    return minimum, maximum


def _compute_block_range(block: Array, running_min: float) -> tuple[float, float]:
    """Returns the minimum and the maximum, but `running_min` for the minimum if that saves a pass."""
    if block.dtype != np.float32:
        return float(block.min()), float(block.max())
    # As unsigned integers, the largest is the minimum if any value is negative, and otherwise the maximum.
    extremum = float(block.view(np.uint32).max().view(np.float32))
    if math.copysign(1, extremum) < 0:
        return extremum, float(block.max())
    return running_min if running_min <= 0 else float(block.min()), extremum


def _fill_masked(values: Any) -> Array:
    """As `np.asarray`, except that a masked value becomes NaN."""
    mask = getattr(values, "mask", False) if isinstance(values, np.ndarray) else False
    return np.where(mask, np.nan, values.astype(object)) if np.any(mask) else np.asarray(values)


def _build_nonfinite_error(name: str | None, index: list[Any], value: float) -> ValueError:
    element = f"{name}[{', '.join(map(str, index))}]"
    return ValueError(f"{element} is {value} as a float32. Impute or drop missing and infinite values.")
