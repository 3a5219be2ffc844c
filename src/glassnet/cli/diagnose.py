"""`glassnet diagnose`."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli.options import JsonOption, OutOption, OverwriteOption, RunArgument, define_option
from glassnet.cli.output import print_message, print_result, show_read_progress
from glassnet.cli.training_display import format_diagnosis
from glassnet.runs import SavedRun, open_run
from glassnet.training import Callback
from glassnet.training.progress_bar import create_progress_callback
from glassnet.utils.text import format_count

if TYPE_CHECKING:  # imported on use, so that other commands start faster
    from glassnet.diagnosis import Fix
    from glassnet.tuning.repair import RepairAttempt, RepairResult


def diagnose_run(
    *,
    directory: RunArgument,
    fix: Annotated[
        bool, define_option("Repair", "Apply the fixes, retrain into a new run, and compare.", "", "--fix")
    ] = False,
    tries: Annotated[int, define_option("Repair", "The maximum number of attempts. 8 by default.", "N", min=1)] = 8,
    out: OutOption = None,
    overwrite: OverwriteOption = False,
    no_report: Annotated[bool, define_option("Output", "Write no report for the new run.", "", "--no-report")] = False,
    execution: ExecutionConfig,
    as_json: JsonOption = False,
) -> None:
    from glassnet.diagnosis import diagnose
    from glassnet.tuning.repair import iterate_fixes, repair

    if out is not None and not fix:
        raise ValueError("--out names the directory for a repaired run. Add --fix.")
    run = open_run(directory, **vars(execution))
    findings = diagnose(run, experiments=not fix)  # --fix trains each fix in full
    result: dict[str, Any] = {"run": str(run.path), "healthy": findings.is_healthy}
    result["findings"] = [finding.to_dict() for finding in findings]
    if findings.caveat:
        result["caveat"] = findings.caveat
    text = str(findings)
    has_fixes = any(iterate_fixes(findings))
    if not (fix and has_fixes):
        if has_fixes:
            text += f"\nTo try this: glassnet diagnose {shlex.quote(str(run.path))} --fix"
        elif fix and findings:
            text += "\nNo hyperparameter can fix this, so nothing was retrained."
        print_result(result | ({"fixed": False, "attempts": []} if fix else {}), text, as_json)
        return

    print_message(text + "\n")
    with show_read_progress() as progress:
        run.load_data(progress)
    callbacks = partial(_start_attempt, run)
    repair_result = repair(run, out, tries=tries, overwrite=overwrite, callbacks=callbacks, **vars(execution))
    if repair_result.run and not no_report:
        from glassnet.report import write_report

        write_report(repair_result.run, repair_result.run.report_path)
        repair_result.run.discard_if_replaced(repair_result.run.report_path)
    print_result(result | _build_json_result(repair_result, run), _format_comparison(repair_result, run), as_json)


def _start_attempt(run: SavedRun, fixes: "Sequence[Fix]") -> list[Callback]:
    """Prints the attempt's changes, and returns its callbacks."""
    print_message(
        f"Trying {_format_fixes(fixes, run)}" if fixes else "Retraining with a validation split to compare on"
    )
    # A log does not need a line per epoch of every attempt.
    return [create_progress_callback()] if sys.stderr.isatty() else []


def _format_fixes(fixes: "Sequence[Fix]", run: SavedRun) -> str:
    from glassnet.diagnosis import Fix
    from glassnet.diagnosis.format_advice import format_fix

    hyperparameters = {name: value for fix in fixes for name, value in fix.hyperparameters.items()}
    return format_fix(Fix("", hyperparameters), "command", run.model.recording.setup)


def _build_json_result(repair_result: "RepairResult", run: SavedRun) -> dict[str, Any]:
    """After a successful repair, "run" is the new run, as it is after `train`."""
    assert repair_result.original
    attempts = [
        {
            "changes": _format_fixes(attempt.fixes, run),
            "score": attempt.score,
            "diverged": attempt.has_diverged,
            "helped": attempt.is_better_than(repair_result.original),
        }
        for attempt in repair_result.attempts
    ]
    result = {"fixed": bool(repair_result.run), "metric": f"val_{repair_result.metric}", "attempts": attempts}
    result |= {"original_run": str(run.path), "before": repair_result.original.score, "after": None}
    if repair_result.run and repair_result.best:
        result |= {"run": str(repair_result.run.path), "after": repair_result.best.score, **repair_result.run.results}
        result |= {"settings": asdict(repair_result.run.recipe), "command": repair_result.run.command}
        result["remaining_findings"] = [finding.to_dict() for finding in repair_result.best.findings]
    return result


def _format_comparison(repair_result: "RepairResult", run: SavedRun) -> str:
    original, best = repair_result.original, repair_result.best
    regression_title = {"r2": "R²", "d2": "D²"}.get(repair_result.metric)
    assert original

    def format_score(attempt: "RepairAttempt") -> str:
        if attempt.has_diverged:
            return "diverged"
        return f"{attempt.score:.4g}" if regression_title else f"{attempt.score:.2%}"

    rows = [("Original", format_score(original), "")]
    for attempt in repair_result.attempts:
        label = "best" if attempt is best else "helped" if attempt.is_better_than(original) else "did not help"
        rows.append((_format_fixes(attempt.fixes, run), format_score(attempt), label))
    width = max(len(row[0]) for row in rows)
    metric_name = regression_title or repair_result.metric.replace("_", " ")
    lines = [f"Validation {metric_name}, on {format_count(len(original.sample_scores), 'sample')}:"]
    lines += [f"  {changes:{width}}  {score:>9}  {label}".rstrip() for changes, score, label in rows]
    if best is None or repair_result.run is None:
        lines.append("Nothing helped: no fix improved the score significantly. No new run was saved.")
    else:
        lines += [
            f"Before:     {format_score(original)}",
            f"After:      {format_score(best)}",
            f"Saved:      {repair_result.run.path}",
            f"Command:    {repair_result.run.command}",
            format_diagnosis(best.findings),
        ]
    return "\n".join(lines)
