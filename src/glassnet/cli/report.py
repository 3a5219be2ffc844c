"""`glassnet report`."""

from pathlib import Path
from typing import Annotated

from glassnet.cli.options import JsonOption
from glassnet.cli.output import print_message, print_result
from glassnet.cli.parameters import Argument, Option
from glassnet.runs import open_run
from glassnet.utils.atomic_write import check_replaceable


def report_runs(
    directories: Annotated[list[Path], Argument(metavar="RUN...", help="One run, or several to compare.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="By default report.html in the run, or comparison.html here.")
    ] = None,
    open_browser: Annotated[bool, Option("--open", help="Open the page in a browser.")] = False,
    as_json: JsonOption = False,
) -> None:
    import webbrowser

    from glassnet.report import write_report
    from glassnet.report.source import ReportSource

    runs = [open_run(directory) for directory in directories]
    out = out or (Path("comparison.html") if len(runs) > 1 else runs[0].report_path)
    check_replaceable(out, ".html")
    if len(runs) > 1:
        path = write_report(runs, out)
    else:
        source = ReportSource(runs[0])
        path = write_report(source, out)
        runs[0].discard_if_replaced(out)
        if source.data is None:
            print_message(f"Note: {source.missing_data_reason} The report omits the charts that need data.")
    if open_browser:
        webbrowser.open(path.resolve().as_uri())
    print_result({"report": str(path), "runs": [str(run.path) for run in runs]}, f"Wrote {path}", as_json)
