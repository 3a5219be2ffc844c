"""Applies the `changes` and the `stop_step` of a recipe during training."""

from __future__ import annotations

from dataclasses import replace

from glassnet import nn
from glassnet.graph import Node
from glassnet.networks.recipe import Recipe
from glassnet.optim.schedules import Schedule
from glassnet.training import Callback, Run


class DelayedDropout(nn.Dropout):
    """Dropout whose rate is 0 until a `Change` sets it. The initial weights are the same as without this layer."""

    name_prefix = "dropout"

    def __init__(self) -> None:
        super().__init__(0.5)  # with a rate of 0, the layer would add no nodes

    def forward(self, x: Node, store: nn.Store) -> Node:
        store.get_scalar("rate", 0.0, "dropout_rate")
        return super().forward(x, replace(store, rng=store.rng.spawn(1)[0]))


class ChangeScheduler(Callback):
    """Has no state, so a fit may be resumed with further changes."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def on_start(self, run: Run) -> None:
        self._assign_values(run)

    def next_pause(self, run: Run) -> int | None:
        steps = [*(change.step for change in self._recipe.changes), self._recipe.stop_step or 0]
        return min((step for step in steps if step > run.step), default=None)

    def on_progress(self, run: Run) -> None:
        if any(change.step == run.step for change in self._recipe.changes):
            self._assign_values(run)
        if run.step == self._recipe.stop_step:
            run.stop()

    def _assign_values(self, run: Run) -> None:
        recipe, optimizer = self._recipe.apply_changes(run.step), run.state.optimizer
        if isinstance(optimizer.learning_rate, Schedule):
            optimizer.learning_rate.rate = recipe.peak_learning_rate
        else:
            optimizer.learning_rate = recipe.peak_learning_rate
        if self._recipe.changes_dropout:  # otherwise the layers of a custom network keep their rates
            settings = run.model.settings
            names = [name for name, variable in settings.variables.items() if variable.role == "dropout_rate"]
            settings.update(dict.fromkeys(names, recipe.dropout))
