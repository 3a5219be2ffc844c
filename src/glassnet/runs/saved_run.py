"""A run and its training. What only training needs is imported on use, so that a run opens quickly."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.data import DataError, Dataset, Origin, Part, Preprocessing, Progress, load_data
from glassnet.data.loading import restore_data
from glassnet.graph.node import Array
from glassnet.metrics.scoring import Scores
from glassnet.model import Model, load
from glassnet.networks.cost import select_backend_for_samples
from glassnet.runs.files import HISTORY, MANIFEST, MODEL, OUT_OF_FOLD, REPORT, RunDirectory
from glassnet.runs.manifest import BaselineMode, BaselineSummary, CrossValidation, FoldSummary, RunManifest
from glassnet.runs.manifest_header import Status
from glassnet.training import Callback, DivergenceError, History
from glassnet.training.feature_extraction import reuse_features
from glassnet.utils.atomic_write import write_atomically
from glassnet.utils.locks import cached_property
from glassnet.utils.validation import lookup_by_name

if TYPE_CHECKING:
    from glassnet.networks.holdout import HoldoutPredictions
    from glassnet.runs.baselines import BaselinePredictions


def validate_data(
    data: Dataset, data_config: Origin, checksum: str, preprocessing: Preprocessing | None, path: Path, advice: str
) -> Dataset:
    """Returns `data` as the run or search in `path` read it. Raises `DataError` if it differs from what was stored."""
    data = restore_data(data, data_config, checksum, preprocessing)
    if data.checksum != checksum:
        raise DataError(f"{data.source} has changed since {path} was trained on it. Restore the data, or {advice}")
    if not data.origin.has_same_options(data_config) or preprocessing not in (None, data.preprocessing):
        raise DataError(f"{data.source} was loaded with other options than for {path}. Omit them, or {advice}")
    return data


class SavedRun:
    """A run in its directory. The model and the data are loaded on first access."""

    def __init__(
        self, directory: RunDirectory, manifest: RunManifest, execution: ExecutionConfig, is_new: bool = False
    ) -> None:
        self.directory, self._manifest, self._is_new = directory, manifest, is_new
        self._execution = execution
        self.recipe, self.seed = manifest.recipe, manifest.seed
        self.backend, self.threads, self.device = manifest.backend, manifest.threads, manifest.device
        """The values that were requested for training."""
        self.test_outputs: Array | None = None
        """The network's outputs for the test set, if this object has scored it."""

    @property
    def path(self) -> Path:
        return self.directory.path

    @property
    def report_path(self) -> Path:
        return self.path / REPORT

    @property
    def model_path(self) -> Path:
        return self.directory.read_path / MODEL

    @property
    def status(self) -> Status:
        return self._manifest.status

    @property
    def error(self) -> str | None:
        """The error message, if training diverged."""
        return self._manifest.error

    @property
    def results(self) -> Mapping[str, float | None]:
        """`train_seconds` and `steps`; once finished, metrics such as `test_accuracy` and `baseline_accuracy` too."""
        return self._manifest.results

    @property
    def scores(self) -> Scores:
        """The finite `results` as `values`, and their 95% confidence `intervals`, by the same keys."""
        values = {name: value for name, value in self.results.items() if value is not None}
        return Scores(values, dict(self._manifest.intervals))

    @property
    def baselines(self) -> tuple[BaselineSummary, ...]:
        """The linear model and gradient boosting, whose scores are in `results`."""
        return self._manifest.baselines

    @property
    def cross_validation(self) -> CrossValidation | None:
        """With `cv`, its `fold_count`, and its `folds` with the `scores` of each."""
        return self._manifest.cross_validation

    def load_out_of_fold(self) -> tuple[Part, Array] | None:
        """Returns the samples that cross-validation scored, and the outputs of the folds' models for them."""
        path = self.directory.read_path / OUT_OF_FOLD
        if not (self.cross_validation and path.exists()):
            return None
        from glassnet.runs.cross_validation import read_out_of_fold

        return read_out_of_fold(path, self.data)

    @property
    def command(self) -> str:
        """The command that reproduces this run."""
        return self._manifest.command

    @property
    def data_config(self) -> Origin:
        return self._manifest.data_config

    @property
    def checksum(self) -> str:
        """Of the data on which the run was trained."""
        return self._manifest.checksum

    @cached_property
    def model(self) -> Model:
        if not self.model_path.exists():
            self._read_manifest()
            if self.status in ("finished", "diverged"):
                # Release 0.1.0 moved an overwritten run file by file, and could be interrupted halfway.
                backups = "".join(f" from {path}" for path in sorted(self.path.glob(f".replaced/*/{MODEL}"))[-1:])
                raise ValueError(
                    f"{self.model_path} is missing. Restore it{backups}, or train again with: {self.command}"
                )
            raise ValueError(f"{self.path} has not saved a model yet. If it was stopped, finish it with --resume.")
        model = load(self.model_path, **vars(self._execution))
        self._read_manifest()  # readers take no lock, so the file may have been a replacement's
        return model

    def _read_manifest(self) -> RunManifest:
        """The stored manifest. Raises `ValueError` if it is no longer this run's."""
        path = self.directory.read_path / MANIFEST
        stored = RunManifest.read(path) if path.exists() else None
        if stored is None or (stored.command, stored.checksum) != (self.command, self._manifest.checksum):
            raise ValueError(f"The run in {self.path} was replaced or deleted after it was opened. Open it again.")
        return stored

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """Locks the directory, and discards cached state if another process has trained this run meanwhile."""
        with self.directory.lock_existing():
            stored = self._read_manifest()
            if (stored.status, stored.results) != (self.status, self.results):
                self._manifest, self.recipe, self._is_new = stored, stored.recipe, False
                vars(self).pop("model", None)
            yield

    def discard_if_replaced(self, output_path: Path) -> None:
        """Call after writing a file derived from this run, so that it is never left beside a replacement."""
        if output_path.expanduser().resolve().parent == self.path.resolve():
            try:
                self._read_manifest()
            except ValueError:
                output_path.expanduser().unlink(missing_ok=True)
                raise

    @property
    def history(self) -> History:
        return self.model.history

    @property
    def preprocessing(self) -> Preprocessing:
        if self.model.preprocessing is None:
            raise ValueError(f"{self.model_path} is not the model that this run trained. Restore it, or train again.")
        return self.model.preprocessing

    @cached_property
    def data(self) -> Dataset:
        """Reloaded from its source, with the same split. Raises `DataError` if it is missing or has changed."""
        return self.load_data()

    def load_data(self, progress: Progress | None = None) -> Dataset:
        """`data`, with progress reporting."""
        if "data" not in vars(self):
            try:
                stored = self.preprocessing if self.model_path.exists() else None
                data = load_data(**vars(self.data_config), progress=progress, preprocessing=stored)
            except DataError as error:
                raise DataError(f"The data that {self.path} was trained on cannot be read again. {error}") from error
            self.set_data(data)
        return self.data

    def set_data(self, data: Dataset) -> None:
        """Validates and sets the run's data, which may have been loaded from a new path."""
        stored = self.preprocessing if self.model_path.exists() else None
        advice = f"train a new run with: {self.command}"
        self.data = data = validate_data(data, self.data_config, self._manifest.checksum, stored, self.path, advice)
        if data.origin != self.data_config:
            with self._lock():
                self._update_manifest(data_config=data.origin)

    def prepare_model(self) -> None:
        """Ensures that there is a model to train: a run that was killed early has no checkpoint."""
        if self.status == "diverged":
            raise ValueError(f"{self.path} cannot be resumed. {self.error} Repair it with `glassnet diagnose --fix`.")
        if "model" not in vars(self) and not self.model_path.exists():
            self.model = build_run_model(self._manifest, self.data, self._execution)

    def merge_execution(self, overrides: ExecutionConfig) -> ExecutionConfig:
        """Returns `overrides`, with the values that were requested for training in place of `None`."""
        return ExecutionConfig(
            overrides.backend or self.backend, overrides.threads or self.threads, overrides.device or self.device
        )

    def select_backend(self, sample_count: int, batch_size: int | None = None) -> None:
        """Unless a backend was requested, selects the array one if `sample_count` cannot amortize a compile."""
        if self._execution.is_backend_automatic:
            batch_size = batch_size or sample_count
            self.model.backend = select_backend_for_samples(self.recipe, self.preprocessing, sample_count, batch_size)

    def train(
        self,
        callbacks: Sequence[Callback] = (),
        *,
        baselines: BaselineMode = "auto",
        cluster: Any = None,
        on_fold: Callable[[FoldSummary], object] = lambda fold: None,
    ) -> None:
        """Trains from the last checkpoint to the recipe's end, and scores the model.

        If a table has a test set, a linear model and gradient boosting are scored on it too. `baselines` is "auto" to
        fit them within a time budget, "full" to fit them on all samples with all rounds, or "none".

        With `cv`, the folds are trained first, and `on_fold` is called after each. `cluster` is a Dask scheduler's
        address, a cluster or a `Client` to train them on.

        After a `DivergenceError` or Ctrl-C, the directory holds the model and its history so far.
        Raises `BlockingIOError` if another run or search is writing to the directory.
        """
        lookup_by_name("baselines", baselines, dict.fromkeys(get_args(BaselineMode)))
        if cluster is not None and not self.cross_validation:
            raise ValueError("A cluster trains the folds of cross-validation, and this run has none. Pass cv too.")
        if self.status == "finished" and not self.directory.is_staged:
            return
        with self._lock():
            if self.status != "finished":
                self._fit_model(callbacks, baselines, cluster, on_fold)
            self.directory.commit()

    @reuse_features()
    def _fit_model(
        self,
        callbacks: Sequence[Callback],
        baseline_mode: BaselineMode,
        cluster: Any,
        on_fold: Callable[[FoldSummary], object],
    ) -> None:
        from glassnet.networks.fine_tuning import fit
        from glassnet.runs.baselines import start_baselines

        self.prepare_model()
        recipe, train_size = self.recipe, len(self.data.train)
        try:
            self.select_backend(recipe.count_processed_samples(train_size), min(recipe.batch_size, train_size))
            self._train_folds(baseline_mode, cluster, on_fold)
            with start_baselines(self.recipe, self.data, baseline_mode) as wait_for_baselines:
                fit(self.model, self.recipe, self.data, callbacks, checkpoint=self.model_path, resume=True)
                self.directory.delete_derived_files()
                self._calibrate_and_score(wait_for_baselines)
        except DivergenceError as error:
            self._save_outcome("diverged", error=error.event)
            raise
        except KeyboardInterrupt:
            self._save_outcome("interrupted")
            raise
        except Exception:
            if self._is_new and not self.model.step:  # invalid hyperparameters: free the directory for a retry
                self.directory.delete_run()
            raise

    def _train_folds(self, baseline_mode: BaselineMode, cluster: Any, on_fold: Callable[[FoldSummary], object]) -> None:
        """Stores the scores of cross-validation and the recipe of the final model, unless an earlier call has."""
        if not self.cross_validation or self.cross_validation.folds:
            return
        from glassnet.runs.cluster import connect_to_cluster
        from glassnet.runs.cross_validation import cross_validate

        execution = replace(self._execution, backend=self.model.backend)
        with connect_to_cluster(cluster) as client:
            cross_validation, self.recipe = cross_validate(
                self.recipe,
                self.data,
                self.cross_validation.fold_count,
                self.path / OUT_OF_FOLD,
                seed=self.seed,
                execution=replace(execution, threads=execution.threads or 1) if client else execution,
                baseline_mode=baseline_mode,
                client=client,
                on_fold=on_fold,
            )
        self._update_manifest(cross_validation=cross_validation, recipe=self.recipe)

    def _calibrate_and_score(self, wait_for_baselines: Callable[[], BaselinePredictions]) -> None:
        from glassnet.networks.calibration import calibrate_model
        from glassnet.networks.holdout import predict_holdout
        from glassnet.runs.scoring import score_holdout, score_test_set

        model, recipe, data = self.model, self.recipe, self.data
        self.holdout = holdout = predict_holdout(model, recipe, data)
        if calibrate_model(model, recipe, data, holdout or self._load_fold_predictions()):
            model.save(self.model_path)
        if folds := self.cross_validation:
            scores, baselines = Scores(dict(folds.results), dict(folds.intervals)), folds.baselines
        else:
            scores, baselines = score_holdout(model, recipe, holdout), ()
        if data.test:
            self.test_outputs = model.activations(data.test.x)
            test_scores, baselines = score_test_set(model, recipe, data, self.test_outputs, wait_for_baselines())
            scores |= test_scores
        self._save_outcome("finished", scores=scores, baselines=baselines)

    @cached_property
    def holdout(self) -> HoldoutPredictions | None:
        """The predictions for the validation samples, or for an ensemble the out-of-fold ones."""
        from glassnet.networks.holdout import predict_holdout

        return predict_holdout(self.model, self.recipe, self.data)

    def _load_fold_predictions(self) -> HoldoutPredictions | None:
        from glassnet.networks.holdout import HoldoutPredictions

        if (out_of_fold := self.load_out_of_fold()) is None:
            return None
        return HoldoutPredictions.from_part(*out_of_fold)

    def _save_outcome(self, status: Status, scores: Scores | None = None, **changes: Any) -> None:
        scores = scores or Scores()
        results: dict[str, float | None] = {"train_seconds": self.history.seconds, "steps": self.model.step}
        results |= {name: value if math.isfinite(value) else None for name, value in scores.values.items()}
        with write_atomically(self.path / HISTORY) as temporary_path:
            temporary_path.write_text(json.dumps(self.history.to_json()) + "\n", "ascii")
        # Last, so that a run with the status "finished" has all its files.
        self._update_manifest(status=status, results=results, intervals=scores.intervals, **changes)

    def _update_manifest(self, **changes: Any) -> None:
        manifest = replace(self._manifest, **changes)
        manifest.write(self.path / MANIFEST)
        self._manifest = manifest

    def __repr__(self) -> str:
        return f"<SavedRun {self.path}: {self.recipe.name} on {self.data_config.source}, {self.status}>"


def build_run_model(manifest: RunManifest, data: Dataset, execution: ExecutionConfig) -> Model:
    from glassnet.networks.build import make_model

    return make_model(manifest.recipe, data, seed=manifest.seed, preprocessing=data.preprocessing, **vars(execution))
