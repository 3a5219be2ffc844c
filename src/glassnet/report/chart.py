"""A chart is a Vega or Vega-Lite specification. The page, a notebook and a saved image all render the same one."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from PIL import Image

from glassnet.report.theme import ThemeName, get_theme
from glassnet.report.vega import SCHEMA, Spec, format_label
from glassnet.utils.atomic_write import PathLike, write_bytes
from glassnet.utils.memory_limits import require_address_space
from glassnet.utils.validation import lookup_by_name, validate_int

_RENDERER_ADDRESS_SPACE = 65 * 2**30  # V8 reserves 64 GiB to align its heap


@dataclass(frozen=True)
class Chart:
    """Displays in a notebook. Use `dataclasses.replace(chart, title=...)` to change its title or width."""

    title: str
    spec: Spec = field(repr=False)
    caption: str = field(default="", repr=False)
    width: int = 560
    """In CSS pixels. The page ignores this, and fits the chart to its container."""

    def save(self, path: PathLike, *, theme: ThemeName = "light", scale: float = 2) -> Path:
        """Writes a .png, .svg or .pdf file. A PNG has `scale` pixels per CSS pixel."""
        import vl_convert

        encoders = {
            ".png": lambda: self.to_png(theme, scale),
            ".svg": lambda: self.to_svg(theme).encode(),
            ".pdf": lambda: vl_convert.svg_to_pdf(self.to_svg(theme)),
        }
        return write_bytes(path, lookup_by_name("image format", Path(path).suffix.lower(), encoders)())

    def build_standalone_spec(self, theme: ThemeName = "light") -> Spec:
        """Returns `spec` with the title, the width and the theme, which the page supplies itself."""
        spec = {"padding": 16, **self.spec, "width": self.width, "config": get_theme(theme).to_vega_config()}
        if self.title:
            spec["title"] = {"text": format_label(self.title), "frame": "bounds"}
        return spec

    def to_svg(self, theme: ThemeName = "light") -> str:
        import vl_convert

        _check_renderer_address_space()
        render = vl_convert.vega_to_svg if self.spec["$schema"] == SCHEMA else vl_convert.vegalite_to_svg
        return render(self.build_standalone_spec(theme))

    def to_png(self, theme: ThemeName = "light", scale: float = 2) -> bytes:
        import vl_convert

        return vl_convert.svg_to_png(self.to_svg(theme), scale)

    def _repr_svg_(self) -> str:
        return self.to_svg()


@dataclass(frozen=True)
class Sheet:
    """A grid of charts in one image, in row-major order. The keys of a dict become their titles."""

    charts: Sequence[Chart] | Mapping[str, Chart]
    columns: int = 1

    def save(self, path: PathLike, *, theme: ThemeName = "light", scale: float = 2) -> Path:
        """Writes a .png file."""
        encode = lookup_by_name("format for a sheet", Path(path).suffix.lower(), {".png": self.to_png})
        return write_bytes(path, encode(theme, scale))

    def to_png(self, theme: ThemeName = "light", scale: float = 2) -> bytes:
        buffer = io.BytesIO()
        self.to_image(theme, scale).save(buffer, "png", optimize=True)
        return buffer.getvalue()

    def to_image(self, theme: ThemeName = "light", scale: float = 2) -> Image.Image:
        column_count = validate_int("columns", self.columns)
        charts = self.charts
        charts = [replace(charts[title], title=title) for title in charts] if isinstance(charts, Mapping) else charts
        if not charts:
            raise ValueError("charts must contain at least one chart.")
        images = []
        for index, chart in enumerate(charts):
            width = max(neighbor.width for neighbor in charts[index % column_count :: column_count])
            images.append(Image.open(io.BytesIO(replace(chart, width=width).to_png(theme, scale))))
        return arrange_images(images, column_count, get_theme(theme).panel).convert("RGB")

    def _repr_png_(self) -> bytes:
        return self.to_png(scale=1)


def arrange_images(images: Sequence[Image.Image], column_count: int, background: str) -> Image.Image:
    """An RGBA grid in row-major order."""
    rows = [images[start : start + column_count] for start in range(0, len(images), column_count)]
    widths = [max(image.width for image in images[column::column_count]) for column in range(len(rows[0]))]
    heights = [max(image.height for image in row) for row in rows]
    grid = Image.new("RGBA", (sum(widths), sum(heights)), background)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        grid.paste(image, (sum(widths[:column]), sum(heights[:row])))
    return grid


@cache
def _check_renderer_address_space() -> None:
    """The renderer's JavaScript engine aborts the process if its reservation fails. It reserves only once."""
    require_address_space(
        _RENDERER_ADDRESS_SPACE,
        "Rendering a chart as an image",
        "It uses little of that as memory. Raise the limit with `ulimit -v unlimited`, or play report.html instead.",
    )


def describe_subsample(sample_count: int, total_count: int) -> str:
    return f"{sample_count:,} of {total_count:,} rows." if sample_count < total_count else f"{total_count:,} rows."
