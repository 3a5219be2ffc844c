"""The data that the playground may read: the built-in datasets, the command's argument, and uploads."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from glassnet.data import DataError, Dataset, load_data
from glassnet.data.config import READER_VERSION
from glassnet.data.sources import BUILTIN_DATASETS, Source
from glassnet.data.toy_datasets import TOY_DATASETS
from glassnet.playground.config import PlaygroundConfig
from glassnet.playground.uploads import unpack_upload
from glassnet.utils.text import escape_surrogates, format_count, quote_text

_VALIDATION_FRACTION = 0.2
_LARGE_VALIDATION_SIZE = 2000  # a larger set would slow training down, since it is evaluated often
_MAX_TARGET_CANDIDATES = 4
_MAX_LISTED_COLUMNS = 500
_ARRAY_SUFFIXES = ".npy", ".npz"


@dataclass(frozen=True)
class DataEntry:
    name: str
    path: Path | None = None
    """`None` for a built-in dataset."""
    upload_path: Path | None = None
    """The uploaded file, which is `path` or the archive that contained it."""
    column_names: tuple[str, ...] = ()
    """Empty unless it is a table."""

    @classmethod
    def from_path(cls, path: Path, upload_path: Path | None = None) -> DataEntry:
        name = escape_surrogates((upload_path or path).name)
        name = f"./{name}" if name in (*BUILTIN_DATASETS, *TOY_DATASETS) else name
        source = Source(name, path)
        if source.image_path or path.suffix.lower() in _ARRAY_SUFFIXES:
            return cls(name, path, upload_path)
        from glassnet.data.tables.readers import open_table  # imports DuckDB

        with open_table(source, [], READER_VERSION, []) as table:
            return cls(name, path, upload_path, tuple(table.names))

    @classmethod
    def from_upload(cls, path: Path) -> DataEntry:
        return cls.from_path(unpack_upload(path), path)

    def load_dataset(self, target: str | None, drop: tuple[str, ...]) -> Dataset:
        """Without a `target`, a table predicts the last column that can be one."""
        # For an .npy source, `load_data` would take the target as a path.
        if unknown_names := {*filter(None, [target]), *drop} - set(self.column_names):
            raise DataError(f"{self.name} has no column {quote_text(min(unknown_names))}.")
        candidates = [target] if target or not self.column_names else self.column_names[::-1]
        errors = []
        for candidate in candidates[:_MAX_TARGET_CANDIDATES]:
            try:
                return self._load_with_validation(candidate, drop)
            except DataError as error:
                errors.append(error)
        raise errors[0]

    def _load_with_validation(self, target: str | None, drop: tuple[str, ...]) -> Dataset:
        source = self.path or self.name
        data = load_data(source, target, drop=drop, validation_fraction=_VALIDATION_FRACTION)
        if not data.validation:
            raise DataError(f"{self.name} has too few samples to hold some out for validation. Use more data.")
        if len(data.validation) > 2 * _LARGE_VALIDATION_SIZE:
            fraction = float(f"{_LARGE_VALIDATION_SIZE / (len(data.train) + len(data.validation)):.2g}")
            data = load_data(source, target, drop=drop, validation_fraction=fraction)
        return data


class DataCatalog:
    """Requests name an entry, and never a path."""

    def __init__(self) -> None:
        self.entries = {name: DataEntry(name) for name in (*TOY_DATASETS, *BUILTIN_DATASETS)}

    def get_entry(self, name: str) -> DataEntry:
        if name not in self.entries:
            raise DataError(f"The data {quote_text(name)} is not open in this playground. Drop its file on the page.")
        return self.entries[name]

    def resolve_argument(self, argument: str) -> DataEntry:
        """The entry for the command's argument, which is a built-in name or a path."""
        source = Source.resolve(argument)
        return DataEntry.from_path(source.path.resolve()) if source.path else self.entries[source.name]


@dataclass(frozen=True)
class LoadedData:
    entry: DataEntry
    dataset: Dataset

    def matches(self, entry: DataEntry, config: PlaygroundConfig) -> bool:
        origin = self.dataset.origin
        return (self.entry, origin.target, origin.drop) == (entry, config.target, config.drop)

    def describe(self) -> dict[str, Any]:
        """JSON data for the page."""
        data, preprocessing = self.dataset, self.dataset.preprocessing
        assert data.validation
        shape = preprocessing.shape
        inputs = f"{shape[1]}×{shape[0]} images" if data.is_images else format_count(shape[0], "feature")
        output = f"{len(data.classes):,} classes" if data.classes else "regression"
        sizes = f"{len(data.train):,} training and {len(data.validation):,} validation samples"
        columns = [
            {"name": column.name, "kind": column.kind, "description": column.description}
            for column in preprocessing.columns[: 0 if data.is_images else _MAX_LISTED_COLUMNS]
        ]
        return {
            "summary": f"{inputs}, {output}. {sizes}.",
            "isImages": data.is_images,
            "isDrawable": preprocessing.digit_box_size is not None,
            "columnNames": self.entry.column_names,
            "columns": columns,
            "notices": [hide_directory(notice, self.entry.upload_path) for notice in data.notices],
        }

    def relocate(self, path: Path) -> Dataset:
        """The same dataset, read from a copy of its source at `path`."""
        return replace(self.dataset, origin=replace(self.dataset.origin, source=str(path.resolve())))


def hide_directory(message: str, upload_path: Path | None) -> str:
    """Removes the temporary directory from the paths in `message`."""
    return escape_surrogates(message.replace(f"{upload_path.parent}{os.sep}", "") if upload_path else message)
