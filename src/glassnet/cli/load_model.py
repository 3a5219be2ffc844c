"""Loads the model for `predict`, `evaluate` and `export`, from a run directory or a model file."""

from __future__ import annotations

from pathlib import Path

from glassnet import runs
from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli.output import print_message
from glassnet.data import Preprocessing
from glassnet.model import Model, load
from glassnet.model.model import load_for_inference
from glassnet.runs.files import MANIFEST, MODEL, RUN_FILES, SEARCH_FILES
from glassnet.runs.manifest_header import read_manifest_header
from glassnet.serialization import ModelFileError
from glassnet.training.infer_preprocessing import infer_preprocessing
from glassnet.utils.atomic_write import check_writable
from glassnet.utils.locks import cached_property

_UNFINISHED_STATES = {"training": "has not finished", "interrupted": "was interrupted", "diverged": "diverged"}


class LoadedModel:
    """`path` is a run directory, one of a run's files, or a model file.

    With `inference_only`, only what a prediction needs is read from a model file or from a finished run.
    """

    model: Model
    path: Path
    """The model file."""

    def __init__(self, path: Path, execution: ExecutionConfig, *, inference_only: bool = False) -> None:
        path = path.expanduser()
        if not path.exists():
            raise ValueError(f"{path} does not exist. Pass a run directory or a model file.")
        if path.is_file() and path.name in RUN_FILES and path.with_name(MANIFEST).exists():
            path = path.parent
        self._execution, self._run_path = execution, path if path.is_dir() else None
        self.cache_directory: str | None = None
        if not self._run_path:
            self._read_model_file(path, inference_only)
        elif not (inference_only and self._try_read_finished_run(path)):
            self._read_run(path)

    @cached_property
    def run(self) -> runs.SavedRun | None:
        if not self._run_path:
            return None
        run = runs.open_run(self._run_path, **vars(self._execution))
        run.model = self.model
        return run

    def _read_model_file(self, path: Path, inference_only: bool) -> None:
        self.path, execution = path, self._execution
        try:
            self.model = load_for_inference(path, execution) if inference_only else load(path, **vars(execution))
        except ModelFileError:
            if path.suffix == ".safetensors":
                raise
            raise ValueError(
                f"{path} is neither a run directory nor a model file. Pass RUN as the first argument."
            ) from None

    def _try_read_finished_run(self, path: Path) -> bool:
        """Returns `False` for a run that is unfinished or lacks a file, which `_read_run` reports."""
        directory = runs.RunDirectory.from_path(path)
        directory.recover_commit()
        manifest_path, model_path = directory.read_path / MANIFEST, directory.read_path / MODEL
        if not (manifest_path.is_file() and model_path.exists()):
            return False
        is_finished, self.cache_directory = read_manifest_header(manifest_path)
        if is_finished:
            self._read_model_file(model_path, inference_only=True)
        return is_finished

    def _read_run(self, path: Path) -> None:
        self.run = run = runs.open_run(path, **vars(self._execution))
        self.model, self.path, self.cache_directory = run.model, run.model_path, run.data_config.cache_folder
        if state := _UNFINISHED_STATES.get(run.status):
            print_message(f"Note: {run.path} {state}, so these are its weights at step {self.model.step:,}.")

    def select_backend(self, sample_count: int) -> None:
        if sample_count == 1 and self._execution.is_backend_automatic:
            self.model.backend = "array"  # one sample cannot amortize a compile, whatever the recipe
        elif self.run:
            self.run.select_backend(sample_count)

    @property
    def preprocessing(self) -> Preprocessing:
        return infer_preprocessing(self.model, self.path)

    def validate_output_path(self, out: Path) -> None:
        """Raises if `out` is not writable, or is the model file, a file of its run, or its data."""
        protected_paths = [self.path]
        if self.run:
            config = self.run.data_config
            protected_paths += [self.run.path / name for name in (*RUN_FILES, *SEARCH_FILES)]
            sources = config.source, config.target, config.test_data, config.validation_data
            protected_paths += [Path(source) for source in sources if source and Path(source).is_absolute()]
        out = out.expanduser()
        if out.is_file() and any(path.exists() and out.samefile(path) for path in protected_paths):
            raise ValueError(
                f"{out} is part of the model's run or its data, and would be overwritten. Choose another --out."
            )
        check_writable(out)
