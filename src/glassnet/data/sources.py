"""Resolution of a name, path or data frame to a `Source`, and loading of array sources."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from glassnet.data.arrays import read_npy, read_npy_directory, read_npz
from glassnet.data.dataset import Progress
from glassnet.data.downloads import REMOTE_DATASETS, load_remote_dataset
from glassnet.data.errors import DataError, translate_read_errors
from glassnet.data.idx import find_idx_files, is_idx_name, read_idx, read_idx_files
from glassnet.data.images.formats import IMAGE_SUFFIXES
from glassnet.data.toy_datasets import TOY_DATASETS, generate_toy_dataset
from glassnet.utils.text import quote_text

BUILTIN_DATASETS = ("digits", *REMOTE_DATASETS)
FRAME_NAME = "<data frame>"


class DataFrame(Protocol):
    """A pandas or polars data frame. Neither library is a dependency."""

    @property
    def columns(self) -> Any: ...


SourceLike = str | os.PathLike[str] | DataFrame | Mapping[Any, Any] | Sequence[Mapping[Any, Any]]


def is_in_memory_table(value: object) -> bool:
    """Return whether `value` is a pandas or polars data frame, a dict of columns, or a list of dicts."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(isinstance(record, Mapping) for record in value)
    is_frame = hasattr(type(value), "columns") and (hasattr(value, "iloc") or hasattr(value, "write_parquet"))
    return is_frame or isinstance(value, Mapping)


@dataclass(frozen=True)
class Source:
    """A built-in name, a path that exists, or a data frame. Write `./digits` for a directory of such a name."""

    name: str
    """As passed by the caller, for messages."""
    path: Path | None = None
    frame: Any = None

    @classmethod
    def resolve(cls, source: SourceLike) -> "Source":
        if not isinstance(source, str | os.PathLike):
            if not is_in_memory_table(source):
                raise TypeError(
                    f"Data is read from a path, a built-in name, a data frame, a dict of columns or a list of dicts, "
                    f"not from {type(source).__name__}. "
                    "Pass arrays directly to the model, or save them with np.savez('data.npz', x=x, y=y)."
                )
            return cls(FRAME_NAME, frame=source)
        # A file or directory takes precedence over a toy dataset, whose name is a common word.
        if source in BUILTIN_DATASETS or (source in TOY_DATASETS and not Path(source).exists()):
            return cls(str(source))
        if source == FRAME_NAME:
            raise DataError("The source was a data frame, which is not stored. Save it as a table, and train on that.")
        path = Path(source).expanduser()
        with translate_read_errors(source, "data"):
            if source == "" or not path.exists():
                raise DataError(
                    f"There is no file or directory {quote_text(source)}. "
                    f"Check the path, or name one of the built-in datasets: {', '.join(BUILTIN_DATASETS)}."
                )
            if not (path.is_file() or path.is_dir()):
                raise DataError(f"{source} is a pipe or a device, which cannot be read twice. Save it as a file.")
        return cls(os.fspath(source), path)

    @property
    def location(self) -> str:
        """The absolute path or the built-in name, independent of the working directory."""
        return str(self.path.resolve()) if self.path else self.name

    @property
    def is_image_file(self) -> bool:
        return self.path is not None and self.path.is_file() and self.path.suffix.lower() in IMAGE_SUFFIXES

    @property
    def image_path(self) -> Path | None:
        """`path` if it is an image or a directory. A directory with no array files is an image directory."""
        return self.path if self.path and (self.is_image_file or self.path.is_dir()) else None

    def read_arrays(
        self, progress: Progress | None, mirrors: Sequence[str] | None = None, cache_directory: str | Path | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return the arrays, keyed as `x_train`, `y_test` and so on. Empty for a table or images."""
        if self.frame is not None:
            return {}
        if self.path is None:
            if self.name == "digits":
                return _load_digits()
            if self.name in TOY_DATASETS:
                return generate_toy_dataset(self.name)
            return load_remote_dataset(self.name, mirrors, cache_directory, progress)
        if self.path.is_dir():
            with translate_read_errors(self.name, "a directory"):
                files = find_idx_files(self.path)
            return read_idx_files(files) if files else read_npy_directory(self.path)
        if self.path.suffix.lower() == ".npz":
            return read_npz(self.path)
        if self.path.suffix.lower() == ".npy":
            return {"x_train": read_npy(self.path)}
        return {"x_train": read_idx(self.path)} if is_idx_name(self.path) else {}


def _load_digits() -> dict[str, NDArray[Any]]:
    """Read scikit-learn's file directly, because importing scikit-learn takes longer than training on it."""
    package = find_spec("sklearn")
    assert package
    path = Path(str(package.origin)).parent / "datasets" / "data" / "digits.csv.gz"
    with translate_read_errors(path, "scikit-learn's digits"):
        rows = np.loadtxt(path, np.int64, delimiter=",")
    # These pixels are in 0–16, but integer pixels are in 0–255 everywhere else.
    return {"x_train": np.rint(rows[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8), "y_train": rows[:, -1]}
