"""Copies the weights at the scheduled steps of one fit. The copies are measured when the recording is first read."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial

import numpy as np

from glassnet.graph.node import Array
from glassnet.optim import Optimizer
from glassnet.optim.schedules import Schedule
from glassnet.recording import FitSummary, Recording, Snapshot
from glassnet.recording.snapshots import SnapshotEntry
from glassnet.training.divergence import DivergenceError
from glassnet.training.fit_data import FitData
from glassnet.training.objective import Objective
from glassnet.training.recorder.probe import VariableValues
from glassnet.training.recorder.recorded_model import INITIAL_SUBSAMPLE_SIZE, UPDATE_SUBSAMPLE_SIZE, RecordedModel
from glassnet.training.recorder.samples import draw_indices
from glassnet.training.recorder.scheduler import build_schedule, find_most_redundant_index
from glassnet.training.run import Run

_MAX_RETAINED_COUNT = 64  # applies when requested snapshots are added to those of earlier fits
_MAX_PENDING_BYTES = 2**27  # of weights and samples that have not been measured
_PENALTY_KEYWORDS = ("weight_decay", "regularization")  # substrings of optimizers' hyperparameter names


class Recorder:
    """Adds one fit to `recording`. `snapshot_count` overrides the count that the time budget allows."""

    def __init__(self, recording: Recording, objective: Objective, data: FitData, snapshot_count: int | None) -> None:
        self.recording, self._requested_count = recording, snapshot_count
        self._training = replace(data.training, weights=data.sample_weights, class_weights=None)
        self._validation = data.evaluation_sets.get("val")
        if not (isinstance(recording.source, RecordedModel) and recording.source.is_valid_for(objective)):
            recording.source = RecordedModel(objective)
        self._model: RecordedModel = recording.source
        self._subsampled_step: int | None = None
        self._subsampled_weights: dict[str, Array] = {}

    def start(self, run: Run) -> None:
        recording, entries = self.recording, self.recording.entries
        # The step counter decreases after a divergence, and restarts with a new optimizer.
        entries[:] = [entry for entry in entries if entry.snapshot.step <= run.step > 0 and not entry.snapshot.diverged]
        batch_size = min(run.train_step.sampler.batch_size, len(self._training))
        if entries and recording.schedule and recording.schedule.last_step == run.last_step:
            self._schedule = recording.schedule
        else:
            self._schedule = recording.schedule = build_schedule(
                self._model.cost_model, batch_size, run.step, run.last_step, self._requested_count, not entries
            )
            self._retain_previous_final_snapshot()
        if entries and not entries[-1].is_scheduled:
            entries.pop()
        self._pending_steps = [step for step in reversed(self._schedule.steps) if step > run.step]
        indices = draw_indices(len(self._training), self._schedule.sample_count)
        self._batch = self._training.copy_samples(indices)
        recording.setup = self._summarize_fit(run.state.optimizer, batch_size)
        if not entries:
            initial_weights = self._model.subsample_weights(INITIAL_SUBSAMPLE_SIZE)
            recording.initial_weights = {name: values.astype(np.float32) for name, values in initial_weights.items()}
            self._add_snapshot(run, self._model.get_values())
        self.on_progress(run)

    def next_pause(self, run: Run) -> int | None:
        return max(self._pending_steps[-1] - 1, run.step + 1) if self._pending_steps else None

    def on_progress(self, run: Run) -> None:
        if self._pending_steps and run.step == self._pending_steps[-1]:
            self._add_snapshot(run, self._model.get_values(), is_scheduled=self._pending_steps.pop() < run.last_step)
        if self._pending_steps and run.step == self._pending_steps[-1] - 1:
            self._subsampled_step = run.step
            self._subsampled_weights = self._model.subsample_weights(UPDATE_SUBSAMPLE_SIZE)

    def stop(self, run: Run, error: DivergenceError | None) -> None:
        """Adds the last snapshot. Call it while the model holds the raw weights, not their moving averages."""
        entries = self.recording.entries
        while len(entries) > 1 and entries[-1].snapshot.step > run.step:
            entries.pop()
        if entries[-1].snapshot.step < run.step:
            self._add_snapshot(run, self._model.get_values(), is_scheduled=False)
        if error is not None:
            self._subsampled_step = None
            self._add_snapshot(run, self._model.get_values() | dict(error.values), is_scheduled=False)
            step = max(error.step, run.step + 1)
            epoch = run.train_step.sampler.count_epochs(step)
            entries[-1].snapshot = replace(entries[-1].snapshot, step=step, epoch=epoch, diverged=True)
        self._update_metrics(run)
        if error is not None or run.step == run.last_step:
            self.recording.schedule = None

    def finish(self, run: Run) -> None:
        """Defers the data profile. Call it when the model holds its final weights: averaged, or early stopping's."""
        sample = self._model.draw_profile_sample(self._training, self._validation)
        if preprocessing := run.model.preprocessing:
            sample = replace(sample, feature_columns=[feature.column for feature in preprocessing.features])
        step, evaluations = run.history.best_step or run.step, reversed(run.history.evaluations)
        metrics = next((evaluation.metrics for evaluation in evaluations if evaluation.step == step), {})
        values = self._model.get_values()
        self.recording.compute_profile = partial(
            self._model.compute_profile, values, sample, metrics, self._schedule.budget_seconds / 3
        )
        if run.history.outcome in ("finished", "stopped") and step not in self.recording.steps:
            self._insert_restored_snapshot(step, run.train_step.sampler.count_epochs(step), metrics, values)

    def _insert_restored_snapshot(
        self, step: int, epoch: float, metrics: Mapping[str, float], values: VariableValues
    ) -> None:
        """Records the weights that early stopping restored. They replace the nearest snapshot, at no extra cost."""
        entries, steps = self.recording.entries, self.recording.steps
        if len(entries) > 2:
            del entries[min(range(1, len(entries) - 1), key=lambda index: abs(steps[index] - step))]
        snapshot = Snapshot(step, epoch, len(self._batch), metrics)
        entries.insert(bisect(self.recording.steps, step), self._create_entry(snapshot, values, {}))

    def _create_entry(
        self, snapshot: Snapshot, values: VariableValues, previous_weights: dict[str, Array], is_scheduled: bool = True
    ) -> SnapshotEntry:
        measure = partial(
            self._model.measure_snapshot, values, self._batch, self.recording.initial_weights, previous_weights
        )
        pending_bytes = sum(array.nbytes for array in (*values.values(), *previous_weights.values(), *self._batch.x))
        return SnapshotEntry(snapshot, None, measure, pending_bytes, is_scheduled)

    def _retain_previous_final_snapshot(self) -> None:
        """Makes the last snapshot of the previous fit permanent if it is far enough from its predecessor."""
        entries, steps = self.recording.entries, self.recording.steps
        if len(entries) < 2 or entries[-1].is_scheduled:
            return
        if steps[-1] - steps[-2] >= self._schedule.min_step_interval:
            entries[-1].is_scheduled = True
            self._evict_snapshot()

    def _add_snapshot(self, run: Run, values: VariableValues, *, is_scheduled: bool = True) -> None:
        entries = self.recording.entries
        previous_weights = self._subsampled_weights if self._subsampled_step == run.step - 1 else {}
        self._update_metrics(run)
        metrics = run.metrics or (entries[-1].snapshot.metrics if entries else {})
        snapshot = Snapshot(run.step, run.epoch, len(self._batch), metrics)
        entries.append(self._create_entry(snapshot, values, previous_weights, is_scheduled))
        if is_scheduled:
            self._evict_snapshot()
        for oldest_entry in entries:
            if sum(entry.pending_bytes for entry in entries) <= _MAX_PENDING_BYTES:
                break
            oldest_entry.compute_table()

    def _evict_snapshot(self) -> None:
        """If there are too many snapshots, removes the one whose neighbors are closest together."""
        requested_count, entries = self._requested_count, self.recording.entries
        max_count = max(requested_count, _MAX_RETAINED_COUNT) if requested_count else self._schedule.max_snapshot_count
        if len(entries) > max_count:
            del entries[find_most_redundant_index(self.recording.steps)]

    def _update_metrics(self, run: Run) -> None:
        """Updates the last snapshot, since a step is evaluated only after its snapshot has been added."""
        for entry in self.recording.entries[-1:]:
            for evaluation in reversed(run.history.evaluations):
                if evaluation.step <= entry.snapshot.step:
                    if entry.snapshot.metrics is not evaluation.metrics:
                        entry.snapshot = replace(entry.snapshot, metrics=evaluation.metrics)
                    break

    def _summarize_fit(self, optimizer: Optimizer, batch_size: int) -> FitSummary:
        objective, learning_rate = self._model.objective, optimizer.learning_rate
        scalars = [variable for variable in self._model.variables if not variable.shape]
        penalties = {str(variable.name): variable.value for variable in scalars if variable.role == "l2_strength"}
        for field in fields(optimizer):
            if any(keyword in field.name for keyword in _PENALTY_KEYWORDS):
                penalties[field.name] = getattr(optimizer, field.name)
        dropout_rates = {str(variable.layer): variable.value for variable in scalars if variable.role == "dropout_rate"}
        if isinstance(learning_rate, Schedule):
            peak_rate = learning_rate.rate
        else:
            peak_rate = 0.0 if callable(learning_rate) else learning_rate
        return FitSummary(
            optimizer=type(optimizer).__name__,
            learning_rate=float(peak_rate),
            schedule=type(learning_rate).__name__ if callable(learning_rate) else None,
            penalties={name: _round_float32(value) for name, value in penalties.items() if value},
            dropout={layer: _round_float32(value) for layer, value in dropout_rates.items()},
            link=objective.targets[0].link,
            is_images=objective.network.inputs[0].is_images,
            is_weighted=self._training.weights is not None,
            training_sample_count=len(self._training),
            validation_sample_count=0 if self._validation is None else len(self._validation),
            batch_size=batch_size,
        )


def _round_float32(value: Array | float) -> float:
    """Rounds to 6 significant digits, which recovers the decimal that was assigned to a float32 variable."""
    return float(f"{value:.6g}")
