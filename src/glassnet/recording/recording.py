"""`Recording`: statistics of each node at selected steps of training."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Protocol

import numpy as np

from glassnet.graph.node import Array
from glassnet.recording.data_profile import DataProfile
from glassnet.recording.fit_summary import FitSummary
from glassnet.recording.graph_summary import GraphSummary, LayerInfo, NodeInfo, find_index
from glassnet.recording.loop_summary import LoopSummary
from glassnet.recording.snapshots import MaskedArray, RecordingSchedule, Snapshot, SnapshotEntry, build_masked_array
from glassnet.recording.statistics import COLUMN_NAMES, STATISTIC_NAMES
from glassnet.utils.json_schema import Key, decode_nonfinite, from_json, to_json

NOT_RECORDED_MESSAGE = (
    "This model has no recording of its latest fit. Call fit with record=True. An estimator records nothing in "
    "partial_fit, or with solver='lbfgs'."
)
_INITIAL_WEIGHTS_PREFIX = "start/"
_MAX_CHECKPOINT_PROBE_SECONDS = 0.03


class RecordingSource(Protocol):
    """The live model. It is queried on first read, so a recording that is never read costs no measurement."""

    def summarize_graph(self) -> GraphSummary: ...

    def estimate_probe_seconds(self, sample_count: int) -> float: ...


class FitHistory(Protocol):
    @property
    def outcome(self) -> str | None: ...

    @property
    def first_step(self) -> int: ...

    @property
    def batch_losses(self) -> Array: ...


class Recording:
    """The snapshots of all fits of a model. Nodes and layers are identified by their indices in `nodes` and `layers`.

    >>> model = gn.Model(nn.Sequential(nn.Dense(4, "relu"), nn.Dense(2)), seed=0, backend="array")
    >>> history = model.fit([[0.0], [1.0]], [0, 1], steps=3)
    >>> [layer.name for layer in model.recording.layers]
    ['x', 'dense_1', 'dense_2', 'y', 'loss']
    >>> model.recording.layer_gradients().shape
    (4, 5)
    """

    def __init__(self, graph: GraphSummary | None = None) -> None:
        self.setup = FitSummary()
        """The configuration of the latest fit."""
        self.loop: LoopSummary | None = None
        """What a monitor observed of a PyTorch training loop. It is not serialized."""
        self.entries: list[SnapshotEntry] = []
        self.schedule: RecordingSchedule | None = None
        """Set while a fit has not reached its last step."""
        self.initial_weights: dict[str, Array] = {}
        """A subsample of each weight's initial values."""
        self.source: RecordingSource | None = None
        self.compute_profile: Callable[[], DataProfile] | None = None
        """Called once, when `facts` is next read."""
        self._stored_graph = graph or GraphSummary([], [])
        self._profile = DataProfile()

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"<Recording of {len(self)} snapshots>"

    @property
    def _graph(self) -> GraphSummary:
        return self.source.summarize_graph() if self.source else self._stored_graph

    @property
    def nodes(self) -> list[NodeInfo]:
        """The forward graph in topological order. The last node is the loss."""
        return self._graph.nodes

    @property
    def layers(self) -> list[LayerInfo]:
        return self._graph.layers

    @property
    def moments(self) -> list[Snapshot]:
        """The snapshots, in order of step."""
        for entry in self.entries:
            entry.compute_table()
        return [entry.snapshot for entry in self.entries]

    @property
    def steps(self) -> list[int]:
        return [entry.snapshot.step for entry in self.entries]

    @property
    def facts(self) -> DataProfile:
        if self.compute_profile:
            with np.errstate(all="ignore"):
                self._profile = self.compute_profile()
            self.compute_profile = None
        return self._profile

    def is_current_for(self, history: FitHistory) -> bool:
        """Whether the fit that produced `history` was recorded. If not, `facts` describes earlier weights."""
        if not self.entries:
            return False
        last_snapshot = self.entries[-1].snapshot
        if history.outcome in ("finished", "stopped"):
            return not last_snapshot.diverged and last_snapshot.step == history.first_step + len(history.batch_losses)
        return last_snapshot.diverged or history.outcome != "diverged"

    def figure(self, name: str, node: str | None = None) -> MaskedArray:
        """The statistic `name`, with shape (snapshot_count, node_count), or (snapshot_count,) if `node` is given.

        It is masked where the statistic does not apply. Infinite and NaN values are preserved.
        """
        if name not in STATISTIC_NAMES:
            raise KeyError(
                f"A recording has no statistic {name!r}. Available statistics: {', '.join(STATISTIC_NAMES)}."
            )
        node_index = slice(None) if node is None else find_index("node", node, self.nodes)
        statistic: MaskedArray = self._stack_tables()[:, node_index, STATISTIC_NAMES.index(name)]
        return statistic

    def quantiles(self) -> MaskedArray:
        """Percentiles of weights and layer outputs, with shape (snapshot_count, node_count, len(LEVELS))."""
        quantiles: MaskedArray = self._stack_tables()[:, :, len(STATISTIC_NAMES) :]
        return quantiles

    def layer_gradients(self, layer: str | None = None) -> MaskedArray:
        """The gradient norm over each layer's weights, or of its output if it has none.

        The shape is (snapshot_count, layer_count), or (snapshot_count,) if `layer` is given.
        """
        if layer is not None:
            column: MaskedArray = self.layer_gradients()[:, find_index("layer", layer, self.layers)]
            return column
        gradient = self.figure("gradient")
        node_groups = [list(layer.weights or [layer.output]) for layer in self.layers]
        norms = np.array([np.linalg.norm(gradient.filled(0)[:, nodes], axis=1) for nodes in node_groups])
        mask = np.array([np.ma.getmaskarray(gradient)[:, nodes].all(1) for nodes in node_groups])
        shape = len(node_groups), len(self)
        return build_masked_array(norms.reshape(shape).T, mask.reshape(shape).T)

    def _stack_tables(self) -> MaskedArray:
        tables = [entry.compute_table() for entry in self.entries]
        shape = len(self), len(self.nodes), len(COLUMN_NAMES)
        values = np.array([table.data for table in tables]).reshape(shape)
        return build_masked_array(values, np.array([table.mask for table in tables], bool).reshape(shape))

    def copy_for_checkpoint(self) -> Recording:
        """For a large network, omits the measurements that are repeated when the unfinished fit ends."""
        if not (self.source and self.entries):
            return self
        if self.source.estimate_probe_seconds(self.entries[-1].snapshot.rows) <= _MAX_CHECKPOINT_PROBE_SECONDS:
            return self
        reduced = Recording()
        reduced.setup, reduced.schedule = self.setup, self.schedule
        reduced.source, reduced.initial_weights = self.source, self.initial_weights
        reduced.entries = [entry for entry in self.entries if entry.is_scheduled or entry.measure is None]
        return reduced

    def serialize(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Returns JSON data, and arrays by name. Neither contains training samples."""
        table = self._stack_tables()
        snapshots = [_StoredSnapshot(**vars(entry.snapshot), is_scheduled=entry.is_scheduled) for entry in self.entries]
        stored = _StoredRecording(
            COLUMN_NAMES, self.nodes, self.layers, snapshots, self.setup, self.facts, self.schedule
        )
        with np.errstate(over="ignore"):
            arrays: dict[str, Array] = {"values": table.compressed().astype(np.float32)}
        arrays["missing"] = np.packbits(table.mask)
        arrays |= {_INITIAL_WEIGHTS_PREFIX + name: values for name, values in self.initial_weights.items()}
        return to_json(stored), arrays

    @classmethod
    def deserialize(cls, description: dict[str, Any], arrays: Mapping[str, Array]) -> Recording:
        """The inverse of `serialize`. Raises `ValueError` for invalid data."""
        stored = from_json(_StoredRecording, decode_nonfinite(description))
        recording = cls(GraphSummary(stored.nodes, stored.layers))
        recording._stored_graph.validate_indices()
        steps = [snapshot.step for snapshot in stored.snapshots]
        if steps != sorted(steps) or (steps and not stored.nodes):
            raise ValueError("the recorded snapshots are not sorted by step, or have no nodes")
        recording.setup, recording._profile, recording.schedule = stored.fit_summary, stored.profile, stored.schedule
        for name, values in arrays.items():
            if name.startswith(_INITIAL_WEIGHTS_PREFIX):
                weight_name = name.removeprefix(_INITIAL_WEIGHTS_PREFIX)
                recording.initial_weights[weight_name] = np.array(values, np.float32).ravel()
        for stored_snapshot, values, mask in zip(stored.snapshots, *_unpack_tables(stored, arrays), strict=True):
            snapshot = Snapshot(*(getattr(stored_snapshot, field.name) for field in fields(Snapshot)))
            recording.entries.append(SnapshotEntry(snapshot, (values, mask), is_scheduled=stored_snapshot.is_scheduled))
        return recording

    def migrate_variable_roles(self, roles: Mapping[str, str]) -> None:
        """Sets `NodeInfo.variable_role`, which release 0.1.0 did not store, from the `roles` by weight name."""
        self.nodes[:] = [replace(node, variable_role=node.variable_role or roles.get(node.name)) for node in self.nodes]

    def __reduce__(self) -> tuple[Any, ...]:
        return Recording.deserialize, self.serialize()


@dataclass(frozen=True)
class _StoredSnapshot(Snapshot):
    is_scheduled: Annotated[bool, Key("is_planned")] = True


@dataclass(frozen=True)
class _StoredRecording:
    column_names: Annotated[tuple[str, ...], Key("columns")]
    nodes: Annotated[list[NodeInfo], Key("nodes")]
    layers: Annotated[list[LayerInfo], Key("layers")]
    snapshots: Annotated[list[_StoredSnapshot], Key("moments")]
    fit_summary: Annotated[FitSummary, Key("setup")]
    profile: Annotated[DataProfile, Key("facts")]
    schedule: Annotated[RecordingSchedule | None, Key("plan")]


def _unpack_tables(stored: _StoredRecording, arrays: Mapping[str, Array]) -> tuple[Array, Array]:
    """The values and the mask, each with shape (snapshot_count, node_count, len(COLUMN_NAMES))."""
    shape = len(stored.snapshots), len(stored.nodes), len(stored.column_names)
    if arrays["missing"].shape != (math.ceil(math.prod(shape) / 8),):
        raise ValueError("the recorded statistics do not match the numbers of snapshots and nodes")
    mask = np.unpackbits(arrays["missing"], count=math.prod(shape)).reshape(shape).astype(bool)
    values = np.zeros(shape)
    values[~mask] = arrays["values"]
    # Columns are matched by name, so a statistic that an older file lacks is masked.
    indices = [stored.column_names.index(name) if name in stored.column_names else -1 for name in COLUMN_NAMES]
    return values[:, :, indices], mask[:, :, indices] | (np.array(indices) < 0)
