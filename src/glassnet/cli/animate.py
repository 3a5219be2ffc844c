"""`glassnet animate`."""

from pathlib import Path
from typing import Annotated, Literal

from glassnet.cli.options import JsonOption
from glassnet.cli.output import print_result, show_read_progress
from glassnet.cli.parameters import Argument, Option
from glassnet.runs import open_run
from glassnet.runs.files import ANIMATION
from glassnet.utils.atomic_write import check_replaceable


def animate_runs(
    directories: Annotated[list[Path], Argument(metavar="RUN...", help="One run, or several to show together.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="An .mp4 or a .gif. By default animation.gif in the first run.")
    ] = None,
    view: Annotated[Literal["layers", "operations"], Option(help="What each node represents.")] = "layers",
    theme: Annotated[Literal["dark", "light"], Option(help="The color theme.")] = "dark",
    seconds: Annotated[float, Option(help="The duration of training in the animation.")] = 6.0,
    scale: Annotated[float, Option(help="The size: at 1, up to 1,122 pixels wide.")] = 1.5,
    as_json: JsonOption = False,
) -> None:
    from glassnet.report import animate

    runs = [open_run(directory) for directory in directories]
    out = out or runs[0].path / ANIMATION
    check_replaceable(out, out.suffix.lower())
    source = runs if len(runs) > 1 else runs[0]
    with show_read_progress() as progress:
        path = animate(source, out, view=view, theme=theme, seconds=seconds, scale=scale, progress=progress)
    runs[0].discard_if_replaced(out)
    print_result({"animation": str(path), "runs": [str(run.path) for run in runs]}, f"Wrote {path}", as_json)
