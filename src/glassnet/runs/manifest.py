"""`run.json`, a stored format: the configuration, the data and the outcome of a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from glassnet.backends import Backend
from glassnet.data import Origin
from glassnet.networks.recipe import Recipe
from glassnet.runs.manifest_header import MANIFEST_FORMAT, Status
from glassnet.utils.json_schema import Key, from_json, to_json

BaselineMode = Literal["auto", "full", "none"]
"""Within a time budget; on all samples with all rounds; or not at all."""


@dataclass(frozen=True)
class BaselineSummary:
    name: Annotated[str, Key("name")]
    """Either "linear" or "boosting": the prefix of its scores in the run's results."""
    description: Annotated[str, Key("description")]
    """How the model was fitted, or why it was not."""
    verdict: Annotated[str | None, Key("verdict")] = None
    """A sentence, if it scored better than the network."""
    is_significant: Annotated[bool, Key("significant")] = False
    """Whether it scored better by more than the noise of the test set."""


@dataclass(frozen=True)
class FoldSummary:
    """The outcome of one fold of cross-validation."""

    number: Annotated[int, Key("number")]
    """From 1."""
    sample_count: Annotated[int, Key("rows")]
    """Of the samples that it scored."""
    scores: Annotated[Mapping[str, float], Key("scores")]
    error: Annotated[str | None, Key("error")] = None
    """The message if training diverged. The last valid weights were then scored."""


@dataclass(frozen=True)
class CrossValidation:
    """All but `fold_count` are empty until every fold has been trained."""

    fold_count: Annotated[int, Key("fold_count")]
    folds: Annotated[tuple[FoldSummary, ...], Key("folds")] = ()
    results: Annotated[Mapping[str, float], Key("results")] = field(default_factory=dict)
    """The scores of the pooled predictions, by their keys in the run's results."""
    intervals: Annotated[Mapping[str, tuple[float, float]], Key("intervals")] = field(default_factory=dict)
    baselines: Annotated[tuple[BaselineSummary, ...], Key("baselines")] = ()

    @property
    def sample_count(self) -> int:
        return sum(fold.sample_count for fold in self.folds)


@dataclass(frozen=True)
class RunManifest:
    recipe: Annotated[Recipe, Key("recipe")]
    data_config: Annotated[Origin, Key("data")]
    checksum: Annotated[str, Key("checksum")]
    """Stored inside the object "data"."""
    command: Annotated[str, Key("command")]
    seed: Annotated[int, Key("seed")]
    # Not an `ExecutionConfig`, which would reject a run that was trained on a device that this machine lacks.
    backend: Annotated[Backend | None, Key("backend")] = None
    threads: Annotated[int | None, Key("threads")] = None
    device: Annotated[str | None, Key("device")] = None
    status: Annotated[Status, Key("status")] = "training"
    error: Annotated[str | None, Key("error")] = None
    results: Annotated[Mapping[str, float | None], Key("results")] = field(default_factory=dict)
    intervals: Annotated[Mapping[str, tuple[float, float]], Key("intervals")] = field(default_factory=dict)
    baselines: Annotated[tuple[BaselineSummary, ...], Key("baselines")] = ()
    cross_validation: Annotated[CrossValidation | None, Key("cv")] = None

    def write(self, path: Path) -> None:
        document = to_json(self)
        document["data"]["checksum"] = document.pop("checksum")
        MANIFEST_FORMAT.write(path, document, indent=2)

    @classmethod
    def read(cls, path: Path) -> RunManifest:
        return MANIFEST_FORMAT.read(
            path, lambda stored: from_json(cls, stored | {"checksum": stored["data"]["checksum"]})
        )
