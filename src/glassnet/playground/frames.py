"""The report's charts for the model as it is now, and their division into a specification and its changing inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from glassnet.data import Dataset, Part
from glassnet.diagnosis import Finding
from glassnet.model import Model
from glassnet.playground.sizing import BOUNDARY_GRID_SIZE
from glassnet.recording import Recording, Snapshot
from glassnet.recording.model_source import DataPair, ModelSource, load_model_source
from glassnet.recording.snapshots import SnapshotEntry
from glassnet.report import Chart
from glassnet.report.charts import boundary, curves, scores, weights
from glassnet.report.graph_view.chart import build_graph_chart, build_layouts
from glassnet.report.graph_view.nodes import build_layer_boxes
from glassnet.report.source import ReportSource
from glassnet.report.vega import Spec
from glassnet.training import Run
from glassnet.training.recorder.recorded_model import RecordedModel
from glassnet.training.recorder.samples import draw_indices

_GRAPH_WIDTHS = 2000, 1450, 1200, 860, 640, 430, None
_PROBE_SAMPLE_COUNTS = 128, 64, 32, 16, 8
_MAX_PROBE_SECONDS = 0.008
_MAX_CHART_SAMPLES = 600
_METRIC_TITLES = {"loss": "Loss", "accuracy": "Accuracy", "r2": "R²"}


def draw_samples(split: Part, count: int) -> DataPair:
    indices = draw_indices(len(split), count)
    return split.x[indices], split.y[indices]


class FrameBuilder:
    """Use it in the trainer's thread only."""

    def __init__(self, model: Model, data: Dataset) -> None:
        assert data.validation
        self._model, self._data = model, data
        self.metric = "accuracy" if data.classes else "r2"
        self.training_samples = draw_samples(data.train, _MAX_CHART_SAMPLES)
        self._validation_samples = draw_samples(data.validation, _MAX_CHART_SAMPLES)
        self._probe_batch: Any = None
        self._layouts: list[Spec] = []
        self._curves: dict[str, Chart] = {}

    def build_source(self, run: Run | None) -> ModelSource:
        """The model with one snapshot: that of the step of `run`, or else the last that was recorded."""
        recording = Recording()
        recording.source = self._model.recording.source
        recording.entries = [self._measure_step(run) if run else replace(self._model.recording.entries[-1])]
        recording.entries[0].snapshot = replace(recording.entries[0].snapshot, metrics={})
        return replace(load_model_source(self._model), recording=recording)

    def _measure_step(self, run: Run) -> SnapshotEntry:
        recorded_model = self._model.recording.source
        assert isinstance(recorded_model, RecordedModel)
        if self._probe_batch is None:
            estimate_seconds, counts = recorded_model.estimate_probe_seconds, _PROBE_SAMPLE_COUNTS
            count = next((count for count in counts if estimate_seconds(count) < _MAX_PROBE_SECONDS), counts[-1])
            self._probe_batch = self._model.objective.encode_and_convert(*draw_samples(self._data.train, count))
        measure = partial(recorded_model.measure_snapshot, recorded_model.get_values(), self._probe_batch, {}, {})
        return SnapshotEntry(Snapshot(run.step, run.epoch, len(self._probe_batch), {}), measure=measure)

    def build_charts(
        self,
        model_source: ModelSource,
        findings: Sequence[Finding],
        pinned: Mapping[str, ModelSource],
        *,
        alternates_curves: bool = False,
    ) -> dict[str, Chart]:
        """The charts that need no compile. With `alternates_curves`, only the older of the two curves is rebuilt."""
        source = ReportSource(model_source, self.training_samples)
        boxes = build_layer_boxes(source.timeline)
        self._layouts = self._layouts or build_layouts(boxes, _GRAPH_WIDTHS)
        charts = {"graph": build_graph_chart(source, boxes, self._layouts, findings)}
        metrics = {"loss": "loss", "score": self.metric}
        for name in list(self._curves)[:1] if alternates_curves and self._curves else metrics:
            self._curves.pop(name, None)
            self._curves[name] = _plot_curves(source, pinned, metrics[name])
        charts |= {name: self._curves[name] for name in metrics}
        if boundary.supports_boundary(source):
            chart = boundary.boundary(source, grid_size=BOUNDARY_GRID_SIZE)
            return charts | {
                "boundary": replace(chart, caption="The points are training samples. Click anywhere to predict there.")
            }
        charts["weights"] = weights.first_weights(source)
        if weights.find_convolution_outputs(source):
            charts["maps"] = weights.feature_maps(source, images=1)
        return charts

    def build_prediction_charts(self, model_source: ModelSource) -> dict[str, Chart]:
        source = ReportSource(model_source, self._validation_samples)
        if boundary.supports_boundary(source):
            return {}
        chart = scores.confusion_matrix(source) if self._data.classes else scores.predicted_against_actual(source)
        return {"predictions": replace(chart, title=f"{chart.title}, on validation samples")}


def _plot_curves(source: ReportSource, pinned: Mapping[str, ModelSource], metric: str) -> Chart:
    """The axis is linear, since the ticks of a logarithmic one would change the specification in every frame."""
    models = {"this run": source, **pinned} if pinned else source
    try:
        chart = curves.curves(models, metric, log=False)
    except ValueError:  # there is no curve yet
        limits = (0, source.history.settings["steps"]), (0, 1)
        chart = curves.lines({"validation": ([], [])}, title=_METRIC_TITLES[metric], x="step", limits=limits)
        return replace(chart, caption="The curve starts with the first evaluation.")
    has_batch_losses = metric == "loss" and not pinned and source.history.evaluations
    return replace(chart, caption="The faint line is the loss of each batch." if has_batch_losses else "")


def encode_chart(name: str, chart: Chart) -> dict[str, Any]:
    """Returns the values to publish. Those that stay equal are not sent again, and the page then keeps its view.

    In "chart/NAME", the values of each dataset and signal are replaced by {"$input": key}. They are published as
    "chart/NAME/key", where the key is "data:" or "signal:" followed by the name in Vega.
    """
    inputs: dict[str, Any] = {}

    def extract_input(definition: dict[str, Any], kind: str, field: str) -> dict[str, Any]:
        if field not in definition:
            return definition
        input_name = definition.get("name", f"input_{len(inputs)}")
        inputs[key := f"{kind}:{input_name}"] = definition[field]
        return definition | {"name": input_name, field: {"$input": key}}

    def extract_inputs(spec: dict[str, Any]) -> dict[str, Any]:
        spec = dict(spec)
        if isinstance(data := spec.get("data"), list):
            spec["data"] = [extract_input(dataset, "data", "values") for dataset in data]
        elif data:
            spec["data"] = extract_input(data, "data", "values")
        for key in spec.keys() & {"signals", "params"}:
            spec[key] = [extract_input(signal, "signal", "value") for signal in spec[key]]
        if "layer" in spec:
            spec["layer"] = list(map(extract_inputs, spec["layer"]))
        return spec

    values = {f"chart/{name}": extract_inputs(chart.spec)}
    values[f"labels/{name}"] = {"title": chart.title, "caption": chart.caption}
    return values | {f"chart/{name}/{key}": value for key, value in inputs.items()}
