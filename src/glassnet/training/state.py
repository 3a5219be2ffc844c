"""`TrainingState`: the state that persists from one call of `fit` to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from glassnet import graph as g
from glassnet.backends import Function
from glassnet.backends.chunk_sizer import ChunkSizer
from glassnet.backends.execution_config import ExecutionConfig
from glassnet.graph import Placeholder, Variable
from glassnet.graph.shapes import count_elements
from glassnet.graph.training_mode import resolve_training_mode
from glassnet.optim import Optimizer, State
from glassnet.training.backbone_split import BackboneSplit
from glassnet.training.checkpointing import ResumeState
from glassnet.training.ema import WeightAverage, select_averaged_weights
from glassnet.training.ensemble import mask_held_out_losses
from glassnet.training.fit_data import FitData
from glassnet.training.input_spec import bind_inputs
from glassnet.training.objective import LOSS_LAYER, Objective
from glassnet.training.sampler import BatchSampler
from glassnet.training.train_step import BoundTrainStep
from glassnet.utils.memory_limits import require_memory

_COPY_COUNT = 4  # of the weights and their slots: the backend's, and up to three snapshots against divergence


class TrainingState:
    """The optimizer's state, the position in the data, and the compiled training steps."""

    def __init__(
        self,
        objective: Objective,
        optimizer: Optimizer,
        ema_decay: float | None,
        execution_config: ExecutionConfig,
        optimizer_state: State | None = None,
    ) -> None:
        self.optimizer = optimizer
        self._model_objective, self._split = objective, BackboneSplit.from_network(objective.network)
        self.objective = self._select_objective()
        """The model's objective or, if its backbone is frozen, that of its head as a function of the features."""
        self.optimizer_state = optimizer_state or State()
        self.sampler: BatchSampler | None = None
        self.resume_state: ResumeState | None = None
        """Set while the latest fit is unfinished."""
        self.fingerprint: dict[str, str] | None = None
        """Of the latest fit's arguments and data, if it was checkpointed or interrupted."""
        weights = select_averaged_weights(self.objective.network)
        self.ema = WeightAverage(weights, ema_decay, self.optimizer_state) if ema_decay else None
        self.set_execution_config(execution_config)

    @property
    def step(self) -> int:
        return int(self.optimizer_state.step.value)

    @property
    def has_frozen_backbone(self) -> bool:
        return self.objective is not self._model_objective

    def update_objective(self) -> None:
        """Call before a fit, since the backbone may have been frozen or unfrozen after the last."""
        self.objective = self._select_objective()

    def _select_objective(self) -> Objective:
        split, objective = self._split, self._model_objective
        return split.get_head_objective(objective) if split and split.is_frozen else objective

    def set_execution_config(self, execution_config: ExecutionConfig) -> None:
        self.execution_config = execution_config
        self._functions: dict[Hashable, tuple[Function, list[Variable]]] = {}
        self._chunk_sizers: dict[Hashable, ChunkSizer] = defaultdict(ChunkSizer)

    def bind_train_step(self, data: FitData, sampler: BatchSampler) -> BoundTrainStep:
        training, weights = data.training, [] if data.sample_weights is None else [data.sample_weights]
        dtypes = self.objective.get_feed_dtypes(training)
        folds = [] if data.folds is None else [data.folds]
        key = (
            dtypes,
            len(folds),
            len(weights),
            tuple(weight.trainable for weight in self.objective.network.weights.values()),
        )
        if key not in self._functions:
            function = self._build_function(dtypes, has_folds=bool(folds), is_weighted=bool(weights))
            self._functions[key] = (
                function,
                [node for node in function.graph_function.nodes if isinstance(node, Variable)],
            )
        arrays, chunk_sizer = [*training.x, *training.y, *folds, *weights], self._chunk_sizers[key, sampler.batch_size]
        return BoundTrainStep(*self._functions[key], arrays, training.indices, sampler, chunk_sizer)

    def _build_function(self, dtypes: tuple[str, ...], has_folds: bool, is_weighted: bool) -> Function:
        bindings = self.objective.create_bindings(dtypes)
        inputs = [binding.placeholder for binding in bindings]
        (losses,) = bind_inputs([self.objective.training_loss], bindings)
        losses = resolve_training_mode([losses], training=True)[losses]
        with g.layer_scope(LOSS_LAYER, LOSS_LAYER):
            if has_folds:
                inputs.append(Placeholder((None,), "int32", "folds"))
                losses = mask_held_out_losses(self.objective, losses, inputs[-1])
            if is_weighted:
                inputs.append(Placeholder((None,), name="sample_weight"))
                losses = losses * inputs[-1]
            loss = g.mean(losses)
            # Each member of an ensemble gets the gradient that it would get alone.
            total_loss = loss * member_count if (member_count := self.objective.network.member_count) else loss
            # The result omits the penalty: its gradient is cheap, but its value takes a pass over all weights.
            penalized_loss = total_loss if self.objective.penalty is None else total_loss + self.objective.penalty
        updates = self.optimizer.minimize(penalized_loss, state=self.optimizer_state)
        if self.ema:
            updates |= self.ema.build_updates(updates)
        byte_count = _COPY_COUNT * 4 * sum(count_elements(variable.shape) or 0 for variable in updates)
        require_memory(byte_count, "Training this network", "Use fewer units, or SGD, which has no per-weight state.")
        return self.execution_config.create_function(inputs, loss, updates)
