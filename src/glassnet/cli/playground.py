"""`glassnet playground`."""

from typing import Annotated

from glassnet.cli.options import JsonOption
from glassnet.cli.output import print_message, print_result
from glassnet.cli.parameters import Argument, Option

_SOURCE_HELP = "A table, a directory of images per class, or a built-in dataset. By default spiral."


def open_playground(
    source: Annotated[str, Argument(metavar="DATA", help=_SOURCE_HELP)] = "spiral",
    port: Annotated[int, Option(metavar="N", help="The port on 127.0.0.1. By default any free one.")] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the URL.")] = False,
    as_json: JsonOption = False,
) -> None:
    from glassnet.playground.app import serve_playground

    with serve_playground(source, port) as (server, _):
        print_result({"url": server.url}, f"The playground is at {server.url}", as_json)
        print_message("Press Ctrl-C to stop it.")
        if not no_browser:
            server.open_browser()
        server.wait_until_interrupted()
