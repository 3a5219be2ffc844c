"""`Recipe`: the hyperparameters of a network and its training, as a serializable value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from glassnet import optim
from glassnet.nn.losses import LOSSES, as_loss
from glassnet.optim.registry import OPTIMIZERS
from glassnet.optim.schedules import SCHEDULES
from glassnet.training.fit_config import DEFAULT_EPOCHS, DEFAULT_VALIDATION_SPLIT
from glassnet.utils.json_schema import Key
from glassnet.utils.validation import canonicalize_name, lookup_by_name


@dataclass(frozen=True)
class Stage:
    """`repeats` convolutions with the same hyperparameters, followed by 2×2 max pooling."""

    filters: Annotated[int, Key("filters")]
    size: Annotated[int, Key("size")] = 3
    padding: Annotated[str, Key("padding")] = "same"
    repeats: Annotated[int, Key("repeats")] = 1
    strides: Annotated[int, Key("strides")] = 1


@dataclass(frozen=True)
class Change:
    """New hyperparameter values, which apply once `step` steps are complete. `None` leaves a value unchanged."""

    step: Annotated[int, Key("step")]
    learning_rate: Annotated[float | None, Key("learning_rate")] = None
    dropout: Annotated[float | None, Key("dropout")] = None


@dataclass(frozen=True)
class Recipe:
    """Convolutional stages, hidden dense layers, and an output layer whose width depends on the data.

    The field names are public: they are the names in `--set` and in the output of `--json`.
    """

    name: Annotated[str, Key("name")]
    description: Annotated[str, Key("description")] = ""
    scaling: Annotated[str, Key("scaling")] = "standard"
    """For tables: "robust", "standard" or "none". All but the last also standardize the targets of a regression."""
    gain_pace: Annotated[float, Key("gain_pace")] = 0.0
    """If positive, each scaled feature gets a learned scale, with this multiplier on its learning rate."""
    stages: Annotated[tuple[Stage, ...], Key("stages")] = ()
    hidden: Annotated[tuple[int, ...], Key("hidden")] = ()
    activation: Annotated[str, Key("activation")] = "relu"
    normalization: Annotated[str, Key("normalization")] = "none"
    dropout: Annotated[float, Key("dropout")] = 0.0
    """The dropout rate after each hidden dense layer."""
    init: Annotated[str | None, Key("init")] = None
    """An initializer's name, "normal:STDDEV" or "truncated_normal:STDDEV". The default depends on `activation`."""
    output_init: Annotated[str | None, Key("output_init")] = None
    bias_init: Annotated[float, Key("bias_init")] = 0.0
    augment: Annotated[Mapping[str, Any], Key("augment")] = field(default_factory=dict)
    """The arguments of `nn.Augment`."""
    loss: Annotated[str, Key("loss")] = "cross_entropy"
    """In a regression, a classification loss is replaced by "squared_error"."""
    label_smoothing: Annotated[float, Key("label_smoothing")] = 0.0
    l2: Annotated[float, Key("l2")] = 0.0
    l2_mean: Annotated[float, Key("l2_mean")] = 0.0
    class_weight: Annotated[str | None, Key("class_weight")] = None
    optimizer: Annotated[str, Key("optimizer")] = "adam"
    optimizer_settings: Annotated[Mapping[str, Any], Key("optimizer_settings")] = field(default_factory=dict)
    learning_rate: Annotated[float | None, Key("learning_rate")] = None
    """The peak of the schedule. Defaults to the learning rate of `optim.by_name(optimizer)`."""
    schedule: Annotated[str, Key("schedule")] = "constant"
    average: Annotated[float | None, Key("average")] = None
    batch_size: Annotated[int, Key("batch_size")] = 100
    epochs: Annotated[int | None, Key("epochs")] = None
    steps: Annotated[int | None, Key("steps")] = None
    validation_split: Annotated[float, Key("validation_split")] = 0.0
    keep_best: Annotated[bool, Key("keep_best")] = False
    """Whether to restore the weights with the lowest validation loss."""
    plots_test: Annotated[bool, Key("plots_test")] = False
    """Whether to evaluate the test set during training, as the classic tutorials do. It is only plotted."""
    evaluate_every: Annotated[int | None, Key("evaluate_every")] = None
    threshold: Annotated[float | str | None, Key("threshold")] = None
    """For two classes, the model's decision threshold: a probability, or a metric as for `Model.tune_threshold`."""
    positive_class: Annotated[str | None, Key("positive_class")] = None
    """The name of the class that `threshold` and the average precision refer to. By default, the second."""
    early_stopping: Annotated[bool, Key("early_stopping")] = False
    """With `keep_best`, whether to evaluate at geometric intervals, and stop once the validation loss rises."""
    members: Annotated[int, Key("members")] = 0
    """The number of a table's networks with embeddings, or of heads on a backbone. 0 is one plain network."""
    embedding_size: Annotated[int, Key("embedding_size")] = 4
    """The length of each column's vector in a member."""
    bins: Annotated[int, Key("bins")] = 46
    """The number of quantile bins of a numeric embedding."""
    link: Annotated[str, Key("link")] = "identity"
    """How a regression's output becomes a prediction: "identity", "nonnegative" or "log"."""
    quantile: Annotated[float, Key("quantile")] = 0.5
    """The quantile that the loss "quantile" predicts."""
    clip_targets: Annotated[bool, Key("clip_targets")] = False
    """For a table's regression, whether to clip a few isolated targets that no feature accounts for."""
    backbone: Annotated[str | None, Key("backbone")] = None
    """For images, the name of an `nn.pretrained` layer, whose features are the input of the dense layers."""
    backbone_directory: Annotated[str | None, Key("backbone_directory")] = None
    """A directory with the backbone's weights, instead of the download."""
    fine_tune: Annotated[bool, Key("fine_tune")] = False
    """Whether to train the backbone after the dense layers. `augment` then applies to that stage alone."""
    fine_tune_epochs: Annotated[int | None, Key("fine_tune_epochs")] = None
    fine_tune_learning_rate: Annotated[float | None, Key("fine_tune_learning_rate")] = None
    skips: Annotated[tuple[int, ...], Key("skips")] = ()
    """The blocks that a skip connection bypasses, as indices from 0 into `stages` followed by `hidden`."""
    changes: Annotated[tuple[Change, ...], Key("changes")] = ()
    """Changes of the learning rate and of the dropout rate during training."""
    stop_step: Annotated[int | None, Key("stop_step")] = None
    """The step after which training stops. Unlike `steps`, it does not shorten the schedule."""

    def overridden(self, **hyperparameters: Any) -> Recipe:
        """Returns a copy with the `hyperparameters` that are not `None`, and resets those that depend on them."""
        overrides = {name: value for name, value in hyperparameters.items() if value is not None}
        resets: dict[str, Any] = {}
        if "epochs" in overrides or "steps" in overrides:
            resets |= {"epochs": None, "steps": None, "early_stopping": False}
        if "init" in overrides:
            resets["output_init"] = None
        if (overrides.get("keep_best") or overrides.get("fine_tune")) and not self.validation_split:
            resets["validation_split"] = DEFAULT_VALIDATION_SPLIT
        if overrides.get("fine_tune") or (self.backbone and overrides.get("normalization", "none") != "none"):
            resets["members"] = 0
        if "l2" in overrides:
            resets["l2_mean"] = 0.0
        optimizer = canonicalize_name("optimizer", overrides.get("optimizer", self.optimizer), OPTIMIZERS)
        if optimizer != canonicalize_name("optimizer", self.optimizer, OPTIMIZERS):
            resets |= {"learning_rate": None, "optimizer_settings": {}}
            if not isinstance(optim.by_name(optimizer), optim.Adam):
                resets["gain_pace"] = 0.0  # the feature scales diverge if updates grow with the gradient
        return replace(self, **resets | overrides)

    def apply_changes(self, step: int) -> Recipe:
        """Returns a copy without `changes`, with the values that are in effect once `step` steps are complete."""
        recipe = replace(self, changes=())
        for change in sorted(self.changes, key=lambda change: change.step):
            if change.step <= step:
                recipe = recipe.overridden(learning_rate=change.learning_rate, dropout=change.dropout)
        return recipe

    @property
    def has_dropout(self) -> bool:
        """Whether the dropout rate is positive at any step."""
        return bool(self.dropout) or any(change.dropout for change in self.changes)

    @property
    def changes_dropout(self) -> bool:
        return any(change.dropout is not None for change in self.changes)

    @property
    def epoch_count(self) -> int:
        """The number of epochs if `steps` is not set."""
        return self.epochs or DEFAULT_EPOCHS

    def count_processed_samples(self, train_size: int) -> int:
        """Returns the number of samples in all batches of a fit to `train_size` samples."""
        return self.steps * min(self.batch_size, train_size) if self.steps else self.epoch_count * train_size

    @property
    def has_regression_loss(self) -> bool:
        regression_losses = [loss for loss in LOSSES.values() if loss.link == "identity"]
        return self.loss == "quantile" or as_loss(self.loss) in regression_losses

    @property
    def regression_loss(self) -> str:
        return self.loss if self.has_regression_loss else "squared_error"

    @property
    def predicted_quantile(self) -> float | None:
        """The quantile of the target that the loss estimates, or `None` if it estimates the mean or a class."""
        return {"quantile": self.quantile, "absolute_error": 0.5}.get(self.loss)

    @property
    def peak_learning_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        learning_rate = optim.by_name(self.optimizer).learning_rate
        assert not callable(learning_rate)
        return learning_rate

    def make_optimizer(self) -> optim.Optimizer:
        schedule = lookup_by_name("schedule", self.schedule, SCHEDULES)(self.peak_learning_rate)
        return optim.by_name(self.optimizer, learning_rate=schedule, **self.optimizer_settings)
