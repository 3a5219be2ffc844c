"""`glassnet tune`."""

import shlex
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli import options
from glassnet.cli.command import INTERRUPTED_EXIT_CODE, CommandError
from glassnet.cli.options import define_option
from glassnet.cli.output import print_message, print_result
from glassnet.cli.recipe_options import RecipeOptions
from glassnet.cli.training_data import load_training_data
from glassnet.cli.training_display import print_data_summary, train_and_summarize
from glassnet.runs import RunDirectory
from glassnet.runs.cluster import connect_to_cluster
from glassnet.training.progress_bar import create_progress_callback
from glassnet.tuning import Search, Trial, api, formatting
from glassnet.tuning.trial import Metric

_COLUMN_WIDTHS = {"hidden": 16, "activation": 10, "optimizer": 9, "l2": 7}
_SHORT_HEADINGS = {"batch_size": "batch", "learning_rate": "rate", "label_smoothing": "smooth"}


def tune_hyperparameters(
    *,
    data_options: options.DataOptions,
    recipe_options: RecipeOptions,
    minutes: Annotated[float | None, define_option("Search", "The total time limit. 2 by default.", "N")] = None,
    trials: Annotated[int | None, define_option("Search", "The maximum number of trials.", "N", min=1)] = None,
    metric: Annotated[
        Metric | None, define_option("Search", "Ranks the trials: accuracy for images, else loss.", "NAME")
    ] = None,
    cluster: Annotated[str | None, define_option("Search", "Run the trials on this Dask scheduler.", "ADDRESS")] = None,
    seed: options.SeedOption = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
    resume: Annotated[Path | None, define_option("Output", "Finish a search that was stopped.", "RUN")] = None,
    no_report: options.NoReportOption = False,
    execution: ExecutionConfig,
    as_json: options.JsonOption = False,
) -> None:
    fixed, recipe, model = recipe_options.parse_overrides(), recipe_options.recipe, recipe_options.model
    search_options = api.SearchOptions(minutes, trials, execution)
    if resume is not None and (fixed or {recipe, model, metric, seed, out} != {None}):
        raise ValueError("A resumed search keeps its hyperparameters and its directory, so omit those options.")
    with ExitStack() as locks:
        with connect_to_cluster(cluster) as client:
            if resume is None:
                data = load_training_data(data_options, recipe_options, seed or 0, execution)
                config = api.build_search_config(data, recipe, model, fixed, {}, metric, seed or 0)
                directory = RunDirectory.resolve_output(out, data.source)
                locks.enter_context(directory.lock())
                search = api.start_search(config, data, directory, overwrite, search_options)
            else:
                directory = locks.enter_context(api.lock_search(resume))
                data = data_options.load_dataset(defaults=api.read_search_state(directory.path).config.data_config)
                search = api.resume_search(directory, data, search_options)
            print_data_summary(data)
            resume_suffix = f", resumed after {len(search.trials):,} trials" if search.trials else ""
            print_message(f"Search:   {directory.root}{resume_suffix}")
            try:
                search.run_trials(client, partial(_print_trial, search, len(search.trials)))
                print_message(f"Best:     trial {search.best_trial.number}")
                search.train_best_trial([create_progress_callback()])
            except (KeyboardInterrupt, ConnectionError) as error:
                raise _build_resume_error(search, error, {"cluster": cluster, **vars(execution)}) from None
        _report_search(search, not no_report, as_json)


def _report_search(search: Search, report: bool, as_json: bool) -> None:
    from glassnet.tuning.report import write_search_report  # deferred, since it loads the charts and templates

    result, run_summary = train_and_summarize(search.run, report=report)
    report_path = write_search_report(search)
    result |= {
        "search_seconds": search.elapsed_seconds,
        "page": str(report_path),
        "metric": search.state.config.metric,
        "best_trial": search.best_trial.number,
        "trials": [_serialize_trial(search, trial) for trial in search.trials],
    }
    lines = [
        f"Searched for {search.elapsed_seconds:.0f} s. Of the trials, {formatting.format_outcome_counts(search)}.",
        run_summary,
        f"Trials:     {report_path}",
        f"Command:    {search.command}",
    ]
    print_result(result, "\n".join(lines), as_json)


def _print_trial(search: Search, resumed_count: int, trial: Trial) -> None:
    """Prints the trial's row, after the header if it is the first since the `resumed_count` stored ones."""
    cells = formatting.format_scores(search, trial) | formatting.format_hyperparameters(search, trial)
    if len(search.trials) == resumed_count + 1:
        print_message(f"Trials:   {formatting.describe_method(search)}")
        print_message(_format_row("trial", {name: _SHORT_HEADINGS.get(name, name) for name in cells}, ""))
    status = "" if trial.outcome == "finished" else formatting.OUTCOME_LABELS[trial.outcome]
    is_best = search.state.ranking[:1] == [trial]
    print_message(_format_row(str(trial.number), cells, "best so far" if is_best else status))


def _format_row(trial_number: str, cells: dict[str, str], status: str) -> str:
    columns = (f"{cell:{_COLUMN_WIDTHS.get(name, 8)}}" for name, cell in cells.items())
    return " ".join([f"{trial_number:>5} ", *columns, status]).rstrip()


def _build_resume_error(search: Search, error: BaseException, overrides: dict[str, Any]) -> CommandError:
    arguments = ["glassnet", "tune", "--resume", str(search.directory.root)]
    for name, value in overrides.items():
        if value is not None:
            arguments += [f"--{name}", str(value)]
    advice, result = f"Every completed trial is saved. To resume: {shlex.join(arguments)}", {"run": str(search.path)}
    if isinstance(error, KeyboardInterrupt):
        return CommandError(f"Interrupted. {advice}", INTERRUPTED_EXIT_CODE, result)
    return CommandError(f"{error}\n{advice}", result=result)


def _serialize_trial(search: Search, trial: Trial) -> dict[str, Any]:
    return {
        "number": trial.number,
        "outcome": trial.outcome,
        **{f"val_{name}": value for name, value in trial.scores.items()},
        "settings": formatting.get_hyperparameters(search, trial),
        "seconds": trial.seconds,
    }
