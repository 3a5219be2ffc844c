"""The graph as a Vega chart. Its signal `snapshot` is the index of the snapshot that it shows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

from glassnet.diagnosis import Finding
from glassnet.recording import Snapshot
from glassnet.report import color_scale, vega
from glassnet.report.chart import Chart
from glassnet.report.color_scale import ExponentRange, build_exponent_expression
from glassnet.report.graph_view.layered_graph import LayeredGraph
from glassnet.report.graph_view.layout import LayoutBuilder
from glassnet.report.graph_view.nodes import Box, build_layer_boxes, build_operation_boxes
from glassnet.report.source import ReportSource, load_source
from glassnet.report.summary import format_metric
from glassnet.report.vega import Spec, format_label
from glassnet.utils.validation import lookup_by_name

GraphView = Literal["layers", "operations"]

_DEFAULT_WIDTH = 1090
PAGE_WIDTHS = (_DEFAULT_WIDTH, 860, 640, None)
_MIN_HEADER_WIDTH = 620  # in a narrower chart, the legend goes under the title
_MAX_BOXES_WITH_SMOOTH_HALO = 80
_BOX_BUILDERS = {"layers": build_layer_boxes, "operations": build_operation_boxes}
_HEADER_METRICS = {
    "val_accuracy": "validation accuracy",
    "val_d2": "validation D²",
    "val_r2": "validation R²",
    "test_accuracy": "test accuracy",
    "test_r2": "test R²",
}
_CAPTIONS = {
    "layers": "A box's color and number are the gradient's norm for its weights, or for its output if it has none. "
    "It starts as 1 at the loss, and flows back along the edges. A hollow box is not trained.",
    "operations": "Each node's color and number are the gradient's norm for it. A hollow one is not trained.",
}


def graph(
    model: Any,
    view: GraphView = "layers",
    *,
    step: int | None = None,
    title: str = "",
    scale: ExponentRange | None = None,
    findings: Iterable[Finding] = (),
    width: int | Sequence[int | None] | None = _DEFAULT_WIDTH,
) -> Chart:
    """The network from input to loss, with each node colored by its gradient norm.

    step: selects the nearest snapshot; by default that of the weights that the model holds.
    scale: the base-10 exponents at the ends of the color scale; by default (-6, 0), or higher for large gradients.
    findings: from `gn.diagnose`. Each finding's number is shown on its layers.
    width: in CSS pixels; a wider network wraps into rows. `None` is a vertical layout. Of a list, the first that fits.
    """
    source = load_source(model)
    boxes = lookup_by_name("view", view, _BOX_BUILDERS)(source.timeline)
    layouts = build_layouts(boxes, width if isinstance(width, Sequence) else [width])
    return build_graph_chart(source, boxes, layouts, findings, view, step, title, scale)


def build_layouts(boxes: Sequence[Box], max_widths: Sequence[int | None]) -> list[Spec]:
    """The distinct layouts for `max_widths`. They stay valid as the network trains."""
    layered_graph, layouts = LayeredGraph(boxes), []
    for max_width in max_widths:
        if (layout := vars(LayoutBuilder(layered_graph, max_width).build())) not in layouts:
            layouts.append(layout)
    return layouts


def build_graph_chart(
    source: ReportSource,
    boxes: Sequence[Box],
    layouts: list[Spec],
    findings: Iterable[Finding],
    view: GraphView = "layers",
    step: int | None = None,
    title: str = "",
    scale: ExponentRange | None = None,
) -> Chart:
    timeline = source.timeline
    badges = _format_badges(boxes, list(findings))
    records = [box.to_record() | {"index": index, "badge": badges.get(index, "")} for index, box in enumerate(boxes)]
    headers = [_format_header(snapshot, source) for snapshot in timeline.snapshots]
    headers = headers or [("Not recorded", "Train it to see its gradients")]
    if timeline.member_count:
        headers = [(heading, f"{subtitle}  ·  × {timeline.member_count} members") for heading, subtitle in headers]
    if title:
        headers = [(format_label(title), "  ·  ".join(header)) for header in headers]
    scale = scale or color_scale.compute_exponent_range([timeline])
    scale_spec = color_scale.build_scale(scale)
    scheme = scale_spec.pop("scheme")
    spec = {
        "$schema": vega.SCHEMA,
        "signals": [
            *vega.build_parameters(snapshot=timeline.find_snapshot_index(step), headers=headers, layouts=layouts),
            *_build_layout_signals(len(layouts)),
        ],
        "data": _build_datasets(records),
        "scales": [{"name": "color", **scale_spec, "range": {"scheme": scheme["name"], "extent": scheme["extent"]}}],
        "legends": [_build_legend(scale)] if timeline.snapshots else [],
        "marks": [*_build_header_marks(), _build_graph_mark(scale, len(boxes))],
    }
    caption = _CAPTIONS[view]
    if any(layer.kind in ("featurescale", "gain") for layer in timeline.layers):  # "gain" in files of release 0.1.0
        caption += " The layer called gain learns a factor for each column of the table."
    if timeline.member_count:
        caption += f" This is an ensemble that averages {timeline.member_count} members"
        caption += ", of which one is drawn. " if view == "layers" else ". "
        caption += "The statistics on this page cover them all."
    return Chart("", spec, caption, max(layouts[0]["width"], _MIN_HEADER_WIDTH + (120 if title else 0)))


def build_mime_bundle(model: Any) -> dict[str, Any]:
    """The MIME bundle of a `Model`, which includes its graph once it has weights."""
    bundle = {"text/plain": repr(model)}
    with suppress(ValueError, MemoryError):  # it has no weights yet, or the renderer cannot start
        _ = model.network
        bundle["image/svg+xml"] = graph(model, width=900).to_svg()
    return bundle


def _format_header(snapshot: Snapshot, source: ReportSource) -> tuple[str, str]:
    """Returns the title, with the epoch and step, and the subtitle, with the loss and a score."""
    title = f"Epoch {round(snapshot.epoch, 2 if snapshot.epoch < 10 else 1):,g}  ·  step {snapshot.step:,}"
    if math.isnan(snapshot.epoch):
        title = f"Step {snapshot.step:,}"
    if snapshot.step == source.restored_step:
        title += "  ·  kept"
    subtitle = f"loss {format_metric('loss', snapshot.loss)}"
    if name := next((name for name in _HEADER_METRICS if name in snapshot.metrics), None):
        subtitle += f"  ·  {_HEADER_METRICS[name]} {format_metric(name, snapshot.metrics[name])}"
        evaluated_step = max((evaluation.step for evaluation in source.history.evaluations), default=snapshot.step)
        subtitle += f" at step {evaluated_step:,}" if evaluated_step < snapshot.step else ""
    return title, f"{subtitle}  ·  diverged" if snapshot.diverged else subtitle


def _format_badges(boxes: Sequence[Box], findings: Sequence[Finding]) -> dict[int, str]:
    """The numbers of each layer's findings, by the index of the layer's last box."""
    last_box_indices = {box.layer: index for index, box in enumerate(boxes)}
    return {
        index: " ".join(str(number) for number, finding in enumerate(findings, 1) if layer in finding.layers)
        for layer, index in last_box_indices.items()
    }


def _build_layout_signals(layout_count: int) -> list[Spec]:
    """`layout` is the first of `layouts` that fits the width, or else the last."""
    conditions = "".join(f"layouts[{index}].width <= width ? layouts[{index}] : " for index in range(layout_count - 1))
    return vega.build_signals(
        layout=f"{conditions}layouts[{layout_count - 1}]",
        narrow=f"width < {_MIN_HEADER_WIDTH}",
        top="narrow ? 104 : 54",
        height="top + layout.height + 8",
    )


def _build_datasets(records: list[Spec]) -> list[Spec]:
    def build_color(norm: str, untrained_color: str) -> str:
        scaled_color = f"scale('color', {build_exponent_expression(norm)})"
        return f"{norm} === null ? {untrained_color} : isFinite({norm}) ? {scaled_color} : theme.highlight"

    formulas = vega.build_formulas(
        x="layout.centers[datum.index][0]",
        y="layout.centers[datum.index][1]",
        norm="toNumber(datum.norms[snapshot])",
        edgeNorm="toNumber((datum.edgeNorms || datum.norms)[snapshot])",
        # An untrained box is hollow, not gray: with red-green color blindness, the middle of the scale looks gray.
        fill=build_color("datum.norm", "theme.panel"),
        edgeColor=build_color("datum.edgeNorm", "theme.muted"),
        textColor="luminance(datum.fill) > 0.2 ? '#111118' : '#ffffff'",
        label=color_scale.build_label_expression("datum.norm"),
        hasError="indexof(datum.annotations[snapshot] || '', '!') == 0",
        annotation="replace(datum.annotations[snapshot] || '', '!', '')",
    )
    filters = {"annotations": "datum.annotation", "badges": "datum.badge", "errors": "datum.hasError"}
    subsets = [
        {"name": name, "source": "boxes", "transform": [{"type": "filter", "expr": predicate}]}
        for name, predicate in filters.items()
    ]
    return [{"name": "boxes", "values": records, "transform": formulas}, *subsets]


def _build_header_marks() -> list[Spec]:
    limit = "narrow ? width : width - 240"
    return [
        vega.build_mark("rect", width="max(width, layout.width)", height="height", fill="theme.panel"),
        vega.build_mark("text", y=16, text="headers[snapshot][0]", fontSize=17, fontWeight=600, limit=limit),
        vega.build_mark("text", y=37, text="headers[snapshot][1]", fontSize=13, fill="theme.muted", limit=limit),
    ]


def _build_legend(scale: ExponentRange) -> Spec:
    position = {"legendX": {"signal": "narrow ? 0 : width - 224"}, "legendY": {"signal": "narrow ? 54 : 2"}}
    labels = {"update": {"text": {"signal": color_scale.TICK_LABEL_EXPRESSION}, "fill": {"signal": "theme.muted"}}}
    legend = {"fill": "color", "orient": "none", **position, **color_scale.build_legend(scale)}
    return legend | {"encode": {"labels": labels}}


def _build_graph_mark(scale: ExponentRange, box_count: int) -> Spec:
    def build_rectangle(dataset: str, padding: float, **style: object) -> Spec:
        size = {"width": f"datum.w + {2 * padding}", "height": f"datum.h + {2 * padding}", "cornerRadius": 9 + padding}
        return vega.build_mark("rect", dataset, xc="datum.x", yc="datum.y", **size, **style)

    def build_text(dataset: str, text: str, y: str, font_size: object, **style: object) -> Spec:
        style = {"x": "datum.x", "fill": "datum.textColor", "align": "'center'", "baseline": "'middle'", **style}
        return vega.build_mark("text", dataset, text=text, y=y, fontSize=font_size, **style)

    def build_edges(**style: object) -> Spec:
        return vega.build_mark("path", "boxes", path="layout.paths[datum.index]", **style)

    def build_fraction_expression(norm: str) -> str:
        fraction = f"({build_exponent_expression(norm)} - {scale[0]}) / {scale[1] - scale[0]}"
        return f"(isFinite({norm}) ? clamp({fraction}, 0, 1) : 0.3)"

    top, bottom, badge_x = "datum.y - datum.h / 2", "datum.y + datum.h / 2", "datum.x + datum.w / 2 - 4"
    halo_paddings = (12, 10, 8, 6, 4, 2) if box_count <= _MAX_BOXES_WITH_SMOOTH_HALO else (4,)
    halo_opacity = f"{0.5 / (len(halo_paddings) + 1):.3f} * pow({build_fraction_expression('datum.norm')}, 3)"
    is_untrained_edge, edge_width = (
        "datum.edgeNorm === null",
        f"1.5 + 4 * {build_fraction_expression('datum.edgeNorm')}",
    )
    tooltip = "{title: datum.name, gradient: datum.norm === null ? 'none' : format(datum.norm, '.4~g')}"
    border = {"stroke": "theme.foreground", "strokeOpacity": "datum.norm === null ? 0.6 : 0.2"}
    limit, label_y = "datum.w - 6", f"{bottom} - (datum.large ? 21 : 15)"
    annotation_size = {"width": "length(datum.annotation) * 5.4 + 12", "height": 16, "cornerRadius": 8}
    annotation_style = {"fill": "theme.panel", "stroke": "datum.hasError ? theme.highlight : theme.muted"}
    badge_size = {"width": "length(datum.badge) * 6 + 13", "height": 19, "cornerRadius": 10}
    badge_style = {"fill": "theme.highlight", "stroke": "theme.panel", "strokeWidth": 2}
    marks = [
        build_edges(stroke="theme.edge_outline", strokeWidth=f"{is_untrained_edge} ? 0 : 2 + {edge_width}"),
        build_edges(
            stroke="datum.edgeColor",
            zindex=f"!({is_untrained_edge})",
            strokeWidth=f"{is_untrained_edge} ? 1 : {edge_width}",
        ),
        *(build_rectangle("boxes", padding, fill="datum.fill", fillOpacity=halo_opacity) for padding in halo_paddings),
        build_rectangle("errors", 4, stroke="theme.highlight", strokeWidth=2, strokeDash=[5, 3]),
        build_rectangle("boxes", 0, fill="datum.fill", tooltip=tooltip, **border),
        build_text("boxes", "datum.lines[0]", f"{top} + 15", "datum.large ? 12 : 11", fontWeight=600, limit=limit),
        build_text("boxes", "slice(datum.lines, 1)", f"{top} + 29", 10.5, lineHeight=14, fillOpacity=0.85, limit=limit),
        build_text("boxes", "datum.label", label_y, "datum.large ? 19 : 12", fontWeight=600),
        vega.build_mark("rect", "annotations", xc="datum.x", yc=f"{bottom} + 1", **annotation_size, **annotation_style),
        build_text("annotations", "datum.annotation", f"{bottom} + 1.5", 10, fill="theme.foreground"),
        vega.build_mark("rect", "badges", xc=badge_x, yc=f"{top} + 2", **badge_size, **badge_style),
        build_text("badges", "datum.badge", f"{top} + 2.5", 11, x=badge_x, fill="'#111118'", fontWeight=600),
    ]
    return vega.build_mark("group", x="max(round((width - layout.width) / 2), 0)", y="top") | {"marks": marks}
