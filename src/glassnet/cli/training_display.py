"""The terminal output of training: the summary of the data, the progress, and the summary of the results."""

from __future__ import annotations

import shlex
from collections.abc import Sized
from contextlib import ExitStack
from dataclasses import asdict
from itertools import groupby
from typing import Any

from glassnet.cli.command import INTERRUPTED_EXIT_CODE, CommandError
from glassnet.cli.output import print_message
from glassnet.cli.score_display import describe_decision_rule, format_fold, format_run_scores
from glassnet.data import Dataset
from glassnet.data.folds import describe_folds
from glassnet.model.summary import count_trainable_weights
from glassnet.networks import Recipe
from glassnet.networks.fine_tuning import build_fine_tuning_recipe
from glassnet.runs import SavedRun
from glassnet.runs.manifest import BaselineMode
from glassnet.training import Callback, DivergenceError
from glassnet.training.fine_tuning_outcome import OUTCOME_KEY, describe_fine_tuning
from glassnet.training.progress_bar import create_progress_callback
from glassnet.utils.json_schema import to_json
from glassnet.utils.text import format_count, format_list

_MAX_LISTED_COLUMNS = 60  # in a wider table, adjacent columns with the same encoding share a line
_CHANNEL_DESCRIPTIONS = {1: "grayscale", 3: "color"}


def print_data_summary(data: Dataset) -> None:
    """Prints the size of each split, the target, each column's type and encoding, and the reader's notices."""
    if data.is_images:
        height, width, channel_count = data.preprocessing.shape
        channels = _CHANNEL_DESCRIPTIONS.get(channel_count, f"{channel_count} channels")
        samples = f"images of {width}x{height} in {channels}"
    else:
        samples = f"rows of {format_count(data.preprocessing.shape[0], 'feature')}"
    splits = {"validate": data.validation, "test": data.test}
    split_sizes = "".join(f", {len(split):,} to {verb}" for verb, split in splits.items() if split)
    print_message(f"Data:     {len(data.train):,} {samples} to train{split_sizes}")
    print_message(f"Split:    {data.origin.describe_split()}")
    task = f"{len(data.classes):,} classes: {format_list(data.class_names, 10)}" if data.classes else "regression"
    if len(data.classes) > 2 and data.origin.task is None and not (data.is_images or isinstance(data.classes[0], str)):
        task += " (if these are quantities, give --task regression)"
    print_message(f"Target:   {data.preprocessing.target.name}, {task}")

    columns = data.preprocessing.columns
    rows: list[tuple[str, str, str]] = []
    for (kind, encoding), group in groupby(columns, lambda column: (column.kind, column.description)):
        names = [column.name if len(column.name) <= 40 else f"{column.name[:37]}..." for column in group]
        if len(columns) > _MAX_LISTED_COLUMNS and len(names) > 2:
            names = [f"{names[0]} to {names[-1]} ({len(names):,})"]
        rows += [(name, kind, encoding) for name in names]
    name_width, kind_width = (max((len(row[index]) for row in rows), default=0) for index in (0, 1))
    for index, (name, kind, encoding) in enumerate(rows):
        print_message(f"{'' if index else 'Columns:':10}{name:{name_width}}  {kind:{kind_width}}  {encoding}")
    for notice in data.notices:
        print_message(f"Note:     {notice}")


def train_and_summarize(
    run: SavedRun,
    *,
    report: bool = True,
    watch: bool = False,
    baselines: BaselineMode = "auto",
    cluster: str | None = None,
) -> tuple[dict[str, Any], str]:
    """Trains `run` if it is unfinished. Returns the result for `--json`, and the summary as text."""
    result: dict[str, Any] = {"run": str(run.path)}
    with ExitStack() as stack:
        try:
            if run.status != "finished":
                run.prepare_model()
                _print_run_setup(run)
                callbacks = [create_progress_callback(), *([_start_live_report(run, stack)] if watch else [])]
                run.train(
                    callbacks,
                    baselines=baselines,
                    cluster=cluster,
                    on_fold=lambda fold: print_message(format_fold(fold)),
                )
            run.directory.commit()  # a replacement may have been stopped between its last step and its commit
            result["run"] = str(run.path)
            report_lines = _diagnose_and_write_report(run, result) if report else []
        except DivergenceError as error:
            if report:
                print_message("\n".join(_diagnose_and_write_report(run, result)))
            command = shlex.join(["glassnet", "diagnose", str(run.path), "--fix"])
            advice = f"{_describe_previous_run(run)}To repair the run: {command}"
            raise CommandError(f"{error.event} {advice}", result=result) from None
        except KeyboardInterrupt:
            checkpoint = f"The model of step {run.model.step:,} is saved. " if run.model_path.exists() else ""
            command = shlex.join(["glassnet", "train", "--resume", str(run.directory.root)])
            advice = f"{_describe_previous_run(run)}To resume: {command}"
            raise CommandError(f"Interrupted. {checkpoint}{advice}", INTERRUPTED_EXIT_CODE, result) from None

        data = run.data
        result |= {**run.results, "seed": run.seed, "data": data.source, "settings": asdict(run.recipe)}
        result |= {"command": run.command, "notices": list(data.notices)}
        result |= {"split": asdict(data.split), "split_reason": data.origin.split_reason}
        result |= {"intervals": run.scores.intervals, "baselines": list(map(asdict, run.baselines))}
        if run.cross_validation:
            result["folds"] = to_json(run.cross_validation.folds)
        if outcome := run.history.settings.get(OUTCOME_KEY):
            result["fine_tuning"] = outcome
        result |= describe_decision_rule(run.model)
        result["columns"] = [
            {"name": column.name, "kind": column.kind, "decision": column.description}
            for column in data.preprocessing.columns
        ]
        return result, "\n".join([*_format_results(run), *report_lines])


def format_training_setup(recipe: Recipe) -> str:
    """Returns text such as "adam at 0.003, batches of 100, 5,000 steps"."""
    schedule = "" if recipe.schedule == "constant" else f" ({recipe.schedule})"
    length = format_count(recipe.epochs or 0, "epoch") if recipe.steps is None else format_count(recipe.steps, "step")
    return f"{recipe.optimizer} at {recipe.peak_learning_rate:g}{schedule}, batches of {recipe.batch_size:,}, {length}"


def format_diagnosis(findings: Sized) -> str:
    return f"Diagnosis:\n{findings}" if findings else f"Diagnosis:  {findings}"


def _describe_previous_run(run: SavedRun) -> str:
    return f"The earlier run in {run.directory.root} is unchanged. " if run.directory.is_staged else ""


def _start_live_report(run: SavedRun, stack: ExitStack) -> Callback:
    from glassnet.report import Watch

    server = stack.enter_context(Watch(run))
    print_message(f"Watch:    {server.url}")
    return server


def _diagnose_and_write_report(run: SavedRun, result: dict[str, Any]) -> list[str]:
    """Adds the report's path and the findings to `result`, and returns them as lines of text."""
    from glassnet.diagnosis import diagnose
    from glassnet.report import write_report

    findings = diagnose(run)
    write_report(run, run.report_path)
    result |= {"report": str(run.report_path), "findings": [finding.to_dict() for finding in findings]}
    return [f"Report:     {run.report_path}", format_diagnosis(findings)]


def _print_run_setup(run: SavedRun) -> None:
    recipe, step = run.recipe, run.model.step
    setup = format_training_setup(recipe)
    if recipe.early_stopping and recipe.validation_split:
        setup += " at most"
    if recipe.members and recipe.validation_split and not run.data.validation:
        if run.data.train.times is None:
            setup += "; each member is validated on rows that it holds out"
        else:
            setup += "; one member is validated on the latest rows"
    elif recipe.validation_split and not run.data.validation:
        setup += f", {recipe.validation_split:.0%} of the training set held out to validate"
        setup += " in each fold" if run.cross_validation else ""
    backbone = f" on the features of {recipe.backbone}" if recipe.backbone else ""
    name = f"{recipe.name} of {format_count(recipe.members, 'member')}" if recipe.members else recipe.name
    print_message(f"Network:  {name}, {count_trainable_weights(run.model.network):,} weights{backbone}")
    print_message(f"Training: {setup}")
    if recipe.fine_tune:
        print_message(f"Then:     fine-tuning, {format_training_setup(build_fine_tuning_recipe(recipe, run.data))}")
    if run.cross_validation:
        print_message(f"Folds:    {describe_folds(run.cross_validation.fold_count, run.data_config)}")
    print_message(f"Run:      {run.directory.root}" + (f", resumed at step {step:,}" if step else ""))


def _format_results(run: SavedRun) -> list[str]:
    history, step_count = run.history, run.model.step
    lines = [f"Trained for {format_count(step_count, 'step')} in {history.seconds:.2f} s."]
    if history.best_step not in (None, step_count):
        reason = (
            "after which the ensemble overfits" if run.recipe.early_stopping else "which had the lowest validation loss"
        )
        lines.append(f"Restored the weights of step {history.best_step:,}, {reason}.")
    if outcome := history.settings.get(OUTCOME_KEY):
        lines.append(describe_fine_tuning(outcome))
    return [*lines, *format_run_scores(run), f"Saved:      {run.path}"]
