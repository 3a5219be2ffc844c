"""The folds of cross-validation, each as a dataset of its own."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from glassnet.data.config import Origin
from glassnet.data.dataset import Dataset
from glassnet.data.errors import DataError
from glassnet.data.sources import Source
from glassnet.data.split_plan import SplitIndices, SplitPlan
from glassnet.data.splits import assign_folds, assign_time_blocks
from glassnet.utils.validation import validate_int


def split_folds(data: Dataset, fold_count: int) -> list[SplitIndices]:
    """Return the `train` and `test` indices into `data.train` of each fold, under the split rule of `data`.

    A time split has `fold_count + 1` periods. Each but the first is tested, after training on all earlier ones.
    """
    train, fold_count = data.train, validate_int("cv", fold_count, min_value=2)
    if data.validation:
        raise DataError("Cross-validation draws its own held-out samples. Omit either --cv or the validation set.")
    if train.times is None:
        folds = assign_folds(
            train.y, fold_count, groups=train.groups, seed=data.origin.seed, stratify=bool(data.classes)
        )
    else:
        folds = assign_time_blocks(train.times, fold_count + 1) - 1
    if folds.max() + 1 < fold_count:
        unit = {"random": "samples", "group": "groups", "time": "distinct times"}[data.split.kind]
        raise DataError(f"{data.source} has too few {unit} for {fold_count} folds. Lower --cv.")
    is_training = np.not_equal if train.times is None else np.less
    return [
        {"train": np.flatnonzero(is_training(folds, index)), "test": np.flatnonzero(folds == index)}
        for index in range(fold_count)
    ]


def load_fold(data: Dataset, indices: SplitIndices) -> Dataset:
    """Return one of `split_folds`. A table is read again, so that its preprocessing is fitted inside the fold."""
    if not data.preprocessing.columns:
        return replace(data, train=data.train.take(indices["train"]), test=data.train.take(indices["test"]))
    from glassnet.data.tables.fit import load_table

    origin = data.origin

    def split_table(plan: SplitPlan, y: NDArray[np.generic], stratify: bool) -> SplitIndices:
        has_test_fraction = origin.test_fraction and origin.test_data is None
        fractions = {"test": origin.test_fraction} if has_test_fraction else {}
        rows = plan.split_samples(y, fractions, seed=origin.seed, stratify=stratify)["train"]
        if len(rows) != len(data.train):
            raise changed_error
        return {name: rows[selection] for name, selection in indices.items()}

    changed_error = DataError(f"{data.source} has changed during cross-validation. Train again.")
    source = Source.resolve(data.frames.get("source", data.source))
    splits, preprocessing, _, checksum = load_table(source, origin, split_table, None, [])
    if checksum != data.checksum.split("+")[0]:
        raise changed_error
    return replace(data, train=splits["train"], test=splits["test"], preprocessing=preprocessing)


def describe_folds(fold_count: int, config: Origin) -> str:
    """Return a phrase that says which samples cross-validation scores."""
    if config.split == "time":
        return f"{fold_count} periods are each scored after training on all earlier ones; one more only trains"
    return f"each sample is scored once, by the one of {fold_count} models that was not trained on it"
