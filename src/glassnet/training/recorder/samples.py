"""Copies of small subsets of a fit's data, which stay in memory only until they have been measured."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glassnet.graph.node import Array
from glassnet.training.ensemble import split_first_member
from glassnet.training.objective import EncodedData, Objective
from glassnet.training.recorder import shift

_MAX_PROFILE_SAMPLE_COUNT, _MAX_PROFILE_BYTES = 1500, 2**23
MIN_IMBALANCE_RATIO = 2.5  # of the largest class count to the smallest
_MAX_QUERY_COUNT, _MAX_CANDIDATE_COUNT = 256, 20_000  # in the search for duplicates
_MIN_COPIED_ROW_COUNT = 3
_CACHE_KEY_BYTES = 2**18


@dataclass(frozen=True)
class ProfileSample:
    """The input of `DataProfiler`. Imbalanced classes are sampled equally, as far as their sample counts allow."""

    training: EncodedData
    validation: EncodedData | None
    class_fractions: Array
    is_imbalanced: bool
    overlap_fraction: float | None
    duplicate_fraction: float
    scored_training: EncodedData | None = None
    """The samples on which training recalls are measured, if not those of `training`."""
    feature_shifts: tuple[float, ...] = ()
    target_shift: float = 0.0
    quantile: float | None = None
    feature_columns: Sequence[str] = ()
    """The table column from which each feature is computed. If it is empty, each feature is a column."""

    @classmethod
    def from_data(cls, objective: Objective, training: EncodedData, validation: EncodedData | None) -> ProfileSample:
        if validation is not None and validation.members is not None:
            training, validation = split_first_member(training, validation)
        target = objective.targets[0]
        has_classes = len(objective.targets) == 1 and target.is_single_label
        sample_bytes = sum(array.dtype.itemsize * array.size // len(array) for array in (*training.x, *training.y))
        size = select_profile_size(sample_bytes)

        def get_labels(data: EncodedData) -> Array:
            return target.to_class_indices(data.select(data.y[0]))

        counts = np.bincount(get_labels(training), minlength=max(target.shape[0], 2)) if has_classes else np.ones(0)
        is_imbalanced = bool(has_classes and counts.max() >= MIN_IMBALANCE_RATIO * counts[counts > 0].min())

        def draw_batch(data: EncodedData) -> EncodedData:
            if is_imbalanced:
                return data.copy_samples(_draw_balanced_indices(get_labels(data), size))
            return data.copy_samples(draw_indices(len(data), size))

        fractions = (None, 0.0) if validation is None else measure_duplicates(training, validation)
        validation_batch = draw_batch(validation) if validation is not None and is_imbalanced else None
        sample = cls(draw_batch(training), validation_batch, counts / len(training), is_imbalanced, *fractions)
        sample = replace(sample, quantile=target.quantile)
        if validation is None:
            return sample
        subset_size = min(size // 4, _MAX_QUERY_COUNT)
        first, second = (split.copy_samples(draw_indices(len(split), subset_size)) for split in (training, validation))
        with np.errstate(all="ignore"):
            if has_classes:
                target_shift = shift.measure_label_shift(sample.class_fractions, get_labels(second))
            else:
                target_shift = shift.measure_target_shift(first.y[0], second.y[0])
            feature_shifts = shift.measure_feature_shifts(first.x[0], second.x[0])
        return replace(sample, feature_shifts=feature_shifts, target_shift=target_shift)


def select_profile_size(sample_bytes: int) -> int:
    """The number of samples to profile, given the size of one."""
    return min(max(_MAX_PROFILE_BYTES // sample_bytes, 32), _MAX_PROFILE_SAMPLE_COUNT)


def draw_indices(population_size: int, count: int) -> Array:
    """Distinct pseudorandom indices. The result for a smaller `count` is a prefix of that for a larger one."""
    if population_size <= 4 * _MAX_PROFILE_SAMPLE_COUNT:
        return np.random.default_rng(0).permutation(population_size)[:count]
    indices = np.random.default_rng(0).integers(population_size, size=2 * count)
    return indices[np.sort(np.unique(indices, return_index=True)[1])][:count]


def compute_cache_key(data: EncodedData) -> tuple[int | bytes, ...]:
    """Identifies the data by all rows of a small array, such as most labels, and at least 8 rows of a large one."""
    contents = []
    for array in (*data.x, *data.y):
        stride = len(array) * array[:1].nbytes // _CACHE_KEY_BYTES + 1
        contents.append(np.asarray(array[:: min(stride, len(array) // 8 + 1)]).tobytes())
    return len(data), *contents


def _draw_balanced_indices(labels: Array, size: int) -> Array:
    """About `size` indices, which cycle through the classes in round-robin order."""
    generator, class_counts = np.random.default_rng(0), np.bincount(labels)
    max_per_class = math.ceil(size / np.count_nonzero(class_counts))
    class_members = np.split(np.argsort(labels, kind="stable"), np.cumsum(class_counts)[:-1])
    selections = [generator.choice(rows, min(max_per_class, len(rows)), replace=False) for rows in class_members]
    ranks = np.concatenate([np.arange(len(selection)) for selection in selections])
    return np.concatenate(selections)[np.argsort(ranks, kind="stable")]


def measure_duplicates(training: EncodedData, validation: EncodedData) -> tuple[float | None, float]:
    """Estimates `overlap_fraction` and `duplicate_fraction` of a `DataProfile` from a subset of each split."""
    specs = [[(array.dtype, array.shape[1:]) for array in split.x] for split in (training, validation)]
    is_dense = all(isinstance(array, np.ndarray) for array in training.x)  # sparse inputs cannot be indexed by column
    if specs[0] != specs[1] or not is_dense:
        return None, 0.0
    table = training.x[0].reshape(len(training.x[0]), -1)
    query_count = min(max(_MAX_PROFILE_BYTES // 4 // table[:1].nbytes, 32), _MAX_QUERY_COUNT)
    validation_queries, training_queries = (
        split.copy_samples(draw_indices(len(split), query_count)).x for split in (validation, training)
    )
    queries = np.concatenate([validation_queries[0], training_queries[0]]).reshape(-1, table.shape[1])
    candidates = _filter_candidates(table, training.to_row_indices(np.arange(len(training))), queries)
    # So many candidates remain only if equal rows are common, and then an overlap does not indicate leakage.
    if len(candidates) > max(min(_MAX_CANDIDATE_COUNT, 2 * _MAX_PROFILE_BYTES // table[:1].nbytes), 4 * len(queries)):
        return None, 1.0
    counts = Counter(rows_to_bytes([array[candidates] for array in training.x]))
    validation_rows = rows_to_bytes(validation_queries)
    # One or two frequent rows are a default value, such as all zeros or all missing, and not copies.
    has_copies = len(counts.keys() & set(validation_rows)) >= _MIN_COPIED_ROW_COUNT
    is_overlapping = [has_copies and counts[row] > 0 for row in validation_rows]
    is_duplicate = [counts[row] > 1 for row in rows_to_bytes(training_queries)]
    return float(np.mean(is_overlapping)), float(np.mean(is_duplicate))


def _filter_candidates(table: Array, candidates: Array, queries: Array) -> Array:
    """The row indices in `candidates` that may equal a query.

    Reading entire rows would cost more than a short fit, so a few columns are hashed, in descending cardinality.
    """
    columns = np.arange(0, table.shape[1], math.ceil(table.shape[1] / 97))
    cardinalities = np.count_nonzero(np.diff(np.sort(queries[:64, columns], 0), axis=0), 0)
    columns = columns[np.argsort(-cardinalities, kind="stable")]
    hashes, query_hashes = np.zeros(len(candidates)), np.zeros(len(queries))
    for start in range(0, len(columns), 4):
        if len(candidates) <= 2 * len(queries):
            break
        for column in columns[start : start + 4]:
            hashes = hashes * np.pi + table[candidates, column]
            query_hashes = query_hashes * np.pi + queries[:, column]
        sorted_hashes = np.sort(query_hashes)
        is_match = sorted_hashes[np.searchsorted(sorted_hashes, hashes).clip(max=len(queries) - 1)] == hashes
        candidates, hashes = candidates[is_match], hashes[is_match]
    return candidates


def rows_to_bytes(arrays: Sequence[Array]) -> list[bytes]:
    return [b"".join(row.tobytes() for row in rows) for rows in zip(*arrays, strict=True)]
