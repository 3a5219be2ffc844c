"""Converts the state of a model to and from a tree of JSON data and arrays."""

from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.graph.node import Array
from glassnet.optim import Optimizer
from glassnet.recording import Recording
from glassnet.serialization.graphs import GraphWriter
from glassnet.serialization.inference import InferenceState, deserialize_inference_state
from glassnet.serialization.networks import serialize_network, serialize_objective
from glassnet.serialization.optimizers import deserialize_optimizer, serialize_optimizer
from glassnet.serialization.safetensors_file import ModelFileError, read_tree
from glassnet.serialization.training_state import (
    StoredHistory,
    StoredTraining,
    deserialize_history,
    deserialize_optimizer_state,
    restore_training_state,
    serialize_history,
    serialize_training_state,
)
from glassnet.serialization.validation import require
from glassnet.training.history import History
from glassnet.training.state import TrainingState
from glassnet.utils.atomic_write import PathLike
from glassnet.utils.json_schema import locate_errors, to_json


@dataclass(frozen=True)
class ModelState:
    inference: InferenceState
    optimizer: Optimizer
    ema_decay: float | None
    training_state: TrainingState | None
    history: History
    recording: Recording


class _StoredRecordingParts(TypedDict):
    description: dict[str, Any]
    arrays: dict[str, Array]


class _StoredModel(TypedDict):
    optimizer: dict[str, Any]
    average: Annotated[float, Meta(ge=0, lt=1)] | None
    training: StoredTraining | None
    history: StoredHistory
    recording: _StoredRecordingParts


def serialize_model(model: ModelState) -> dict[str, Any]:
    graph, inference, state = GraphWriter(), model.inference, model.training_state
    objective = inference.objective
    recording = model.recording.copy_for_checkpoint() if state and state.resume_state else model.recording
    description, arrays = recording.serialize()
    return {
        "graph": graph.nodes,
        "network": serialize_network(objective.network, graph),
        "objective": serialize_objective(objective, inference.traced_loss, graph),
        "optimizer": serialize_optimizer(model.optimizer, objective, graph),
        "average": model.ema_decay,
        "seed": inference.seed,
        "training": state and serialize_training_state(state, graph),
        "history": serialize_history(model.history),
        "recording": {"description": description, "arrays": arrays},
        "preprocessing": inference.preprocessing and inference.preprocessing.to_json(),
        "decision_rule": to_json(inference.decision_rule),
        "interval_calibration": to_json(inference.interval_calibration),
    }


def deserialize_model(tree: Any, execution_config: ExecutionConfig) -> ModelState:
    """Validates all of `tree`, and compiles nothing."""
    inference, graph = deserialize_inference_state(tree)
    stored, objective = graph.decode(_StoredModel, tree), inference.objective
    with locate_errors("optimizer"):
        optimizer = deserialize_optimizer(stored["optimizer"], graph)
    with locate_errors("history"):
        history = deserialize_history(stored["history"])
    with locate_errors("recording"):
        recording = Recording.deserialize(stored["recording"]["description"], stored["recording"]["arrays"])
        recording.migrate_variable_roles({name: weight.role for name, weight in objective.network.weights.items()})
    state, ema_decay = None, stored["average"]
    if stored["training"] is not None:
        with locate_errors("training"):
            require(not inference.traced_loss, "the objective of a trained model must not have the key 'unsettled'")
            optimizer_state = deserialize_optimizer_state(stored["training"], objective)
            state = TrainingState(objective, optimizer, ema_decay, execution_config, optimizer_state)
            restore_training_state(stored["training"], state, history)
    return ModelState(inference, optimizer, ema_decay, state, history, recording)


def contains_unfinished_fit(path: PathLike) -> bool:
    try:
        return bool(read_tree(path)["training"]["unfinished"])
    except (ModelFileError, TypeError, KeyError):
        return False
