"""`glassnet train`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli import options
from glassnet.cli.options import define_option
from glassnet.cli.output import print_result, show_read_progress
from glassnet.cli.recipe_options import RecipeOptions
from glassnet.cli.training_data import load_training_data
from glassnet.cli.training_display import print_data_summary, train_and_summarize
from glassnet.runs import RunDirectory, SavedRun, create_run, read_run
from glassnet.runs.files import MANIFEST, SEARCH_STATE
from glassnet.runs.manifest import BaselineMode


def train_model(
    *,
    data_options: options.DataOptions,
    recipe_options: RecipeOptions,
    cv: Annotated[
        int | None, define_option("Training", "Cross-validate in K folds, then train on all rows.", "K", min=2)
    ] = None,
    cluster: Annotated[
        str | None, define_option("Execution", "Train the folds on this Dask scheduler.", "ADDRESS")
    ] = None,
    seed: options.SeedOption = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
    resume: Annotated[Path | None, define_option("Output", "Finish a run that was stopped.", "RUN")] = None,
    watch: Annotated[bool, define_option("Output", "Show training live in the browser.", "", "--watch")] = False,
    no_report: options.NoReportOption = False,
    baselines: Annotated[
        BaselineMode,
        define_option("Output", "Linear and boosting: auto (in bounded time), full or none.", "MODE"),
    ] = "auto",
    execution: ExecutionConfig,
    as_json: options.JsonOption = False,
) -> None:
    recipe_options.parse_overrides()  # rejects a malformed option before the data is read
    with ExitStack() as locks:
        if resume is None:
            if cluster and not cv:
                raise ValueError("--cluster trains the folds of cross-validation. Give --cv too, or omit it.")
            if cv and data_options.test_fraction is None:
                data_options = replace(data_options, test_fraction=0.0)
            if out is not None:
                directory = RunDirectory(out)
                locks.enter_context(directory.lock())
                directory.check_available(overwrite)
            data = load_training_data(data_options, recipe_options, seed or 0, execution)
            recipe = recipe_options.build_recipe(data)
            if out is None:
                directory = RunDirectory.resolve_output(None, data.source)
                locks.enter_context(directory.lock())
            run = create_run(directory, recipe, data, seed or 0, overwrite, execution, cv)
        else:
            directory = RunDirectory.from_path(resume)
            locks.enter_context(directory.lock_existing())
            run = _select_run_to_resume(directory)
            if out is not None and RunDirectory(out).root.resolve() != directory.root.resolve():
                raise ValueError("A resumed run stays in its directory. Omit --out, or copy the directory first.")
            fold_count = run.cross_validation and run.cross_validation.fold_count
            is_same_recipe = recipe_options.matches_recipe(run.recipe)
            if not is_same_recipe or seed not in (None, run.seed) or cv not in (None, fold_count):
                raise ValueError(
                    f"A resumed run keeps its hyperparameters, so omit those options. It was started as: {run.command}"
                )
            run = read_run(run.directory, run.merge_execution(execution))
            if data_options.to_arguments():
                run.set_data(data_options.load_dataset(defaults=run.data_config))
            with show_read_progress() as progress:
                run.load_data(progress)
        print_data_summary(run.data)
        summary = train_and_summarize(run, report=not no_report, watch=watch, baselines=baselines, cluster=cluster)
        print_result(*summary, as_json)


def _select_run_to_resume(directory: RunDirectory) -> SavedRun:
    """The unfinished replacement if there is one, unless it has diverged and the earlier run can be resumed."""
    directory.select_staged(MANIFEST, SEARCH_STATE)
    run = read_run(directory, ExecutionConfig())
    if directory.is_staged and run.status == "diverged":
        directory.path = directory.root
        if (directory.root / MANIFEST).exists():
            previous_run = read_run(directory, ExecutionConfig())
            if previous_run.status != "finished":
                return previous_run
        directory.path = directory.staging
    return run
