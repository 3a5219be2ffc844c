"""Renders a template and its charts as a self-contained HTML file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from glassnet.report.chart import Chart
from glassnet.report.theme import FONT, THEMES
from glassnet.utils.atomic_write import PathLike, write_bytes
from glassnet.utils.text import escape_surrogates, sanitize_text

_TEMPLATES = files(__package__) / "templates"


@dataclass(frozen=True)
class PageContent:
    """The variable part of a page. The live server sends the body on each update, and the document only once."""

    title: str
    template: str
    values: Mapping[str, Any]
    steps: list[int] = field(default_factory=list)
    """The training step at each position of the slider."""
    is_live: bool = False
    initial_index: int = 0
    """The position at which the slider opens."""
    package: str = "glassnet.report"
    """The package whose directory `templates` contains `template`, which may import this package's `macros.html`."""

    def render_body(self) -> Markup:
        specs = []

        def register_chart(chart: Chart) -> int:
            specs.append(chart.spec)
            return len(specs) - 1

        template = _get_environment(self.package).get_template(self.template)
        html = template.render(**self.values, title=self.title, steps=self.steps, register_chart=register_chart)
        state = {"charts": specs, "steps": self.steps, "live": self.is_live, "initialIndex": self.initial_index}
        state_script = Markup('<script type="application/json" id="state">{}</script>').format(_to_script_json(state))
        return Markup(sanitize_text(html, multiline=True)) + state_script

    def render_document(self) -> bytes:
        values = {"content": self, "js": _read_asset("page.js"), "vega": load_vega_script()}
        return escape_surrogates(render_themed_page(self.package, "page.html", **values)).encode()

    def write(self, path: PathLike) -> Path:
        return write_bytes(path, self.render_document())


def render_fragment(template: str, **values: Any) -> str:
    """Renders a template that has no charts."""
    return sanitize_text(_get_environment(__package__).get_template(template).render(**values), multiline=True)


def render_themed_page(package: str, template: str, **values: Any) -> str:
    """Renders a document that includes `theme.html`, which has the shared styles and the charts' themes."""
    configs = _to_script_json({name: theme.to_vega_config() for name, theme in THEMES.items()})
    page = _get_environment(package).get_template(template)
    return page.render(themes=THEMES, font=Markup(FONT), configs=configs, css=_read_asset("page.css"), **values)


def _read_asset(name: str) -> Markup:
    return Markup((_TEMPLATES / name).read_text("utf-8"))


def _to_script_json(value: object) -> Markup:
    return jinja2.utils.htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)


@cache
def _get_environment(package: str) -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __package__)])
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


@cache
def load_vega_script() -> Markup:
    """Returns Vega with its license notices. Bundling takes over a second, so the package build does it."""
    notices = (_TEMPLATES / "THIRD_PARTY_NOTICES.txt").read_text("utf-8")
    if (bundle_path := _TEMPLATES / "vega.js").is_file():
        bundle = bundle_path.read_text("utf-8")
    else:
        import vl_convert

        bundle = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    return Markup(f"/*!\n{notices}*/\n{bundle}")
