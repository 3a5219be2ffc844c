"""Detects divergence, finds its step and layer, and restores the last valid weights."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from glassnet.backends import evaluate
from glassnet.graph import Node, Variable, variables
from glassnet.graph.node import Array
from glassnet.graph.traversal import sort_topologically
from glassnet.training.objective import LOSS_LAYER

if TYPE_CHECKING:
    from glassnet.training.train_step import BoundTrainStep

_MAX_LOSS_GROWTH = 1e6  # over the loss of the initial weights, since diverging weights need not reach infinity
_MIN_SNAPSHOT_SECONDS = 1.0
_SNAPSHOT_SECONDS_PER_BYTE = 1e-7  # so that copying takes about 0.5% of the time


class DivergenceError(ArithmeticError):
    """Training diverged. The model keeps its last valid weights, and its history up to them."""

    def __init__(self, event: str, advice: str, step: int, layer: str | None) -> None:
        super().__init__(event, advice, step, layer)
        self.event, self.advice, self.step, self.layer = event, advice, step, layer
        self.values: dict[Variable, Array] = {}
        """The diverged weights."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self.args

    def __str__(self) -> str:
        return f"{self.event} {self.advice}"


@dataclass(frozen=True)
class VariableSnapshot:
    step: int
    values: dict[Variable, Array]

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(value).all() for value in self.values.values())


class DivergenceMonitor:
    """Keeps recent snapshots. Training is deterministic, so a replay reproduces any later step."""

    def __init__(self, train_step: BoundTrainStep, step: int, loss_limit: float | None) -> None:
        self._train_step, self._graph = train_step, train_step.function.graph_function
        self._previous = self._latest = self._take_snapshot(step)
        values, forward = self._latest.values, set(variables(*self._graph.outputs))
        self._initial = VariableSnapshot(
            step, {variable: value for variable, value in values.items() if variable.trainable or variable in forward}
        )
        self.loss_limit = loss_limit or _MAX_LOSS_GROWTH
        byte_count = sum(value.nbytes for value in values.values())
        self._interval = max(byte_count * _SNAPSHOT_SECONDS_PER_BYTE, _MIN_SNAPSHOT_SECONDS)
        self._due_time = time.perf_counter() + self._interval

    def check_losses(self, step: int, losses: Array) -> None:
        """Checks the losses of the steps from `step` on."""
        while not float(np.abs(losses).max()) <= self.loss_limit:
            index = int(np.argmin(np.abs(losses) <= np.float64(self.loss_limit)))
            loss = float(losses[index])
            # Large targets or an outlier also cause a large loss, but with the initial weights too.
            (initial_loss,) = self._evaluate_nodes([self._graph.outputs[0]], step + index, self._initial)
            limit = _MAX_LOSS_GROWTH * abs(float(initial_loss))
            if not abs(loss) <= limit < np.inf:
                self._raise_divergence(step + index, loss)
            self.loss_limit = limit
        if time.perf_counter() >= self._due_time:
            self.check_weights(step + len(losses))

    def check_weights(self, step: int) -> None:
        snapshot = self._take_snapshot(step)
        if not snapshot.is_finite:
            self._raise_divergence(step - 1, None)
        if step > self._latest.step:
            self._previous = self._latest
        self._latest, self._due_time = snapshot, time.perf_counter() + self._interval

    def roll_back_to_step(self, step: int) -> None:
        """Returns to `step`, which follows the latest snapshot, after a call that was interrupted."""
        self._replay_steps(self._latest, step)

    def _take_snapshot(self, step: int) -> VariableSnapshot:
        return VariableSnapshot(step, {variable: variable.value for variable in self._graph.updates})

    def _replay_steps(self, snapshot: VariableSnapshot, end_step: int) -> VariableSnapshot:
        for variable, value in snapshot.values.items():
            variable.value = value
        step = snapshot.step
        while step < end_step:
            step += len(self._train_step.run_chunk(step, end_step))
        return self._take_snapshot(step)

    def _raise_divergence(self, failed_step: int, loss: float | None) -> NoReturn:
        """Bisects for the last finite weights, since they may have diverged before the loss of `failed_step` did."""
        finite, nonfinite_step = self._latest, failed_step + 1
        while nonfinite_step - finite.step > 1:
            midpoint = self._replay_steps(finite, (finite.step + nonfinite_step) // 2)
            finite, nonfinite_step = (midpoint, nonfinite_step) if midpoint.is_finite else (finite, midpoint.step)
        loss = loss if finite.step == failed_step else None
        layer = self._find_diverged_layer(finite)
        diverged = self._replay_steps(finite, finite.step + 1) if loss is None else finite
        # Weights that cause an excessive loss are invalid, even though they are finite.
        valid_step = finite.step if loss is None else max(finite.step - 1, self._initial.step)
        snapshots = finite, self._latest, self._previous
        self._replay_steps(next(snapshot for snapshot in snapshots if snapshot.step <= valid_step), valid_step)

        condition = ("the weights became non-finite") if loss is None else f"the loss reached {loss:.3g}"
        advice = "Lower the learning rate by a factor of 10, clip the gradients with clip_norm=1, or scale the inputs."
        if finite.step == 0:
            advice = (
                "That is the first step: check the data's scale, the initialization, the loss and the learning rate."
            )
        weights = f"the weights of step {valid_step:,}" if valid_step else "its initial weights"
        location = f" in layer {layer!r}" if layer else ""
        event = f"Training diverged at step {finite.step + 1:,}{location}: {condition}."
        error = DivergenceError(event, f"{advice} The model keeps {weights}.", finite.step + 1, layer)
        error.values = diverged.values
        raise error

    def _evaluate_nodes(self, nodes: list[Node], step: int, snapshot: VariableSnapshot) -> list[Array]:
        """Evaluates `nodes` on the array backend, for the batch of `step`."""
        indices = self._train_step.get_batch_indices(step)
        inputs = zip(self._graph.inputs, self._train_step.arrays, strict=True)
        batch = {node: np.asarray(array[indices]) for node, array in inputs}
        return evaluate(nodes, dict([*batch.items(), *snapshot.values.items()]))

    def _find_diverged_layer(self, snapshot: VariableSnapshot) -> str | None:
        """Returns the first layer with a non-finite value, or else the one whose weights grew most."""
        nodes = [node for node in sort_topologically(self._graph.results) if node.layer]
        values = self._evaluate_nodes(nodes, snapshot.step, snapshot)
        first = next((node for node, value in zip(nodes, values, strict=True) if not np.isfinite(value).all()), None)
        if first is not None and (first.layer_kind != LOSS_LAYER or snapshot.step == self._initial.step):
            return first.layer

        def compute_growth(weight: Variable) -> float:
            return float(np.abs(snapshot.values[weight]).max() - np.abs(self._initial.values[weight]).max())

        weight = max((variable for variable in snapshot.values if variable.trainable), key=compute_growth)
        return weight.layer or weight.name
