"""Creates a run, or opens an existing one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from glassnet.backends import Backend
from glassnet.backends.execution_config import ExecutionConfig
from glassnet.data import Dataset
from glassnet.networks.recipe import Recipe
from glassnet.runs.files import MANIFEST, SEARCH_STATE, RunDirectory
from glassnet.runs.manifest import CrossValidation, RunManifest
from glassnet.runs.saved_run import SavedRun, build_run_model


def new_run(
    recipe: Recipe,
    data: Dataset,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    backend: Backend | None = None,
    threads: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    cv: int | None = None,
) -> SavedRun:
    """Creates a run that is ready to `train`, in `out` or else in a new directory such as `runs/sales-1`.

    With `overwrite`, the earlier run stays in `out` until this one has finished. Until then, this run's files
    are in a subdirectory of `out`. `cv` is a number of folds in which to cross-validate on `data.train`, before
    the model is trained on all of it.
    """
    execution = ExecutionConfig(backend, threads, device)
    directory = RunDirectory.resolve_output(out, data.source)
    with directory.lock():
        return create_run(directory, recipe, data, seed, overwrite, execution, cv)


def create_run(
    directory: RunDirectory,
    recipe: Recipe,
    data: Dataset,
    seed: int,
    overwrite: bool | None,
    execution: ExecutionConfig,
    fold_count: int | None = None,
) -> SavedRun:
    """`new_run` for a caller that holds the lock. `overwrite` is `None` if the caller has prepared `directory`."""
    from glassnet.data.folds import split_folds
    from glassnet.runs.format_command import format_train_command

    command = format_train_command(recipe, data, seed, execution.backend, fold_count)
    manifest = RunManifest(recipe, data.origin, data.checksum, command, seed, **vars(execution))
    if fold_count is not None:
        manifest = replace(manifest, cross_validation=CrossValidation(len(split_folds(data, fold_count))))
    model = build_run_model(manifest, data, execution)  # validates the recipe before anything is deleted
    if overwrite is not None:
        directory.prepare_output(overwrite)
    manifest.write(directory.path / MANIFEST)
    run = SavedRun(directory, manifest, execution, is_new=True)
    run.data, run.model = data, model
    return run


def open_run(
    path: str | Path, *, backend: Backend | None = None, threads: int | None = None, device: str | None = None
) -> SavedRun:
    """Opens a run directory, whatever its status. `backend`, `threads` and `device` apply to its model."""
    directory = RunDirectory.from_path(path)
    directory.recover_commit()
    return read_run(directory, ExecutionConfig(backend, threads, device))


def read_run(directory: RunDirectory, execution: ExecutionConfig) -> SavedRun:
    """`open_run` for a caller that may hold the lock."""
    path = directory.read_path
    if not (path / MANIFEST).is_file():
        manifests = sorted(path.glob(f"*/{MANIFEST}"), key=lambda file: file.stat().st_mtime)
        cause = f"{path} is not a run directory: it has no {MANIFEST}" if path.exists() else f"There is no {path}"
        advice = (
            f"The latest run inside it is {manifests[-1].parent}" if manifests else ("Specify the directory of a run")
        )
        if (path / SEARCH_STATE).exists():
            advice = "It contains a search, which `glassnet tune --resume` finishes"
        raise ValueError(f"{cause}. {advice}.")
    return SavedRun(directory, RunManifest.read(path / MANIFEST), execution)
