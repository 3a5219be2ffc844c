"""The keys of `run.json` that a prediction reads. The whole manifest needs the recipe, and so the optimizers."""

from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from glassnet.utils.json_schema import JsonFormat, from_json

MANIFEST_FORMAT = JsonFormat("run", version=1, recovery_hint="train again")

Status = Literal["training", "finished", "interrupted", "diverged"]
"""A run that was killed is still "training"."""


class _StoredDataConfig(TypedDict, total=False):
    cache_folder: str | None


class _StoredHeader(TypedDict, total=False):
    status: Status
    data: _StoredDataConfig


class ManifestHeader(NamedTuple):
    is_finished: bool
    cache_directory: str | None


def read_manifest_header(path: Path) -> ManifestHeader:
    stored = MANIFEST_FORMAT.read(path, lambda document: from_json(_StoredHeader, document))
    return ManifestHeader(stored.get("status") == "finished", stored.get("data", {}).get("cache_folder"))
