"""What a user takes away: an ONNX file and a run directory. Call these through `Trainer.call`."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.export import export_onnx
from glassnet.networks import Recipe
from glassnet.playground.datasets import LoadedData
from glassnet.playground.trainer import Trainer
from glassnet.report import write_report
from glassnet.runs import RunDirectory, create_run, read_run
from glassnet.training import DivergenceError


def build_reproducing_recipe(trainer: Trainer) -> Recipe:
    """The recipe whose training ends with the weights that the model has now. Before the first step, the full one."""
    if trainer.has_ended:
        return trainer.recipe
    evaluations = trainer.model.history.evaluations
    # Stopping between two evaluations would add one, whose weights might be the best.
    stop_step = evaluations[-1].step if trainer.recipe.keep_best and evaluations else trainer.step
    return replace(trainer.recipe, stop_step=stop_step or None)


def encode_onnx(trainer: Trainer) -> bytes:
    with tempfile.TemporaryDirectory(prefix="glassnet-") as directory:
        export_onnx(trainer.model, path := Path(directory, "model.onnx"))
        return path.read_bytes()


def save_run(trainer: Trainer, data: LoadedData) -> Path:
    """Writes a new directory in `runs/`, like that of `glassnet train`, with a copy of uploaded data."""
    if not (trainer.step or trainer.has_ended):
        raise ValueError("There is nothing to save yet. Train the network first.")
    model, recipe, entry, dataset = trainer.model, build_reproducing_recipe(trainer), data.entry, data.dataset
    execution = ExecutionConfig(model.backend, None, None)
    directory = RunDirectory.resolve_output(None, entry.name)
    with directory.lock():
        if entry.path and entry.upload_path:
            (directory.path / "data").mkdir()
            copy_path = directory.path / "data" / entry.path.name
            (shutil.copytree if entry.path.is_dir() else shutil.copy)(entry.path, copy_path)
            dataset = data.relocate(copy_path)
        run = create_run(directory, recipe, dataset, model.seed, False, execution)
        # The run resumes from this checkpoint, and ends at once. Without one, it trains from the start.
        if not trainer.error and recipe.stop_step in (None, trainer.step):
            model.save(run.model_path)
        run = read_run(directory, execution)
        run.data = dataset
        with suppress(DivergenceError):
            run.train()
        write_report(run, run.report_path)
    return run.path.resolve()
