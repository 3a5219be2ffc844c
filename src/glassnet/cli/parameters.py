"""Declares a command's options and arguments in annotations, as in `seed: Annotated[int, Option(help=...)] = 0`."""

import inspect
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import click

DEFAULT_SECTION = "Options"


class Argument:
    def __init__(self, *, metavar: str, help: str) -> None:
        self.metavar, self.help = metavar, help


class Option:
    """Without `flags`, the flag is derived from the parameter's name. `section` is a heading of `--help`."""

    def __init__(
        self, *flags: str, help: str, metavar: str | None = None, min: int | None = None, section: str = DEFAULT_SECTION
    ) -> None:
        self.flags, self.help, self.metavar, self.min, self.section = flags, help, metavar, min, section


def create_click_parameter(parameter: inspect.Parameter) -> click.Parameter:
    """The parameter's type is `T`, `list[T]` or either `| None`, where `T` is a scalar, a `Path` or a `Literal`."""
    value_type, declaration = get_args(parameter.annotation)
    if NoneType in get_args(value_type):
        value_type = get_args(value_type)[0]
    if is_list := get_origin(value_type) is list:
        (value_type,) = get_args(value_type)
    is_required = parameter.default is parameter.empty
    settings: dict[str, Any] = {"type": _select_click_type(value_type, getattr(declaration, "min", None))}
    settings |= {} if is_required or is_list else {"default": parameter.default}
    if is_list:
        settings["callback"] = lambda _context, _parameter, values: list(values) or None
    if isinstance(declaration, Argument):
        metavar = declaration.metavar if is_required else f"[{declaration.metavar}]"
        value_count = -1 if is_list else 1
        return click.Argument([parameter.name], required=is_required, metavar=metavar, nargs=value_count, **settings)
    return click.Option(
        [*(declaration.flags or ["--" + parameter.name.replace("_", "-")]), parameter.name],
        is_flag=value_type is bool or None,
        multiple=is_list,
        metavar=declaration.metavar,
        help=declaration.help,
        show_default=declaration.section == DEFAULT_SECTION,
        **settings,
    )


def _select_click_type(value_type: Any, min_value: int | None) -> Any:
    if get_origin(value_type) is Literal:
        return click.Choice(get_args(value_type))
    if value_type is Path:
        return click.Path(readable=False, path_type=Path)
    return value_type if min_value is None else click.IntRange(min_value)
