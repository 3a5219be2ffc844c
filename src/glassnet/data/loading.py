"""Loading of any source as a `Dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from glassnet.data.array_splits import ArraySplitter
from glassnet.data.arrays import conform_inputs, get_split, read_npy, validate_inputs
from glassnet.data.checksums import compute_array_checksum
from glassnet.data.config import READER_VERSION, Origin, ResizeOption, SplitOption, SplitRule
from glassnet.data.dataset import CropCallback, Dataset, Part, Progress
from glassnet.data.downloads import REMOTE_DATASETS
from glassnet.data.errors import DataError
from glassnet.data.images.mnist_format import detect_digit_box_size
from glassnet.data.inference_inputs import read_examples
from glassnet.data.labels import Task, infer_target
from glassnet.data.preprocessing import Preprocessing
from glassnet.data.sources import Source, SourceLike, is_in_memory_table
from glassnet.data.split_plan import SplitIndices, SplitPlan, describe_missing_classes, offset_groups


def load_data(
    source: SourceLike,
    target: str | None = None,
    *,
    task: Task | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    missing_codes: Sequence[float | str] | float | None = None,
    test_fraction: float = 0.2,
    validation_fraction: float = 0.0,
    test_data: SourceLike | None = None,
    validation_data: SourceLike | None = None,
    split: SplitOption = "auto",
    time_column: str | None = None,
    group_column: str | None = None,
    seed: int = 0,
    image_size: tuple[int, int] | None = None,
    resize: ResizeOption = "stretch",
    mirrors: Sequence[str] | None = None,
    cache_folder: str | Path | None = None,
    progress: Progress | None = None,
    on_crop: CropCallback | None = None,
    preprocessing: Preprocessing | None = None,
    reader_version: int | None = None,
    split_reason: str | None = None,
) -> Dataset:
    """Load, split and preprocess training data. Invalid data raises `DataError`.

    Args:
        source: `digits`, `mnist` or `fashion-mnist`; a table file or a data frame; a directory with a subdirectory
            of images per class; a directory of IDX or `.npy` files; an `.npz`; or an `.npy`.
        target: The name of a table's target column, or the path of the `.npy` with an `.npy` source's targets.
        task: `classification` or `regression`. By default it is inferred from the target.
        drop: Table columns to exclude from the features.
        categorical: Table columns to one-hot encode, regardless of their inferred kind.
        missing_codes: Sentinels that denote a missing value in a table, instead of the detected ones: `-999` for
            all columns, `"glucose=0"` for one, or `"none"`.
        test_fraction: The fraction of samples to hold out for testing, if there is no test split or `test_data`.
        validation_fraction: Likewise for validation, as a fraction of the remaining samples.
        test_data: A separate source for the test split.
        validation_data: A separate source for the validation split.
        split: How samples are held out: `random`, by `time` or by `group`. By default it is inferred from the data.
        time_column: A table's column of dates or numbers. The latest rows are held out.
        group_column: A table's column that identifies an entity, whose rows stay in one split. It is not a feature.
        seed: The random seed of the split.
        image_size: The (height, width) to resize images to. By default their median size, at most 64 pixels long;
            or, if they are cropped, a square of at most 224.
        resize: For a directory of images, `stretch`, or `crop` to preserve the aspect ratio, as a pretrained backbone
            expects. `auto` crops natural photos only.
        mirrors: Base URLs to download `mnist` or `fashion-mnist` from, instead of the defaults.
        cache_folder: The cache directory for downloads.
        progress: A callback for the progress of downloads and image decoding.
        on_crop: Called with the shape of cropped images before they are decoded, so that a compile can overlap that.
        preprocessing: That of a model which was trained on `source`, to apply instead of fitting a new one.
        reader_version: That of a stored `Origin`, to select the same rows of a table as when it was stored.
        split_reason: That of a stored `Origin`.

    >>> load_data("digits")
    <Dataset digits: 1,438 train, 359 test; rows of shape (8, 8, 1); 10 classes>
    """
    sources = {"source": source, "test_data": test_data, "validation_data": validation_data}
    fractions = {"test": test_fraction, "validation": validation_fraction}
    for name, fraction in fractions.items():
        if not 0 <= fraction < 1:
            raise DataError(f"{name}_fraction must be at least 0 and below 1, but is {fraction}.")
    fractions = {name: fraction for name, fraction in fractions.items() if fraction and sources[f"{name}_data"] is None}

    if resize not in get_args(ResizeOption):
        raise DataError(f"resize must be auto, stretch or crop, but is {resize!r}.")

    resolved = Source.resolve(source)
    config = Origin(
        resolved.location,
        None if target is None else str(target),
        task,
        _to_name_tuple(drop),
        _to_name_tuple(categorical),
        test_fraction,
        validation_fraction,
        None if test_data is None else Source.resolve(test_data).location,
        None if validation_data is None else Source.resolve(validation_data).location,
        seed,
        image_size,
        None if cache_folder is None else str(Path(cache_folder).expanduser().resolve()),
        None if missing_codes is None else tuple(map(str, np.ravel(np.array(missing_codes, object)))) or ("none",),
        reader_version or (preprocessing.reader_version if preprocessing else READER_VERSION),
        resize=resize,
    )
    config = _apply_split_options(config, split, time_column, group_column, split_reason, preprocessing)
    notices: list[str] = []
    arrays = resolved.read_arrays(progress, mirrors, cache_folder)
    if arrays.keys() == {"x_train"}:
        arrays["y_train"], config = _read_target_file(resolved, config)
    elif arrays:
        _reject_options(resolved, "not a table", target=target)
    if arrays or resolved.image_path:
        splits, fitted, plan, checksum = _load_arrays(
            resolved, arrays, config, fractions, preprocessing, progress, on_crop, notices
        )
    else:
        from glassnet.data.tables.fit import load_table

        _reject_options(resolved, "a table", image_size=image_size)

        def split_table(plan: SplitPlan, y: NDArray[Any], stratify: bool) -> SplitIndices:
            return plan.split_samples(y, fractions, seed=seed, stratify=stratify)

        splits, fitted, plan, checksum = load_table(resolved, config, split_table, preprocessing, notices)
    config = replace(config.replace_split(plan.rule, plan.reason or config.split_reason), resize=fitted.resize)

    for name in ("validation", "test"):
        if (split_source := sources[f"{name}_data"]) is None:
            continue
        examples = read_examples(split_source, fitted, part=name, cache_folder=cache_folder, progress=progress)
        is_same_path = resolved.frame is None and Source.resolve(split_source).location == resolved.location
        if examples.is_only_split and (split_source is source or is_same_path):
            raise DataError(
                f"{resolved.name} cannot be its own {name} data, since the model is trained on every row. "
                f"Omit {name}_data, and set {name}_fraction to hold out rows."
            )
        splits[name] = Part(
            examples.x,
            examples.y,
            rows=examples.rows,
            paths=examples.paths,
            groups=examples.groups,
            times=examples.times,
        )
        checksum += f"+{_compute_split_checksum(examples, fitted)}"
        notices += examples.notices
    frames = {name: table for name, table in sources.items() if is_in_memory_table(table)}
    splits = offset_groups(splits)
    train, validation, test = splits["train"], splits.get("validation"), splits.get("test")
    data = Dataset(train, validation, test, fitted, config, checksum, frames=frames)
    return replace(data, notices=(*notices, *describe_missing_classes(data)))


def _apply_split_options(
    config: Origin,
    split: SplitOption,
    time_column: str | None,
    group_column: str | None,
    reason: str | None,
    stored: Preprocessing | None,
) -> Origin:
    """Return `config` with a `split` that is `auto` only if nothing but the data can determine it."""
    if split not in get_args(SplitOption):
        raise DataError(f"split must be auto, random, time or group, but is {split!r}.")
    if time_column is not None and group_column is not None:
        raise DataError("A split is either by time or by group. Give only one of --time-column and --group-column.")
    if time_column is not None or group_column is not None:
        rule = SplitRule("group", str(group_column)) if time_column is None else SplitRule("time", str(time_column))
        if split not in ("auto", rule.kind):
            raise DataError(f"--{rule.kind}-column conflicts with --split {split}. Omit one of them.")
        return config.replace_split(rule, reason)
    if split == "auto" and (stored or config.reader_version == 1):
        return config.replace_split(stored.split_rule if stored else SplitRule(), None)
    return replace(config, split=split, split_reason=reason)


def restore_data(data: Dataset, config: Origin, checksum: str, preprocessing: Preprocessing | None) -> Dataset:
    """Return `data` as a stored run or search read it, reloading it if the current defaults gave a different result.

    The other arguments are the stored ones. The caller compares the checksums.
    """
    if not data.origin.has_same_options(config):
        return data
    is_table = bool(data.preprocessing.columns)
    has_other_rows = is_table and data.origin.reader_version != config.reader_version
    origin = data.origin.replace_split(config.split_rule, config.split_reason)
    if has_other_rows or data.split != config.split_rule or preprocessing not in (None, data.preprocessing):
        arguments = {**vars(origin), **data.frames, "reader_version": config.reader_version}
        data = load_data(**arguments, preprocessing=preprocessing)
    data = replace(data, origin=replace(data.origin, split_reason=config.split_reason))
    # The checksum of separate test data covers its features, which have changed if the columns were inferred again.
    is_refitted = is_table and preprocessing is None and config.reader_version != READER_VERSION
    if is_refitted and data.checksum.split("+")[0] == checksum.split("+")[0]:
        return replace(data, checksum=checksum)
    return data


def _compute_split_checksum(split: Part, preprocessing: Preprocessing) -> str:
    """Stored checksums are of float32 values."""
    arrays = split.x, preprocessing.target.to_indices(split.y)
    return compute_array_checksum(
        array.astype(np.float32) if array.dtype == np.float64 and not isinstance(array, np.memmap) else array
        for array in arrays
    )


def _read_target_file(source: Source, config: Origin) -> tuple[NDArray[Any], Origin]:
    """Return the targets of a source that has only inputs, and `config` with their absolute path."""
    if config.target is None:
        raise DataError(
            f"{source.name} holds inputs but no targets. Pass the path of an .npy of targets as the target, "
            "or a directory that contains both."
        )
    path = Path(config.target).expanduser()
    return read_npy(path), replace(config, target=str(path.resolve()))


def _load_arrays(
    source: Source,
    arrays: dict[str, NDArray[Any]],
    config: Origin,
    fractions: Mapping[str, float],
    stored: Preprocessing | None,
    progress: Progress | None,
    on_crop: CropCallback | None,
    notices: list[str],
) -> tuple[dict[str, Part], Preprocessing, SplitPlan, str]:
    """Return the splits, preprocessing, plan and checksum of `arrays` or, if that is empty, of an image directory."""
    directory = None if arrays else source.image_path
    if source.is_image_file:
        raise DataError(f"{source.name} is a single image. To train, pass a directory with a subdirectory per class.")
    if directory and config.target is not None:
        files = sorted(path for path in directory.glob("[!.]*") if path.is_file())
        example = f", such as {files[0]}" if files else ""
        raise DataError(
            f"{source.name} is a directory, but only a table has a target. "
            f"Pass the table's file{example}, or omit the target for a directory of images."
        )
    table_options = {"drop": config.drop, "categorical": config.categorical, "missing_codes": config.missing_codes}
    split_options = {"time_column": config.time_column, "group_column": config.group_column}
    _reject_options(source, "not a table", **table_options, **split_options)

    if directory:
        from glassnet.data.images.loader import load_image_dataset

        arrays, checksum, reader = load_image_dataset(directory, config, stored, progress, on_crop, notices)
        intensity_ranges, resize = reader.intensity_ranges, reader.resize
    else:
        _reject_options(source, "not a directory of images", image_size=config.image_size)
        checksum = compute_array_checksum(arrays[key] for key in sorted(arrays, key=lambda key: ("test" in key, key)))
        intensity_ranges, resize = stored.intensity_ranges if stored else (), "stretch"
    splits, preprocessing, plan = _split_arrays(source, arrays, config, fractions, stored, notices)
    if directory:  # an index into the decoded array does not identify a file
        for name, split in splits.items():
            paths = arrays[f"paths_{name}"] if split.rows is None else arrays["paths_train"][split.rows]
            splits[name] = replace(split, rows=None, paths=paths)
    return splits, replace(preprocessing, intensity_ranges=intensity_ranges, resize=resize), plan, checksum


def _to_name_tuple(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _reject_options(source: Source, description: str, **options: object) -> None:
    if flags := [f"--{name.replace('_', '-')}" for name, value in options.items() if value]:
        raise DataError(f"{source.name} is {description}, so {' and '.join(flags)} cannot apply to it. Omit that.")


def _split_arrays(
    source: Source,
    arrays: Mapping[str, NDArray[Any]],
    config: Origin,
    fractions: Mapping[str, float],
    stored: Preprocessing | None,
    notices: list[str],
) -> tuple[dict[str, Part], Preprocessing, SplitPlan]:
    x, targets = get_split(arrays, "train", source.name)
    x = validate_inputs(x, f"{source.name}: x_train", notices)
    are_indices = targets.values.dtype.kind in "iuO" and (x.ndim == 4 or _are_consecutive_indices(targets.values))
    target = stored.target if stored else infer_target("label", targets, config.task, are_class_indices=are_indices)
    if source.path is None and source.name in REMOTE_DATASETS and target.classes:
        target = replace(target, class_names=REMOTE_DATASETS[source.name].class_names)
    y = target.encode(targets)

    splits = {}
    for name in ("validation", "test"):
        if f"y_{name}" in arrays:
            inputs, targets = get_split(arrays, name, source.name)
            inputs = conform_inputs(inputs, x.shape[1:], f"{source.name}: x_{name}", notices)
            splits[name] = Part(inputs, target.encode(targets))
        elif f"x_{name}" in arrays:
            notices.append(f"{source.name}: x_{name} has no labels, so it was not used.")
    splitter = ArraySplitter(source, config, Part(x, y), splits, len(target.classes))
    splits, plan = splitter.split_samples(fractions, "paths_train" in arrays, notices)
    digit_box_size = 8 if source.path is None and source.name == "digits" else detect_digit_box_size(splits["train"].x)
    splits = {name: replace(split, y=target.decode(split.y)) for name, split in splits.items()}
    return splits, Preprocessing(target, x.shape[1:], digit_box_size=digit_box_size, split_rule=plan.rule), plan


def _are_consecutive_indices(labels: NDArray[Any]) -> bool:
    """Return whether the unique labels are consecutive from 0 or 1, with at least 5 samples each on average."""
    if labels.dtype == object:
        return False
    classes = np.unique(labels)
    return bool(classes[0] in (0, 1) and np.all(np.diff(classes) == 1) and len(labels) >= 5 * len(classes))
