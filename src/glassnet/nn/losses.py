"""Losses, and the L2 penalty. Classification losses take logits."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from glassnet import graph as g
from glassnet.graph import Constant, Node, ShapeError, Variable
from glassnet.graph.node import Operand, as_node
from glassnet.graph.shapes import require_static_shape
from glassnet.nn.activations import log_softmax, softmax, softplus, strip_activation
from glassnet.utils.validation import lookup_by_name, validate_float

LossFunction = Callable[[Node, Node], Node]
Link = Literal["softmax", "sigmoid", "identity"]


@dataclass(frozen=True)
class Loss:
    """A loss function, and the link that converts the network's outputs to predictions.

    `formula` takes outputs and targets of equal shape. Its result is averaged over all axes but the first. If the
    outputs are already the result of the link, `formula` receives the logits.

    >>> float(nn.cross_entropy(gn.constant([[1000.0, -1000.0]]), [1]).eval())
    2000.0
    """

    formula: LossFunction
    link: Link
    quantile: float | None = None
    """The quantile of the targets that a regression estimates with this loss, or `None` for their mean."""

    def __call__(
        self, outputs: Node, targets: Operand, *, weights: Operand | None = None, label_smoothing: Operand | None = None
    ) -> Node:
        """Returns the mean of the per-sample losses, each multiplied by its entry of `weights`."""
        losses = self.compute_sample_losses(outputs, targets, label_smoothing)
        return g.mean(losses if weights is None else losses * weights)

    def compute_sample_losses(self, outputs: Node, targets: Operand, label_smoothing: Operand | None = None) -> Node:
        """Returns shape (batch,). `targets` has the shape of `outputs`; labels and scalars omit the last axis."""
        targets = as_node(targets)
        if outputs.ndim and targets.ndim == outputs.ndim - 1:
            (output_size,) = require_static_shape(outputs.shape[-1:])
            are_scalars = output_size == 1 or self.link == "identity"
            targets = targets[..., None] if are_scalars else _encode_one_hot(targets, output_size)
        if targets.shape[1:] != outputs.shape[1:] or targets.ndim != outputs.ndim:
            raise ShapeError(
                f"The loss got outputs of shape {outputs.shape} and targets of shape {targets.shape}. "
                "The last layer must have one unit for each class or target."
            )
        targets = as_node(targets, "float32")
        if label_smoothing is not None:
            targets = smooth_labels(targets, as_node(label_smoothing), self.link)
        return reduce_per_sample(self.formula(strip_activation(outputs, self.link), targets))


def _encode_one_hot(labels: Node, class_count: int) -> Node:
    """An invalid label would silently have zero loss, so it raises if it is a constant, and else encodes as NaN."""
    if isinstance(labels, Constant) and (invalid := np.setdiff1d(labels.value, range(class_count))).size:
        raise ValueError(f"With {class_count} outputs, labels must be in [0, {class_count - 1}], got {invalid[0]:g}.")
    labels = labels[..., None]
    is_valid = g.equal(g.clip(g.floor(labels), 0, class_count - 1), labels)
    return g.where(is_valid, g.equal(labels, np.arange(class_count)), np.nan)


def smooth_labels(targets: Node, smoothing: Node, link: Link) -> Node:
    """Interpolates between the targets and the uniform distribution over the classes (Szegedy et al., 2016)."""
    return targets * (1 - smoothing) + smoothing / (g.size(targets, -1) if link == "softmax" else 2)


def reduce_per_sample(losses: Node) -> Node:
    return g.mean(losses, range(1, losses.ndim)) if losses.ndim > 1 else losses


cross_entropy = Loss(lambda logits, targets: -g.sum(targets * log_softmax(logits), -1), "softmax")
binary_cross_entropy = Loss(lambda logits, targets: softplus(logits) - targets * logits, "sigmoid")
softmax_squared_error = Loss(lambda logits, targets: g.sum(g.square(softmax(logits) - targets), -1), "softmax")
squared_error = Loss(lambda outputs, targets: g.square(outputs - targets), "identity")
absolute_error = Loss(lambda outputs, targets: g.abs(outputs - targets), "identity", quantile=0.5)
poisson = Loss(lambda means, counts: 2 * (counts * (_log(counts) - _log(means)) - counts + means), "identity")
"""The Poisson deviance. The outputs must be positive, as after `gn.exp`."""


def quantile_loss(quantile: float) -> Loss:
    """The pinball loss, with which a network predicts the value that the fraction `quantile` of the targets is below.

    >>> float(nn.quantile_loss(0.75)(gn.constant([[0.0], [0.0]]), [4.0, -4.0]).eval())
    2.0
    """
    quantile = validate_float("quantile", quantile, positive=True, upper_bound=1)

    def compute_pinball_loss(outputs: Node, targets: Node) -> Node:
        return g.maximum(quantile * (targets - outputs), (quantile - 1) * (targets - outputs))

    compute_pinball_loss.__name__ = "quantile"
    return Loss(compute_pinball_loss, "identity", quantile)


def _log(x: Node) -> Node:
    return g.log(x + 1e-30)  # finite for a count of 0


LOSSES = {
    "cross_entropy": cross_entropy,
    "binary_cross_entropy": binary_cross_entropy,
    "softmax_squared_error": softmax_squared_error,
    "squared_error": squared_error,
    "absolute_error": absolute_error,
    "poisson": poisson,
}
_KERAS_NAMES = {
    **dict.fromkeys(["categorical_crossentropy", "sparse_categorical_crossentropy"], cross_entropy),
    **dict.fromkeys(["mse", "mean_squared_error"], squared_error),
    **dict.fromkeys(["mae", "mean_absolute_error"], absolute_error),
}


def as_loss(loss: str | LossFunction) -> LossFunction:
    return loss if callable(loss) else lookup_by_name("loss", loss, LOSSES, _KERAS_NAMES)


def kernels(variables: Iterable[Variable]) -> list[Variable]:
    """The trainable variables with the role "kernel", to which the L2 penalty applies."""
    return [variable for variable in variables if variable.trainable and variable.role == "kernel"]


def l2_penalty(weights: Iterable[Node], strength: Operand, *, mean: bool = False) -> Node:
    """strength·½·Σw². With `mean` it is divided by the number of weights, so it does not grow with layer width."""
    weights = list(weights)
    if not weights:
        return g.constant(0.0)
    squares = [g.sum(g.square(weight)) for weight in weights]
    element_count = sum(g.size(weight) for weight in weights) if mean else 1
    return as_node(strength) * 0.5 / element_count * sum(squares[1:], squares[0])
