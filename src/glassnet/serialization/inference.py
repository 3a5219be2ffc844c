"""Reads the parts of a model file that prediction needs, without importing the optimizers or the recording."""

from typing import Any, NamedTuple, NotRequired, TypedDict

from glassnet.data.preprocessing import Preprocessing
from glassnet.metrics.conformal import IntervalCalibration
from glassnet.metrics.thresholds import DEFAULT_DECISION_RULE, DecisionRule
from glassnet.serialization.graphs import GraphReader
from glassnet.serialization.networks import StoredNetwork, StoredObjective, deserialize_network, deserialize_objective
from glassnet.serialization.validation import Seed, require
from glassnet.training.loss_config import TracedLoss
from glassnet.training.objective import Objective
from glassnet.utils.json_schema import from_json, locate_errors


class InferenceState(NamedTuple):
    objective: Objective
    traced_loss: TracedLoss | None
    """Set until the first fit has determined the classes."""
    seed: int
    preprocessing: Preprocessing | None
    decision_rule: DecisionRule
    interval_calibration: IntervalCalibration | None


class _StoredGraph(TypedDict):
    graph: list[dict[str, Any]]


class _StoredInferenceState(TypedDict):
    network: StoredNetwork
    objective: StoredObjective
    seed: Seed
    preprocessing: dict[str, Any] | None
    decision_rule: NotRequired[dict[str, Any]]
    interval_calibration: NotRequired[dict[str, Any] | None]


def deserialize_inference_state(tree: Any) -> tuple[InferenceState, GraphReader]:
    """Validates the parts of `tree` that it reads. The other parts refer to the nodes of the returned graph."""
    graph = GraphReader(from_json(_StoredGraph, tree)["graph"])
    stored = graph.decode(_StoredInferenceState, tree)
    with locate_errors("network"):
        network = deserialize_network(stored["network"])
    with locate_errors("objective"):
        objective, traced_loss = deserialize_objective(stored["objective"], network)
    with locate_errors("preprocessing"):
        preprocessing = None if stored["preprocessing"] is None else Preprocessing.from_json(stored["preprocessing"])
    with locate_errors("decision_rule"):
        rule = from_json(DecisionRule, stored.get("decision_rule", {}))
        require(rule == DEFAULT_DECISION_RULE or objective.is_binary, "the model must have two classes")
    with locate_errors("interval_calibration"):
        calibration = None
        if stored_calibration := stored.get("interval_calibration"):
            calibration = from_json(IntervalCalibration, stored_calibration)
            is_consistent = objective.is_scalar_regression and calibration.is_consistent(network.feature_count)
            require(is_consistent, "its ranks, scores or terms do not fit each other or the network")
    return InferenceState(objective, traced_loss, stored["seed"], preprocessing, rule, calibration), graph
