"""`Model`: a network, a loss and an optimizer. What only training needs is imported on use."""

from __future__ import annotations

import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from glassnet.backends import Backend
from glassnet.backends.execution_config import ExecutionConfig
from glassnet.data import Preprocessing
from glassnet.data.scaler import Scaler
from glassnet.graph import Node, Placeholder
from glassnet.graph.node import Array
from glassnet.metrics.conformal import IntervalCalibration, fit_interval_calibration
from glassnet.metrics.thresholds import DEFAULT_DECISION_RULE, DecisionRule
from glassnet.model import decisions
from glassnet.model.summary import Summary, count_trainable_weights, summarize_network
from glassnet.model.table_encoder import TableEncoder
from glassnet.model.variable_view import VariableView
from glassnet.nn.losses import LossFunction, as_loss
from glassnet.nn.normalization import validate_single_sample_batches
from glassnet.training.arrays import unpack_parts
from glassnet.training.feature_extraction import create_predictor
from glassnet.training.feature_range import ExtrapolationWarning
from glassnet.training.history import History
from glassnet.training.inference import BatchPredictor, Postprocessor
from glassnet.training.loss_config import LossConfig, TracedLoss
from glassnet.training.network import Network, NetworkFunction, infer_inputs
from glassnet.training.objective import Objective
from glassnet.training.rescale_hoisting import trace_with_hoisting
from glassnet.training.single_sample import SingleSampleFastPath
from glassnet.utils.atomic_write import PathLike
from glassnet.utils.locks import cached_property, import_lock
from glassnet.utils.validation import reject_class, validate_float, validate_int

if TYPE_CHECKING:
    from glassnet import optim
    from glassnet.recording import Recording
    from glassnet.serialization.inference import InferenceState
    from glassnet.training.callbacks import Callbacks, EarlyStopping
    from glassnet.training.fit_config import EvaluationInterval
    from glassnet.training.fit_data import ClassWeight
    from glassnet.training.state import TrainingState


class Model:
    """A network that can be trained, evaluated, saved and used for prediction.

    Args:
        network: A layer or any function from nodes to nodes, or the output nodes of a graph. It ends in logits or in
            the predicted values. A final softmax or sigmoid that the loss would apply is removed.
        loss: A name, a function of an output and its targets, or a list with one for each output.
        optimizer: A name or an `optim.Optimizer`.
        l2: Adds ½·l2·Σw² over the kernels to the loss.
        l2_mean: As `l2`, but divided by the number of weights.
        label_smoothing: The fraction of each target that is spread evenly over the classes.
        loss_weights: The weight of each output's loss.
        average: The decay of an exponential moving average of the weights, which is used for predictions.
        classes: The label of each output unit. By default those of `preprocessing`, or of the first `y`, sorted.
        images: Whether integer inputs are pixels from 0 to 255. By default, arrays of three or four axes are.
        input_shape: The shape of one sample, to create the weights now and not in the first `fit` or `build`.
        inputs: The placeholders of a graph that has several, in order.
        preprocessing: How `load_data` read the training data. With it, `x` may be the raw table.
        input_scaler: Applied to `x` in float64, before the float32 graph.
        target_scaler: Applied to the `y` of a regression. The loss is in scaled units, and predictions are not.
        seed: Fixes the initialization, the shuffling, dropout, augmentation and the validation split.
        backend: "native", "array" or "torch".
        threads: The maximum number of threads. By default, all usable cores.
        device: "cpu", "cuda", or a numbered GPU such as "cuda:1".

    Examples:
        >>> model = gn.Model(nn.Sequential(nn.Dense(8, "tanh"), nn.Dense(2)), optimizer=optim.Adam(0.05), seed=0)
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
        >>> history = model.fit(x, y, epochs=100)
        >>> model.predict([[1, 0]]).tolist()
        ['differ']
    """

    def __init__(
        self,
        network: NetworkFunction | Node | Sequence[Node] | Network,
        loss: str | LossFunction | Sequence[str | LossFunction] = "cross_entropy",
        optimizer: str | optim.Optimizer = "adam",
        *,
        l2: float = 0.0,
        l2_mean: float = 0.0,
        label_smoothing: float = 0.0,
        loss_weights: Sequence[float] | None = None,
        average: float | None = None,
        classes: ArrayLike | None = None,
        images: bool | None = None,
        input_shape: Sequence[int] | None = None,
        inputs: Sequence[Placeholder] | None = None,
        preprocessing: Preprocessing | None = None,
        input_scaler: Scaler | None = None,
        target_scaler: Scaler | None = None,
        seed: int | None = None,
        backend: Backend | None = None,
        threads: int | None = None,
        device: str | None = None,
    ) -> None:
        reject_class(network, "a network")
        losses = loss if isinstance(loss, Sequence) and not isinstance(loss, str) else [loss]
        if classes is None and preprocessing and preprocessing.target.classes and len(losses) == 1:
            classes = np.array(preprocessing.target.classes)
        loss_config = LossConfig(
            list(map(as_loss, losses)),
            None if loss_weights is None else [validate_float("Each of loss_weights", value) for value in loss_weights],
            classes,
            validate_float("label_smoothing", label_smoothing, upper_bound=1),
            validate_float("l2", l2),
            validate_float("l2_mean", l2_mean),
            target_scaler,
        )
        self._loss_config: LossConfig | TracedLoss = loss_config
        self._ema_decay = None if average is None else validate_float("average", average, upper_bound=1)
        self._images, self._input_scaler = images, input_scaler
        self._execution_config = ExecutionConfig(backend, threads, device)
        self.preprocessing = preprocessing
        self.seed = random.SystemRandom().getrandbits(32) if seed is None else validate_int("seed", seed, min_value=0)
        self.training_state: TrainingState | None = None
        if optimizer != "adam":  # the default is created on first use
            self.optimizer = optimizer
        self.history = History()
        """The losses and metrics of the latest fit."""
        self.interval_calibration: IntervalCalibration | None = None
        """What `predict_interval` needs. Further training discards it."""
        self._decision_rule = DEFAULT_DECISION_RULE
        self._objective: Objective | None = None
        self._predictors: dict[tuple[Node, ...], BatchPredictor] = {}
        self._fast_path: SingleSampleFastPath | None = None
        self._table_encoder: TableEncoder | None = None
        self._network: Network | NetworkFunction
        if isinstance(network, Network) or callable(network):
            self._network = network
        else:
            outputs = list(network) if isinstance(network, Sequence) else [network]
            self._network = loss_config.strip_output_activation(Network.from_graph(outputs, inputs, images))
            self._network.inputs[0].scaler = input_scaler
        if input_shape is not None:
            shape = [validate_int("Each size in input_shape", size) for size in np.ravel(input_shape)]
            self.build(np.zeros((1, *shape), np.float32))

    def build(self, x: Any) -> Network:
        """Creates the weights for inputs like `x`, unless they exist."""
        if not isinstance(self._network, Network):
            assert isinstance(self._loss_config, LossConfig)
            inputs = infer_inputs(self._network, x, self._images)
            inputs[0].scaler = self._input_scaler
            network, self._loss_config = trace_with_hoisting(self._network, inputs, self._loss_config, self.seed)
            self._network = self._loss_config.strip_output_activation(network)
        return self._network

    @property
    def network(self) -> Network:
        if not isinstance(self._network, Network):
            raise ValueError("The model has no weights yet. Call fit or build(x), or pass input_shape to Model.")
        return self._network

    @property
    def objective(self) -> Objective:
        """Before the first fit, the classes are the declared ones, or indices from 0."""
        objective = self._objective or self._loss_config.build_objective(self.network)
        return decisions.apply_rule(objective, self._decision_rule)

    @cached_property
    def recording(self) -> Recording:
        """The statistics of each node, over all fits."""
        with import_lock:
            from glassnet.recording import Recording

        return Recording()

    @cached_property
    def _optimizer(self) -> optim.Optimizer:
        return _resolve_optimizer("adam")

    @property
    def optimizer(self) -> optim.Optimizer:
        """Assigning another optimizer keeps the weights, and resets the optimizer state and the step count."""
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: str | optim.Optimizer) -> None:
        self._optimizer, self.training_state = _resolve_optimizer(optimizer), None

    @property
    def backend(self) -> Backend | None:
        """The requested backend. Assigning another keeps the weights and the optimizer state."""
        return self._execution_config.backend

    @backend.setter
    def backend(self, backend: Backend | None) -> None:
        self._set_execution_config(replace(self._execution_config, backend=backend))

    @property
    def threads(self) -> int | None:
        """The maximum number of threads, or `None` for all cores. It can be assigned."""
        return self._execution_config.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._set_execution_config(replace(self._execution_config, threads=threads))

    @property
    def execution_config(self) -> ExecutionConfig:
        """The requested backend, thread count and device."""
        return self._execution_config

    def _set_execution_config(self, execution_config: ExecutionConfig) -> None:
        if execution_config != self._execution_config:
            self._execution_config, self._predictors, self._fast_path = execution_config, {}, None
            if self.training_state:
                self.training_state.set_execution_config(execution_config)

    @property
    def step(self) -> int:
        """The number of optimizer steps so far."""
        return self.training_state.step if self.training_state else 0

    @property
    def classes(self) -> Any:
        """The label of each column of `predict_proba`, or `None` for regression."""
        return _unwrap_single([target.classes for target in self.objective.targets])

    @property
    def threshold(self) -> float | None:
        """For two classes, the probability from which `positive_class` is predicted; `None` for the more probable one.

        It can be assigned, is saved with the model, and applies to `predict`, `evaluate`, reports and ONNX labels.
        """
        return self._decision_rule.threshold

    @threshold.setter
    def threshold(self, threshold: float | None) -> None:
        threshold = None if threshold is None else validate_float("threshold", threshold)
        self._set_decision_rule(replace(self._decision_rule, threshold=threshold))

    @property
    def positive_class(self) -> Any:
        """The class that `threshold` and the average precision refer to. It can be assigned; by default the second."""
        return self.classes.tolist()[self._decision_rule.positive_index] if self.objective.is_binary else None

    @positive_class.setter
    def positive_class(self, label: Any) -> None:
        decisions.require_binary(self.objective)
        index = decisions.find_positive_index(label, self.classes.tolist())
        self._set_decision_rule(replace(self._decision_rule, positive_index=index))

    def _set_decision_rule(self, rule: DecisionRule) -> None:
        if rule != DEFAULT_DECISION_RULE:
            decisions.require_binary(self.objective)
        self._decision_rule, self._fast_path = rule, None

    @property
    def weights(self) -> VariableView:
        """The weights, by names such as "dense_1/kernel". Assign to a name to set its value."""
        return VariableView(self.network.weights)

    @property
    def settings(self) -> VariableView:
        """Hyperparameters such as "dropout_1/rate" and "loss/l2", which can be assigned without a recompile."""
        return VariableView(self.objective.hyperparameters)

    def fit(
        self,
        x: Any,
        y: Any,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int | None = 32,
        shuffle: bool = True,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
        validation_data: Sequence[Any] | None = None,
        validation_split: float | None = None,
        folds: ArrayLike | None = None,
        test_data: Sequence[Any] | None = None,
        evaluate_every: EvaluationInterval | None = None,
        early_stopping: int | EarlyStopping | None = None,
        callbacks: Callbacks | None = None,
        record: bool | int = True,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        verbose: bool | None = None,
    ) -> History:
        """Trains from the current weights, and returns the history of this call.

        Args:
            x: An array of shape (sample_count, ...), or a tuple of them for several inputs.
            y: The targets, or a tuple of them for several outputs.
            epochs: The number of passes over the data; 10 by default.
            steps: The number of optimizer steps, in place of `epochs`.
            batch_size: `None` uses all samples in one batch. An epoch's last batch may be short.
            shuffle: Whether each epoch has a new order.
            sample_weight: A weight for each sample. Only the proportions matter.
            class_weight: "balanced", or a weight for each label.
            validation_data: (x, y) or (x, y, sample_weight).
            validation_split: The fraction of samples to hold out, stratified by class.
            folds: For an ensemble, each sample's fold. Member k does not train on fold k, and is validated on it.
            test_data: Evaluated like `validation_data`, under the prefix "test_". Nothing is selected by it.
            evaluate_every: In steps, or "geometric" for twice as the step count doubles; by default, after each epoch.
                The last step is always evaluated.
            early_stopping: A patience, or an `EarlyStopping`. Without validation data, a tenth is held out.
            callbacks: `Callback` objects, or functions of the `Run`.
            record: Whether to record statistics for `diagnose` and the report, or the number of snapshots to record.
            checkpoint: A file to which the model is saved every few seconds, at the end, and on Ctrl-C.
            resume: Continues an interrupted fit to the same result. The data and arguments must be the same.
            verbose: Whether to show progress. By default, only in a notebook, as live curves, and only with `record`.

        Raises:
            DivergenceError: If training diverges. The model is still usable afterwards, as it is after Ctrl-C.
        """
        with import_lock:  # deferred, so that a prediction does not import the loop and the recorder
            from glassnet.model import fitting
            from glassnet.training.fit_config import FitConfig, collect_callbacks
            from glassnet.training.fit_data import prepare_fit_data
            from glassnet.training.loop import TrainingLoop
            from glassnet.training.state import TrainingState

        if validation_data is not None and folds is not None:
            raise ValueError("validation_data and folds are mutually exclusive. Specify only one.")
        has_validation_data = validation_data is not None or folds is not None
        progress_callback = fitting.select_progress_callback(verbose, is_recorded=bool(record))
        config = FitConfig(
            epochs, steps, batch_size, shuffle, evaluate_every, validation_split, has_validation_data,
            class_weight, collect_callbacks(callbacks, early_stopping, progress_callback), record,
        )  # fmt: skip
        x, test_data = self.model_rows(x), self._read_evaluation_set(test_data)
        validation = config.validation_split or self._read_evaluation_set(validation_data)
        state = self.training_state
        is_new_model = state is None or state.sampler is None
        # All validation is done in this block, before the model changes.
        with self._stage_objective(x, y) as objective:
            data = prepare_fit_data(
                objective, (x, y, sample_weight), validation, test_data, class_weight, self.seed, folds
            )
            if self._fast_path and not self._fast_path.is_valid_for(objective):
                self._fast_path = None
            if 1 in (config.batch_size, len(data.training)):
                validate_single_sample_batches(self.network.outputs)
            if checkpoint is not None:
                fitting.validate_checkpoint(checkpoint, is_new_model=is_new_model, resume=resume)
            if resume and state and not is_new_model:
                fitting.validate_resume(state, self.history, config, data)
        self._objective, self._network = objective, objective.network
        state = state or TrainingState(objective, self.optimizer, self._ema_decay, self._execution_config)
        self.training_state = state
        data, get_predictor = fitting.extract_features(state, data, self._get_predictor)
        if (run := fitting.create_run(self, state, config, data, resume=resume and not is_new_model)) is None:
            return self.history
        self.interval_calibration = None
        hooks = fitting.build_hooks(run, config, data, get_predictor, checkpoint)
        previous_history, self.history = self.history, run.history
        try:
            TrainingLoop(run, hooks).execute(state.resume_state if resume else None)
        finally:
            if run.history.outcome is None:  # a callback raised before the first step
                self.history = previous_history
        return run.history

    def predict(self, x: Any) -> Any:
        """Returns labels, or values for regression. For several outputs, returns a tuple."""
        if (prediction := (self._fast_path or self._create_fast_path()).predict(x)) is not None:
            return prediction
        return self._run_inference(x, [partial(_apply_if_finite, target.decode) for target in self.objective.targets])

    def predict_proba(self, x: Any) -> Any:
        """Returns probabilities of shape (sample_count, class_count), in the order of `classes`."""
        targets = self.objective.targets
        return self._run_inference(x, [partial(_apply_if_finite, target.compute_probabilities) for target in targets])

    def predict_interval(self, x: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Returns the lower and upper limits of conformal prediction intervals, each in the shape of `predict(x)`.

        They contain the target of about the fraction `coverage` of new samples, and are wider where the held-out
        errors were larger. The model of a run is calibrated; after `fit`, call `calibrate_intervals`.
        """
        calibration = decisions.require_calibration(self.objective, self.interval_calibration)
        predictions = self.predict(x := self.model_rows(x))
        return calibration.compute_interval(decisions.extract_features(self.network, x), predictions, coverage)

    def calibrate_intervals(
        self, x: Any, y: Any, groups: ArrayLike | None = None, *, nonnegative: bool | None = None, outputs: Any = None
    ) -> None:
        """Prepares `predict_interval` from samples that the model was not trained on. It is saved with the model.

        Args:
            x: Held-out samples. A coverage of 0.9 needs at least 9, and a few hundred make it precise.
            y: Their targets.
            groups: A group id for each sample, if the samples of a group depend on each other.
            nonnegative: Whether to clip the intervals at 0. By default, if no target or prediction is negative.
            outputs: The result of `activations(x)`, if that is already known.
        """
        decisions.require_scalar_regression(objective := self.objective)
        objective.encode(x := self.model_rows(x), y)  # validates the shapes and the targets
        y, outputs = np.asarray(y, np.float64), self.activations(x) if outputs is None else outputs
        self.interval_calibration = fit_interval_calibration(
            decisions.extract_features(self.network, x),
            y,
            outputs,
            None if groups is None else np.asarray(groups),
            is_nonnegative=bool(min(y.min(), outputs.min()) >= 0 if nonnegative is None else nonnegative),
        )

    def tune_threshold(self, x: Any, y: Any, metric: str = "f1", *, outputs: Any = None) -> float:
        """Sets and returns the `threshold` with the best `metric` on samples that the model was not trained on.

        Args:
            x: Held-out samples of both classes.
            y: Their labels.
            metric: "f1", "f2", "balanced_accuracy" or "accuracy"; or a minimum, as in "recall:0.9" or "precision:0.8".
            outputs: The result of `activations(x)`, if that is already known.
        """
        decisions.require_binary(objective := self.objective)
        (encoded,) = objective.encode(x := self.model_rows(x), y).y
        outputs = self.activations(x) if outputs is None else outputs
        self.threshold = threshold = decisions.select_target_threshold(objective.targets[0], encoded, outputs, metric)
        return threshold

    def compute_outputs(self, x: Any, *, allow_float64: bool = False, allow_sparse_matmul: bool = False) -> Any:
        """Returns logits, or values in the units of the targets. The options need one input and one output.

        Args:
            x: As for `predict`.
            allow_float64: Whether the array backend may compute a small batch in float64. BLAS rounds a row differently
                depending on the other rows, which is significant in float32.
            allow_sparse_matmul: Whether a very sparse `x` may stay sparse in the first matmul. Everything before that
                must be elementwise, and preserve zeros.
        """
        targets = self.objective.targets
        if allow_float64 or allow_sparse_matmul:
            outputs = self._get_predictor().predict_uncompiled(x, allow_float64, allow_sparse_matmul)
            if outputs is not None:
                self._warn_if_extrapolating([x])
                return scaler.inverse_transform(outputs, np.float64) if (scaler := targets[0].scaler) else outputs
        return self._run_inference(x, [target.unscale for target in targets])

    def activations(self, x: Any, layer: object = None) -> Any:
        """Returns the output of `layer`, a name or a layer object, without dropout. By default, logits or values."""
        if layer is None:
            return self._run_inference(x, [target.unscale for target in self.objective.targets], warn=False)
        predictor = self._get_predictor((self.network.get_layer_output(layer),))
        return predictor.predict(self.network.validate_inputs(self.model_rows(x)), [np.asarray])[0]

    def predict_out_of_fold(self, x: Any, folds: ArrayLike) -> Array:
        """For an ensemble, returns each sample's logits or values from the member with the index in `folds`."""
        arrays, unscale = self.network.validate_inputs(self.model_rows(x)), self.objective.targets[0].unscale
        return self._get_predictor().predict(arrays, [unscale], np.asarray(folds))[0]

    def evaluate(
        self, x: Any, y: Any, sample_weight: ArrayLike | None = None, *, outputs: Any = None
    ) -> dict[str, float]:
        """Returns the "loss", without penalties or smoothing, and "accuracy", or "r2", "rmse" and "mae".

        `outputs` is the result of `activations(x)`, if that is already known.
        """
        with self._stage_objective(x := self.model_rows(x), y) as objective:
            data = objective.encode(x, y, sample_weight)
        if outputs is not None:
            parts = unpack_parts(outputs, len(objective.targets), "outputs")
            if any(len(part) != len(data) for part in parts):
                raise ValueError(f"outputs must be the result of activations(x), with {len(data):,} samples.")
            outputs = [target.scale(part) for target, part in zip(objective.targets, parts, strict=True)]
        return self._get_predictor().evaluate(decisions.apply_rule(objective, self._decision_rule), data, outputs)

    def summary(self) -> Summary:
        """Returns a table of the layers, with each one's output shape and number of weights."""
        return summarize_network(self.network)

    def save(self, path: PathLike) -> None:
        """Writes one safetensors file, from which `load` restores a model that predicts and trains identically."""
        if (suffix := Path(path).suffix.lower()) in (".onnx", ".h5", ".keras", ".pt", ".pth"):
            warnings.warn(
                f"{path} is written as a safetensors file for gn.load, despite the extension {suffix}. For other "
                "programs, use gn.export_onnx.",
                stacklevel=2,
            )
        with import_lock:
            from glassnet.serialization.safetensors_file import write_tree

        tree, weights = self._serialize()
        write_tree(path, tree, {f"weights/{name}": value for name, value in weights.items()})

    def model_rows(self, x: Any) -> Any:
        """Returns `x` as the network's input. A table with named columns is encoded by `preprocessing`."""
        if not (self.preprocessing and self.preprocessing.columns):
            return x
        if not self._table_encoder or self._table_encoder.preprocessing is not self.preprocessing:
            self._table_encoder = TableEncoder(self.preprocessing)
        notices: list[str] = []
        x = self._table_encoder.encode(x, notices)
        for message in notices:
            warnings.warn(message, stacklevel=3)
        return x

    def _warn_if_extrapolating(self, arrays: Sequence[Any]) -> None:
        """Warns of features that are far outside their training range. `arrays` has one array for each input."""
        for source, array in zip(self.network.inputs, arrays, strict=True):
            if not (source.feature_range and isinstance(array, np.ndarray) and len(array)):
                continue
            if (indices := source.feature_range.find_outlying_features(array)).size:
                names = source.columns or [f"feature {index}" for index in range(array.shape[1])]
                if self.preprocessing and self.preprocessing.columns:
                    names = [feature.name for feature in self.preprocessing.features]
                warnings.warn(source.feature_range.format_warning(array, indices, names), ExtrapolationWarning, 4)

    def _read_evaluation_set(self, data: Any) -> Any:
        return (self.model_rows(data[0]), *data[1:]) if isinstance(data, tuple | list) and data else data

    @contextmanager
    def _stage_objective(self, x: Any, y: Any) -> Iterator[Objective]:
        """If the block raises, weights that were created for `x` are discarded: the next `x` may have another shape."""
        previous_network = self._network
        try:
            network = self.build(x)
            yield self._objective or self._loss_config.build_objective(network, y)
        except BaseException:
            self._network = previous_network
            raise

    def _run_inference(self, x: Any, postprocessors: Sequence[Postprocessor], *, warn: bool = True) -> Any:
        fast_path = self._objective and (self._fast_path or self._create_fast_path())
        x = x if type(x) is np.ndarray else self.model_rows(x)
        if fast_path and (outputs := fast_path.compute_outputs(x)) is not None:
            return postprocessors[0](outputs)
        arrays = self.network.validate_inputs(x)
        results = self._get_predictor().predict(arrays, postprocessors)
        if warn:
            self._warn_if_extrapolating(arrays)
        return _unwrap_single(results)

    def _create_fast_path(self) -> SingleSampleFastPath:
        self._fast_path = SingleSampleFastPath(self.objective, self._execution_config)
        return self._fast_path

    def _get_predictor(self, nodes: tuple[Node, ...] = ()) -> BatchPredictor:
        nodes = nodes or self.network.outputs
        if nodes not in self._predictors:
            self._predictors[nodes] = create_predictor(self.network, nodes, self._execution_config)
        return self._predictors[nodes]

    def _serialize(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Returns the tree of the model file, and the weights in it by name."""
        with import_lock:  # deferred, so that a fit does not import msgspec
            from glassnet.serialization.inference import InferenceState
            from glassnet.serialization.model import ModelState, serialize_model

        state, traced_loss = self.training_state, None if self._objective else self._loss_config.trace(self.network)
        objective = traced_loss.provisional if traced_loss else self.objective
        calibration = self._decision_rule, self.interval_calibration
        inference = InferenceState(objective, traced_loss, self.seed, self.preprocessing, *calibration)
        with state.ema.expose_averages() if state and state.ema else nullcontext():
            model_state = ModelState(inference, self.optimizer, self._ema_decay, state, self.history, self.recording)
            return serialize_model(model_state), dict(self.weights)

    def __reduce_ex__(self, protocol: Any) -> str | tuple[Any, ...]:
        """Pickles and copies contain the model file's tree, so they do not need the code that built the graph."""
        if not isinstance(self._network, Network):
            return super().__reduce_ex__(protocol)
        with import_lock:
            from glassnet.serialization.safetensors_file import FORMAT_VERSION

        return _restore_model, ("This pickled model", FORMAT_VERSION, self._serialize()[0], self._execution_config)

    def __repr__(self) -> str:
        if not isinstance(self._network, Network):
            return f"<Model of {self._network!r}, with no weights yet>"
        return f"<Model of {count_trainable_weights(self._network):,} trainable weights, after {self.step:,} steps>"

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, Any]:
        """A notebook displays the model as its graph."""
        with import_lock:
            from glassnet.report import build_mime_bundle

        return build_mime_bundle(self)


def load(
    path: PathLike, *, backend: Backend | None = None, threads: int | None = None, device: str | None = None
) -> Model:
    """Loads a model file, or the model of a run directory. No code in the file is executed.

    Raises:
        ModelFileError: If the file is damaged, or was written by a newer release.
    """
    with import_lock:
        from glassnet.serialization.safetensors_file import FORMAT_VERSION, read_tree

    execution_config = ExecutionConfig(backend, threads, device)
    return _restore_model(path, FORMAT_VERSION, read_tree(path), execution_config)


def load_for_inference(path: PathLike, execution_config: ExecutionConfig) -> Model:
    """`load` without the optimizer, the history and the recording. The model must not be trained or saved."""
    with import_lock:
        from glassnet.serialization.inference import deserialize_inference_state
        from glassnet.serialization.safetensors_file import FORMAT_VERSION, read_tree, translate_decoding_errors

    tree = read_tree(path)
    with translate_decoding_errors(path, FORMAT_VERSION):
        state, _ = deserialize_inference_state(tree)
    return _restore_inference_state(state, execution_config)


def _restore_model(source: object, version: int, tree: Any, execution_config: ExecutionConfig) -> Model:
    with import_lock:
        from glassnet.serialization.model import deserialize_model
        from glassnet.serialization.safetensors_file import translate_decoding_errors

    with translate_decoding_errors(source, version):
        state = deserialize_model(tree, execution_config)
    model = _restore_inference_state(state.inference, execution_config)
    model.optimizer, model._ema_decay = state.optimizer, state.ema_decay
    model.training_state, model.history, model.recording = state.training_state, state.history, state.recording
    return model


def _restore_inference_state(state: InferenceState, execution_config: ExecutionConfig) -> Model:
    model = Model(state.objective.network, seed=state.seed)
    model._execution_config, model.preprocessing = execution_config, state.preprocessing
    model._decision_rule, model.interval_calibration = state.decision_rule, state.interval_calibration
    if state.traced_loss:
        model._loss_config = state.traced_loss
    else:
        model._objective = state.objective
    return model


def _resolve_optimizer(optimizer: str | optim.Optimizer) -> optim.Optimizer:
    with import_lock:
        from glassnet import optim

    if not isinstance(optimizer, str | optim.Optimizer):
        raise TypeError(
            f"optimizer must be a name such as 'adam', or an instance such as optim.Adam(0.001), got {optimizer!r}."
        )
    return optim.by_name(optimizer) if isinstance(optimizer, str) else optimizer


def _apply_if_finite(postprocess: Postprocessor, outputs: Array) -> Array:
    """An output that has overflowed would otherwise be decoded to an arbitrary label, with no error."""
    if outputs.size and not outputs.max() < np.inf:
        raise ValueError(
            "The network's output is NaN or infinity for some samples of x. Check that they are scaled as in training."
        )
    return postprocess(outputs)


def _unwrap_single(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
