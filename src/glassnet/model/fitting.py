"""Connects one call of `Model.fit` to the training loop and to its checkpoint file."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

from glassnet.training.callbacks import Callback
from glassnet.training.checkpointing import Checkpointer, compute_fingerprint, validate_fingerprint
from glassnet.training.feature_extraction import BackbonePredictor
from glassnet.training.fit_config import FitConfig
from glassnet.training.fit_data import FitData
from glassnet.training.history import History
from glassnet.training.inference import BatchPredictor
from glassnet.training.loop import Hooks
from glassnet.training.objective import LOSS_LAYER
from glassnet.training.progress_bar import create_progress_callback
from glassnet.training.recorder import Recorder
from glassnet.training.run import Run
from glassnet.training.sampler import BatchSampler
from glassnet.training.state import TrainingState
from glassnet.utils.atomic_write import PathLike, check_writable, remove_temporary_files
from glassnet.utils.locks import import_lock
from glassnet.utils.notebook import get_notebook_shell

_MAX_STEP = 2**31 - 1  # the optimizer counts steps in int32


def select_progress_callback(verbose: bool | None, *, is_recorded: bool) -> Callback | None:
    """By default, only a notebook shows progress, and not for unrecorded fits such as the trials of a search."""
    is_requested = is_recorded if verbose is None else verbose
    if is_requested and (shell := get_notebook_shell()):
        with import_lock:
            from glassnet.report.notebook_curves import NotebookCurves

        return NotebookCurves(shell, shares_output=verbose is None)
    return create_progress_callback() if verbose else None


def validate_checkpoint(checkpoint: PathLike, *, is_new_model: bool, resume: bool) -> None:
    with import_lock:
        from glassnet.serialization.model import contains_unfinished_fit

    check_writable(checkpoint)
    path = Path(checkpoint).expanduser()
    if is_new_model and path.exists() and (resume or contains_unfinished_fit(path)):
        raise FileExistsError(
            f"{checkpoint} contains an earlier fit, which this new model would overwrite. To continue it, call "
            "fit(..., resume=True) on the model that gn.load returns. To start again, delete it."
        )


def validate_resume(state: TrainingState, history: History, config: FitConfig, data: FitData) -> None:
    if history.outcome == "diverged":
        raise ValueError(
            "The latest fit diverged, so it cannot be resumed. Lower the learning rate, and omit resume=True."
        )
    if state.fingerprint is None or not (state.resume_state or history.outcome != "training"):
        raise ValueError("This model has no interrupted fit to resume. Omit resume=True to continue training.")
    sample_count = len(data.training)
    validate_fingerprint(state.fingerprint, compute_fingerprint(config.to_settings(sample_count), data))
    if state.resume_state and state.sampler and state.sampler.sample_count != sample_count:
        raise ValueError(
            f"The fit to resume has {state.sampler.sample_count:,} training samples, got {sample_count:,}."
        )


def extract_features(
    state: TrainingState, data: FitData, get_predictor: Callable[[], BatchPredictor]
) -> tuple[FitData, Callable[[], BatchPredictor]]:
    """Returns the data and the predictor for the objective of `state`, which excludes a frozen backbone."""
    state.update_objective()
    if not state.has_frozen_backbone:
        return data, get_predictor
    head = state.objective.network
    head_predictor = BatchPredictor(head, head.outputs, state.execution_config)
    return cast(BackbonePredictor, get_predictor()).extractor.extract_fit_data(data), lambda: head_predictor


def create_run(model: Any, state: TrainingState, config: FitConfig, data: FitData, *, resume: bool) -> Run | None:
    """Returns `None` if the fit to resume has already ended."""
    if resume:
        if not (state.resume_state and state.sampler):
            return None
        train_step = state.bind_train_step(data, state.sampler)
        return Run(model, state, train_step, model.history, state.resume_state.last_step)
    sample_count = len(data.training)
    sampler = BatchSampler(sample_count, config.batch_size or sample_count, model.seed if config.shuffle else None)
    sampler = sampler.continue_from(state.sampler, state.step, starts_new_epoch=config.steps is None)
    last_step = min(state.step + (config.steps or (config.epochs or 0) * sampler.steps_per_epoch), _MAX_STEP)
    state.optimizer_state.set_planned_steps(last_step - state.step)
    history = History(state.step)
    history.seconds = data.extraction_seconds
    history.settings = config.to_settings(sample_count) | _describe_model_settings(state, model.seed)
    return Run(model, state, state.bind_train_step(data, sampler), history, last_step)


def build_hooks(
    run: Run, config: FitConfig, data: FitData, get_predictor: Callable[[], BatchPredictor], checkpoint: PathLike | None
) -> Hooks:
    objective, recorder, checkpointer = run.state.objective, None, None
    if config.record:
        recorder = Recorder(run.model.recording, objective, data, None if config.record is True else config.record)
    if checkpoint is not None:
        remove_temporary_files(checkpoint)
        checkpointer = Checkpointer(partial(run.model.save, checkpoint))
    evaluators = {
        prefix: partial(get_predictor().evaluate, objective, evaluation_set)
        for prefix, evaluation_set in data.evaluation_sets.items()
    }
    fingerprint = partial(compute_fingerprint, config.to_settings(len(data.training)), data)
    return Hooks(config.evaluate_every, evaluators, config.callbacks, recorder, checkpointer, fingerprint)


def _describe_model_settings(state: TrainingState, seed: int) -> dict[str, Any]:
    variables = [variable for variable in state.objective.hyperparameters.values() if variable.layer_kind == LOSS_LAYER]
    if state.ema:
        variables.append(state.ema.decay)
    # str converts a float32 to its shortest decimal form.
    values = {variable.name: float(str(variable.value)) for variable in variables if not variable.shape}
    settings = {"loss": state.objective.loss_name, "optimizer": repr(state.optimizer), "seed": seed}
    return settings | {name: values.get(name, 0.0) for name in ("l2", "l2_mean", "label_smoothing", "average")}
