"""Reading of new data with the preprocessing of a trained model."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from glassnet.data.arrays import conform_inputs, get_split, select_split
from glassnet.data.dataset import Inputs, LabeledSamples, Progress
from glassnet.data.errors import DataError
from glassnet.data.images.mnist_format import rescale_digit_pixels
from glassnet.data.preprocessing import Preprocessing
from glassnet.data.sources import Source, SourceLike, is_in_memory_table


def read_inputs(
    sources: SourceLike | Sequence[SourceLike],
    preprocessing: Preprocessing,
    *,
    identify: bool = False,
    cache_folder: str | Path | None = None,
    progress: Progress | None = None,
) -> Inputs:
    """Read all samples of tables, data frames, images, image directories or arrays, in order, for prediction.

    With `identify`, the identifier columns that all the tables have are retained as text, for `write_predictions`.
    """
    is_list = isinstance(sources, Sequence) and not isinstance(sources, str) and not is_in_memory_table(sources)
    resolved_sources = list(map(Source.resolve, cast(Sequence[SourceLike], sources if is_list else [sources])))
    if not resolved_sources:
        raise DataError("sources is empty. Pass at least one file or directory.")
    blocks: list[NDArray[Any]] = []
    files: list[tuple[str, int]] = []
    notices: list[str] = []
    identifiers: list[dict[str, list[str]]] = []
    contents = ((source, source.read_arrays(progress, cache_directory=cache_folder)) for source in resolved_sources)
    # Consecutive images are read as one batch, and so in parallel.
    for are_images, group in groupby(contents, lambda item: not item[1] and item[0].image_path is not None):
        if are_images:
            from glassnet.data.images.loader import read_unlabeled_images

            paths = [source.path for source, _ in group if source.path]
            _validate_accepts_images(paths[0], preprocessing)
            x, paths = read_unlabeled_images(paths, preprocessing, progress, notices)
            blocks.append(x)
            files += [(str(path), 1) for path in paths]
            continue
        for source, arrays in group:
            if arrays:
                split = select_split(_list_splits(source, arrays), "test", source.name, notices)
                x = _convert_array_inputs(source, arrays, split, preprocessing, notices)
            else:
                from glassnet.data.tables.transform import read_table_inputs

                x, cells = read_table_inputs(source, preprocessing, identify, notices)
                identifiers.append(cells)
            blocks.append(x)
            files.append((source.name, len(x)))
    if preprocessing.is_images and len({block.dtype for block in blocks}) > 1:
        blocks = [block / np.float32(255) if block.dtype == np.uint8 else block for block in blocks]
    if len(identifiers) < len(resolved_sources):  # only tables have identifiers
        identifiers = [{}]
    common_names = [name for name in identifiers[0] if all(name in cells for cells in identifiers)]
    return Inputs(
        blocks[0] if len(blocks) == 1 else np.concatenate(blocks),
        tuple(files),
        tuple(notices),
        {name: [cell for cells in identifiers for cell in cells[name]] for name in common_names},
    )


def read_examples(
    source: SourceLike,
    preprocessing: Preprocessing,
    *,
    part: str = "test",
    cache_folder: str | Path | None = None,
    progress: Progress | None = None,
) -> LabeledSamples:
    """Read samples with their targets, for evaluation. If `source` has several splits, `part` selects one."""
    resolved = Source.resolve(source)
    arrays = resolved.read_arrays(progress, cache_directory=cache_folder)
    notices: list[str] = []
    paths = None
    if arrays:
        splits = _list_splits(resolved, arrays)
        split, is_only_split = select_split(splits, part, resolved.name, notices), len(splits) == 1
        _, targets = get_split(arrays, split, resolved.name)
        x = _convert_array_inputs(resolved, arrays, split, preprocessing, notices)
    elif resolved.image_path:
        from glassnet.data.images.loader import read_labeled_images

        _validate_accepts_images(resolved.image_path, preprocessing)
        x, targets, paths, is_only_split = read_labeled_images(
            resolved.image_path, part, preprocessing, progress, notices
        )
    else:
        from glassnet.data.tables.transform import read_table_examples

        return read_table_examples(resolved, preprocessing)
    target = preprocessing.target
    return LabeledSamples(x, target.decode(target.encode(targets)), tuple(notices), is_only_split, paths=paths)


def _convert_array_inputs(
    source: Source, arrays: dict[str, NDArray[Any]], split: str, preprocessing: Preprocessing, notices: list[str]
) -> NDArray[Any]:
    source_name = f"{source.name}: x_{split}" if len(arrays) > 1 else source.name
    conversion_notices: list[str] = []
    x = conform_inputs(arrays[f"x_{split}"], preprocessing.shape, source_name, conversion_notices)
    rescaled = rescale_digit_pixels(x, preprocessing.digit_box_size, source_name, notices)
    if rescaled is x:  # otherwise these notices would state the wrong pixel range
        notices += conversion_notices
    return rescaled


def _validate_accepts_images(path: Path, preprocessing: Preprocessing) -> None:
    if not preprocessing.is_images or preprocessing.shape[2] not in (1, 3):
        expected = "a table" if preprocessing.columns else f"an array with rows of shape {preprocessing.shape}"
        raise DataError(
            f"{path} is an image or a directory, but the model was not trained on images. Give it {expected}."
        )


def _list_splits(source: Source, arrays: dict[str, NDArray[Any]]) -> list[str]:
    splits = [key.removeprefix("x_") for key in arrays if key.startswith("x_")]
    if not splits:
        raise DataError(f"{source.name} holds labels but no inputs. Add the images or features.")
    return splits
