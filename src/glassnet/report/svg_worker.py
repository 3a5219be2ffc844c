"""A script that renders rows of Vega-Lite charts as SVG. Each line of its input and output is one JSON value.

It imports nothing of glassnet, so that it starts quickly.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import vl_convert

_SVG_NAMESPACE = "http://www.w3.org/2000/svg"


def render_row(specs: Sequence[dict[str, Any]]) -> str:
    """Returns one SVG document with the charts side by side."""
    row, width, height = ElementTree.Element(f"{{{_SVG_NAMESPACE}}}svg"), 0.0, 0.0
    background = ElementTree.SubElement(row, f"{{{_SVG_NAMESPACE}}}rect", width="100%", height="100%")
    for spec in specs:
        chart = ElementTree.fromstring(vl_convert.vegalite_to_svg(spec))
        # Invisible markers exist only for tooltips, and would be most of the document.
        for parent in chart.findall(".//*[@opacity='0']/.."):
            parent[:] = [child for child in parent if child.get("opacity") != "0"]
        ElementTree.SubElement(row, f"{{{_SVG_NAMESPACE}}}g", transform=f"translate({width:g})").extend(chart)
        background.set("fill", spec["config"]["background"])
        width, height = width + float(chart.attrib["width"]), max(height, float(chart.attrib["height"]))
    row.attrib.update(width=f"{width:g}", height=f"{height:g}", viewBox=f"0 0 {width:g} {height:g}")
    ElementTree.register_namespace("", _SVG_NAMESPACE)
    return ElementTree.tostring(row, encoding="unicode")


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(render_row(json.loads(line))), flush=True)
