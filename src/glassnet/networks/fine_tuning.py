"""Trains the model of a recipe: the network or its head, and then, with `fine_tune`, the backbone too."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from glassnet.data import Dataset
from glassnet.model import Model, load
from glassnet.networks.build import fit_network, make_model
from glassnet.networks.recipe import Recipe
from glassnet.nn.backbones.layer import TRAINABLE_ROLES, Backbone
from glassnet.training import Callback, DivergenceError, History
from glassnet.training.fine_tuning_outcome import FINE_TUNING_SUFFIX, OUTCOME_KEY, compare_stages
from glassnet.utils.atomic_write import PathLike

_DEFAULT_EPOCHS, _DEFAULT_LEARNING_RATE = 6, 1e-4
_BATCH_SIZE = 16
_SHIFT_DIVISOR = 10


def fit(model: Model, recipe: Recipe, data: Dataset, callbacks: Sequence[Callback] = (), **options: Any) -> History:
    """Trains `model` with the hyperparameters of `recipe`. `options` are passed to `Model.fit`.

    `data.validation`, if present, replaces `recipe.validation_split`, which is drawn by the split rule of `data`.
    After fine-tuning, the history is that of the head, and its `settings["fine_tuning"]` has the outcome.
    """
    if not (recipe.fine_tune and data.is_images):
        return fit_network(model, recipe, data, callbacks, **options)
    checkpoint = options.get("checkpoint")
    stage_path = checkpoint and Path(checkpoint).expanduser().with_suffix(FINE_TUNING_SUFFIX)
    if not (options.get("resume") and model.history.outcome in ("finished", "stopped")):
        if stage_path:
            stage_path.unlink(missing_ok=True)  # it was started from another head
        fit_network(model, recipe, data, callbacks, **options)
    if OUTCOME_KEY not in model.history.settings:
        _fine_tune_model(model, recipe, data, callbacks, stage_path)
        if checkpoint:
            model.save(checkpoint)
    if stage_path:
        stage_path.unlink(missing_ok=True)
    return model.history


def build_fine_tuning_recipe(recipe: Recipe, data: Dataset) -> Recipe:
    shift = min(data.preprocessing.shape[:2]) // _SHIFT_DIVISOR
    return replace(
        recipe.overridden(optimizer="adam", epochs=recipe.fine_tune_epochs or _DEFAULT_EPOCHS, l2=0.0),
        fine_tune=False,
        augment=recipe.augment or {"flip": "horizontal", "shift": shift, "scale": 0.15, "fill": "edge"},
        learning_rate=recipe.fine_tune_learning_rate or _DEFAULT_LEARNING_RATE,
        schedule="one-cycle",
        average=None,
        batch_size=_BATCH_SIZE,
        keep_best=True,
        evaluate_every=None,
        changes=(),
        stop_step=None,
    )


def _fine_tune_model(
    model: Model, recipe: Recipe, data: Dataset, callbacks: Sequence[Callback], checkpoint: PathLike | None
) -> None:
    """Trains a copy, whose weights replace those of `model` if they are better on the validation set."""
    stage_recipe, execution = build_fine_tuning_recipe(recipe, data), vars(model.execution_config)
    if checkpoint and Path(checkpoint).exists():
        candidate = load(checkpoint, **execution)
    else:
        candidate = make_model(stage_recipe, data, seed=model.seed, **execution)
        candidate.weights.update(model.weights)
        for weight in candidate.network.weights.values():
            weight.trainable |= weight.layer_kind == Backbone.kind and weight.role in TRAINABLE_ROLES
    if candidate.history.outcome != "diverged":
        # The diagnosis is of the head: its checks would mistake the small updates of this stage for a fault.
        with suppress(DivergenceError):
            fit_network(candidate, stage_recipe, data, callbacks, record=False, checkpoint=checkpoint, resume=True)

    model.history.settings[OUTCOME_KEY] = outcome = compare_stages(model.history, candidate.history)
    if outcome["kept"]:
        model.weights.update(candidate.weights)
