"""The recorded steps of training, and the schedule that selects them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeAlias

import numpy as np

from glassnet.graph.node import Array
from glassnet.recording.statistics import COLUMN_NAMES
from glassnet.utils.json_schema import Key

MaskedArray: TypeAlias = "np.ma.MaskedArray[Any, np.dtype[np.float64]]"  # quoted, since importing np.ma takes 20 ms
Measurement = tuple[float, list[dict[str, float]]]
"""The loss, and the statistics of each node by name."""


@dataclass(frozen=True)
class Snapshot:
    step: Annotated[int, Key("step")]
    epoch: Annotated[float, Key("epoch")]
    """NaN for a PyTorch loop, whose epochs are unknown."""
    rows: Annotated[int, Key("rows")]
    """The number of training samples on which the statistics and `loss` were computed."""
    metrics: Annotated[Mapping[str, float], Key("metrics")]
    """The metrics of the latest evaluation at or before `step`."""
    loss: Annotated[float, Key("loss")] = math.nan
    diverged: Annotated[bool, Key("diverged")] = False


@dataclass
class SnapshotEntry:
    """A snapshot with its statistics, or with the function that computes them on first use."""

    snapshot: Snapshot
    table: "MaskedArray | tuple[Array, Array] | None" = None
    """Shape (node_count, len(COLUMN_NAMES)). A loaded table is (values, mask) until it is used."""
    measure: Callable[[], Measurement] | None = None
    pending_bytes: int = 0
    """The size of the weights and samples that `measure` references."""
    is_scheduled: bool = True
    """False for the last step of a fit, which may be removed when training continues."""

    def compute_table(self) -> MaskedArray:
        if self.measure is not None:
            with np.errstate(all="ignore"):
                loss, node_statistics = self.measure()
            values = [[statistics.get(name, 0.0) for name in COLUMN_NAMES] for statistics in node_statistics]
            mask = [[name not in statistics for name in COLUMN_NAMES] for statistics in node_statistics]
            self.table = build_masked_array(np.array(values), np.array(mask))
            self.snapshot = replace(self.snapshot, loss=loss)
            self.measure, self.pending_bytes = None, 0
        assert self.table is not None
        if isinstance(self.table, tuple):
            self.table = build_masked_array(*self.table)
        return self.table


@dataclass(frozen=True)
class RecordingSchedule:
    """The steps to record in one fit. Its last step, and the first step of a model's first fit, are always recorded."""

    last_step: Annotated[int, Key("last_step")]
    steps: Annotated[tuple[int, ...], Key("steps")]
    """The update ratio is measured at these steps too, which requires a pause one step earlier."""
    sample_count: Annotated[int, Key("rows")]
    min_step_interval: Annotated[float, Key("gap")]
    """The last snapshot of the previous fit is retained only if it is this many steps after its predecessor."""
    budget_seconds: Annotated[float, Key("seconds")]
    """The estimated time that all measurements together may take."""

    @property
    def max_snapshot_count(self) -> int:
        """The limit for all fits so far together."""
        return round(self.last_step / self.min_step_interval)


def build_masked_array(values: Array, mask: Array) -> MaskedArray:
    return np.ma.MaskedArray(values, mask, np.float64, shrink=False)
