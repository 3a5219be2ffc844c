"""The options and option groups that several commands share."""

import csv
import re
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from glassnet.backends import Backend
from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli.output import show_read_progress
from glassnet.cli.parameters import Argument, Option
from glassnet.data import Dataset, Origin, load_data
from glassnet.data.dataset import CropCallback


def define_option(section: str, description: str, metavar: str | None = None, *flags: str, **keywords: Any) -> Option:
    return Option(*flags, help=description, section=section, metavar=metavar, **keywords)


RunArgument = Annotated[Path, Argument(metavar="RUN", help="A run directory.")]
OutOption = Annotated[Path | None, define_option("Output", "The run directory. By default a new one in runs/.", "RUN")]
OverwriteOption = Annotated[bool, define_option("Output", "Replace the run that is in --out.", "", "--overwrite")]
NoReportOption = Annotated[bool, define_option("Output", "Skip the report and the diagnosis.", "", "--no-report")]
SeedOption = Annotated[int | None, define_option("Training", "The random seed. 0 by default.", "N", min=0)]
JsonOption = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def create_execution_config(
    backend: Annotated[Backend | None, define_option("Execution", "native, or array to run on NumPy.", "NAME")] = None,
    threads: Annotated[int | None, define_option("Execution", "By default, all available cores.", "N", min=1)] = None,
    device: Annotated[str | None, define_option("Execution", "cpu, cuda, or one GPU, as in cuda:1.", "NAME")] = None,
) -> ExecutionConfig:
    """The signature declares the options of every command that takes an `ExecutionConfig`."""
    return ExecutionConfig(backend, threads, device)


_define_data_option = partial(define_option, "Data")
_SOURCE_HELP = "A table, a directory of images per class, digits, mnist, fashion-mnist, an IDX directory, or .npz."


@dataclass(frozen=True)
class DataOptions:
    source: Annotated[str | None, Argument(metavar="DATA", help=_SOURCE_HELP)] = None
    target: Annotated[str | None, _define_data_option("The table's column to predict.", "COLUMN")] = None
    task: Annotated[str | None, _define_data_option("classification or regression; else inferred.", "NAME")] = None
    drop: Annotated[list[str] | None, _define_data_option("Columns to ignore, as in a,b.", "COLUMNS")] = None
    categorical: Annotated[list[str] | None, _define_data_option("Columns to treat as categorical.", "COLUMNS")] = None
    missing_codes: Annotated[
        list[str] | None, _define_data_option("Codes for missing values, as in -999,glucose=0; or none.", "CODES")
    ] = None
    image_size: Annotated[str | None, _define_data_option("Resize images, as in 96 or 96x64.", "WxH")] = None
    resize: Annotated[str | None, _define_data_option("stretch, or crop as for a backbone.", "MODE")] = None
    test_data: Annotated[str | None, _define_data_option("The test set.", "DATA")] = None
    test_fraction: Annotated[float | None, _define_data_option("Or its fraction: 0.2 by default.", "FRACTION")] = None
    validation_data: Annotated[str | None, _define_data_option("The validation set.", "DATA")] = None
    validation_fraction: Annotated[float | None, _define_data_option("Or its fraction.", "FRACTION")] = None
    split: Annotated[str | None, _define_data_option("auto, random, time or group.", "NAME")] = None
    time_column: Annotated[str | None, _define_data_option("Hold out the rows that are latest in it.", "COLUMN")] = None
    group_column: Annotated[str | None, _define_data_option("Keep each of its values in one set.", "COLUMN")] = None
    split_seed: Annotated[int | None, _define_data_option("Seeds the split, in place of --seed.", "N", min=0)] = None
    mirror: Annotated[list[str] | None, _define_data_option("Where to download from.", "URL")] = None
    cache_folder: Annotated[str | None, _define_data_option("Where downloads are cached.", "DIRECTORY")] = None

    def to_arguments(self) -> dict[str, Any]:
        """Returns the options that were passed, as arguments of `load_data`."""
        arguments = asdict(self) | {
            "drop": self.drop and _parse_lists(self.drop),
            "categorical": self.categorical and _parse_lists(self.categorical),
            "missing_codes": self.missing_codes and _parse_lists(self.missing_codes),
            "image_size": self.image_size and _parse_image_size(self.image_size),
        }
        arguments["seed"], arguments["mirrors"] = arguments.pop("split_seed"), arguments.pop("mirror")
        return {name: value for name, value in arguments.items() if value is not None}

    @property
    def is_source_small(self) -> bool:
        path = Path(self.source or "").expanduser()
        return self.source == "digits" or (path.is_file() and path.stat().st_size < 2**20)

    def load_dataset(
        self, seed: int = 0, defaults: Origin | None = None, on_crop: CropCallback | None = None
    ) -> Dataset:
        if defaults and (self.split or self.time_column or self.group_column):
            defaults = replace(defaults, split="auto", time_column=None, group_column=None, split_reason=None)
        arguments = (asdict(defaults) if defaults else {"seed": seed}) | self.to_arguments()
        if "source" not in arguments:
            raise ValueError("DATA is missing. Name a table, a directory of images, or the sample data `digits`.")
        with show_read_progress() as progress:
            return load_data(**arguments, progress=progress, on_crop=on_crop)


def _parse_lists(values: list[str]) -> tuple[str, ...]:
    """Each value is one line of CSV, so an item that contains a comma needs double quotes."""
    lines = (" ".join(value.splitlines()) for value in values)  # as line breaks in a header are read
    return tuple(item for items in csv.reader(lines, skipinitialspace=True) for item in items if item)


def _parse_image_size(text: str) -> tuple[int, int]:
    """Returns (height, width)."""
    if not (match := re.fullmatch(r"([1-9][0-9]*)(?:[x×,]([1-9][0-9]*))?", text.lower().replace(" ", ""))):
        raise ValueError(f"--image-size takes one size, or a width and a height such as 96x64, not {text!r}.")
    return int(match[2] or match[1]), int(match[1])
