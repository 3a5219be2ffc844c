"""The recorder's state for one model, which is reused across fits."""

from collections.abc import Mapping
from dataclasses import dataclass

from glassnet import graph as g
from glassnet.compiler.cost import compute_graph_cost
from glassnet.graph import Variable
from glassnet.graph.node import Array
from glassnet.graph.training_mode import resolve_training_mode
from glassnet.recording import DataProfile, GraphSummary, statistics
from glassnet.recording.snapshots import Measurement
from glassnet.training.objective import EncodedData, Objective
from glassnet.training.recorder.data_profiler import DataProfiler
from glassnet.training.recorder.probe import Probe, VariableValues
from glassnet.training.recorder.samples import ProfileSample, compute_cache_key
from glassnet.training.recorder.scheduler import RecordingCostModel
from glassnet.utils.locks import cached_property

INITIAL_SUBSAMPLE_SIZE, UPDATE_SUBSAMPLE_SIZE = 256, 8192


class RecordedModel:
    def __init__(self, objective: Objective) -> None:
        self.objective, loss = objective, objective.training_loss
        self.cost_model = RecordingCostModel(compute_graph_cost([resolve_training_mode([loss], training=False)[loss]]))
        self.variables = g.variables(*objective.terms)
        self._trainable_weights = _get_trainable_weights(objective)
        self._sample_cache: tuple[object, ProfileSample] | None = None

    def is_valid_for(self, objective: Objective) -> bool:
        return objective is self.objective and list(_get_trainable_weights(objective)) == list(self._trainable_weights)

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self.objective)

    def summarize_graph(self) -> GraphSummary:
        return self._probe.graph_summary

    def estimate_probe_seconds(self, sample_count: int) -> float:
        return self.cost_model.estimate_probe_seconds(sample_count)

    def get_values(self) -> dict[Variable, Array]:
        return {variable: variable.value for variable in self.variables}

    def subsample_weights(self, max_size: int) -> dict[str, Array]:
        """Small weights are not copied, since a variable's array is immutable."""
        values = {name: weight.value.ravel() for name, weight in self._trainable_weights.items()}
        return {name: x if x.size <= max_size else statistics.subsample(x, max_size) for name, x in values.items()}

    def measure_snapshot(
        self,
        values: VariableValues,
        batch: EncodedData,
        initial_weights: Mapping[str, Array],
        previous_weights: Mapping[str, Array],
    ) -> Measurement:
        """`initial_weights` and `previous_weights` are subsamples from the first step and the step before `values`."""
        loss, node_statistics = self._probe.measure_nodes(values, batch)
        references = (
            ("moved", initial_weights, INITIAL_SUBSAMPLE_SIZE),
            ("update", previous_weights, UPDATE_SUBSAMPLE_SIZE),
        )
        for node, results in zip(self.summarize_graph().nodes, node_statistics, strict=True):
            for statistic_name, reference, max_size in references:
                if node.name in self._trainable_weights and node.name in reference:
                    current = statistics.subsample(values[self._trainable_weights[node.name]], max_size)
                    previous = reference[node.name].astype(current.dtype)
                    results[statistic_name] = statistics.compute_relative_change(previous, current)
        return loss, node_statistics

    def draw_profile_sample(self, training: EncodedData, validation: EncodedData | None) -> ProfileSample:
        """The sample is cached, so that many short fits on the same data share it."""
        key = [compute_cache_key(split) for split in (training, validation) if split is not None]
        if self._sample_cache is None or self._sample_cache[0] != key:
            self._sample_cache = key, ProfileSample.from_data(self.objective, training, validation)
        return self._sample_cache[1]

    def compute_profile(
        self, values: VariableValues, sample: ProfileSample, metrics: Mapping[str, float], budget_seconds: float
    ) -> DataProfile:
        max_sample_count = int(budget_seconds / self.cost_model.estimate_forward_seconds(1))
        profile = DataProfiler(_ProbedModel(self._probe, values), sample, metrics, max_sample_count).compute_profile()
        self._sample_cache = None  # the model must not retain training samples once they are measured
        return profile


@dataclass(frozen=True)
class _ProbedModel:
    """The `ProfiledModel` of a graph whose variables have the given `values`."""

    probe: Probe
    values: VariableValues

    @property
    def is_regression(self) -> bool:
        target, *other_targets = self.probe.objective.targets
        output_shape = self.probe.objective.network.outputs[0].shape[1:]
        return not other_targets and target.link == "identity" and output_shape == target.shape

    @property
    def is_images(self) -> bool:
        return self.probe.objective.network.inputs[0].is_images

    def get_labels(self, batch: EncodedData) -> Array:
        return self.probe.objective.targets[0].to_class_indices(batch.y[0])

    def convert_inputs(self, batch: EncodedData) -> list[Array]:
        has_ids = any(spec.id_counts is not None for spec in self.probe.objective.network.inputs)
        return [] if has_ids else self.probe.convert_batch(batch)[:-1]  # the baselines would read ids as magnitudes

    def compute_outputs(self, batch: EncodedData) -> Array:
        return self.probe.compute_outputs(self.values, batch)

    def compute_first_kernel_inputs(self, batch: EncodedData) -> Array | None:
        return self.probe.compute_first_kernel_inputs(self.values, batch)


def _get_trainable_weights(objective: Objective) -> dict[str, Variable]:
    return {name: weight for name, weight in objective.network.weights.items() if weight.trainable}
