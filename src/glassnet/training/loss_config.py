"""A model's loss arguments, from which its `Objective` is built once the network and the first targets are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glassnet import graph as g
from glassnet import nn
from glassnet.data.scaler import Scaler
from glassnet.graph import Node, ShapeError, Variable
from glassnet.graph.traversal import substitute_nodes
from glassnet.nn.activations import strip_activation
from glassnet.nn.losses import LOSSES, Link, LossFunction, reduce_per_sample, smooth_labels
from glassnet.training.arrays import unpack_parts
from glassnet.training.network import Network
from glassnet.training.objective import LOSS_LAYER, Objective
from glassnet.training.output_inference import infer_output_spec
from glassnet.training.output_spec import OutputSpec
from glassnet.utils.locks import cached_property

OutputDeclarations = Sequence[tuple[Link | None, Any]]
"""The link and the classes of each output, as far as they are known without targets."""


@dataclass(frozen=True)
class TracedLoss:
    """Replaces `LossConfig` in a model that was saved before its first fit."""

    provisional: Objective
    declared: OutputDeclarations

    def build_objective(self, network: Network, y: Any = None) -> Objective:
        objective = self.provisional
        if y is None:
            return objective
        network, targets = _infer_targets(network, self.declared, y, objective.targets[0].scaler)
        pairs = zip(objective.targets, targets, strict=True)
        training_loss, unsmoothed_loss = substitute_nodes(
            [objective.training_loss, objective.unsmoothed_loss],
            {old.placeholder: new.placeholder for old, new in pairs},
        )
        return replace(
            objective, network=network, targets=targets, training_loss=training_loss, unsmoothed_loss=unsmoothed_loss
        )

    def trace(self, network: Network) -> TracedLoss:
        return self


@dataclass(frozen=True)
class LossConfig:
    losses: Sequence[LossFunction]
    loss_weights: Sequence[float] | None
    classes: Any
    label_smoothing: float
    l2: float
    l2_mean: float
    target_scaler: Scaler | None

    def __getstate__(self) -> dict[str, Any]:
        """Built-in losses are pickled by name, because their formulas are lambdas."""
        losses = [_get_loss_name(loss) if loss in LOSSES.values() else loss for loss in self.losses]
        return self.__dict__ | {"losses": losses}

    def __setstate__(self, state: dict[str, Any]) -> None:
        losses = [LOSSES[loss] if isinstance(loss, str) else loss for loss in state["losses"]]
        self.__dict__.update(state, losses=losses)

    def trace(self, network: Network) -> TracedLoss:
        declared = self._declare_outputs(network)
        declared = [(link, None if classes is None else np.asarray(classes)) for link, classes in declared]
        return TracedLoss(self.build_objective(network), declared)

    def strip_output_activation(self, network: Network) -> Network:
        """Returns the network, ending in logits wherever its loss is known to expect them."""
        links = [link for link, _ in self._declare_outputs(network)]
        for output, link in zip(network.outputs, links, strict=True):
            if link == "sigmoid" and strip_activation(output, "softmax") is not output:
                raise ValueError(
                    f"{f'Layer {output.layer!r}' if output.layer else 'The network'} ends in a softmax, but this loss "
                    "applies a sigmoid to each output. Remove the softmax, or use loss='cross_entropy'."
                )
        return network.strip_links(links)

    def build_objective(self, network: Network, y: Any = None) -> Objective:
        outputs, (losses, loss_weights) = network.outputs, self._broadcast_to_outputs(network)
        network, targets = _infer_targets(network, self._declare_outputs(network), y, self.target_scaler)
        quantiles = [loss.quantile if isinstance(loss, nn.Loss) else None for loss in losses]
        targets = tuple(replace(target, quantile=value) for target, value in zip(targets, quantiles, strict=True))
        links = [target.link for target in targets]
        if self.target_scaler and links != ["identity"]:
            raise ValueError("target_scaler is supported only for a regression with one output.")
        if self.label_smoothing and set(links) == {"identity"}:
            raise ValueError(
                "label_smoothing is supported only for classification, but this model is a regression. Omit it."
            )

        def build_total_loss(smoothing: Node | None) -> Node:
            terms = [_build_loss(*arguments, smoothing) for arguments in zip(losses, outputs, targets, strict=True)]
            terms = [term if weight == 1 else weight * term for term, weight in zip(terms, loss_weights, strict=True)]
            return sum(terms[1:], terms[0])

        with g.layer_scope(LOSS_LAYER, LOSS_LAYER):
            training_loss = unsmoothed_loss = build_total_loss(None)
            smoothing = self._hyperparameters["label_smoothing"] if self.label_smoothing else None
            if network.member_outputs is not None:
                training_loss = _build_loss(losses[0], network.member_outputs, targets[0], smoothing, is_ensemble=True)
            elif smoothing is not None:
                training_loss = build_total_loss(smoothing)
            kernels = nn.kernels(network.weights.values())
            penalties = [
                nn.l2_penalty(kernels, self._hyperparameters[name], mean=name == "l2_mean")
                for name in ("l2", "l2_mean")
                if getattr(self, name)
            ]
            penalty = sum(penalties[1:], penalties[0]) if penalties else None
        loss_name = ", ".join(map(_get_loss_name, self.losses))
        return Objective(network, targets, training_loss, unsmoothed_loss, penalty, loss_name)

    def _broadcast_to_outputs(self, network: Network) -> tuple[Sequence[LossFunction], Sequence[float]]:
        count = len(network.outputs)
        losses = list(self.losses) * count if len(self.losses) == 1 else self.losses
        loss_weights = self.loss_weights or [1.0] * count
        if len(losses) != count or len(loss_weights) != count:
            raise ValueError(
                f"The network has {count} outputs, so loss must have 1 or {count} entries, and loss_weights {count}."
            )
        return losses, loss_weights

    def _declare_outputs(self, network: Network) -> OutputDeclarations:
        links = [loss.link if isinstance(loss, nn.Loss) else None for loss in self._broadcast_to_outputs(network)[0]]
        classes = [None] * len(links) if self.classes is None else unpack_parts(self.classes, len(links), "classes")
        return list(zip(links, classes, strict=True))

    @cached_property
    def _hyperparameters(self) -> dict[str, Variable]:
        """Shared by every objective that is built, so that a value assigned before the first fit persists."""
        with g.layer_scope(LOSS_LAYER, LOSS_LAYER):
            return {
                "label_smoothing": Variable(self.label_smoothing, "label_smoothing", trainable=False, role="fraction"),
                "l2": Variable(self.l2, "l2", trainable=False, role="l2_strength"),
                "l2_mean": Variable(self.l2_mean, "l2_mean", trainable=False, role="l2_strength"),
            }


def _infer_targets(
    network: Network, declared: OutputDeclarations, y: Any, scaler: Scaler | None
) -> tuple[Network, tuple[OutputSpec, ...]]:
    """Also strips each inferred link from the network. A custom loss keeps the output that it was written for."""
    parts = [None] * len(declared) if y is None else unpack_parts(y, len(declared), "y")
    targets = tuple(
        infer_output_spec(output, network.inputs, link, part, classes, scaler)
        for output, (link, classes), part in zip(network.outputs, declared, parts, strict=True)
    )
    inferred_links = [None if link else target.link for (link, _), target in zip(declared, targets, strict=True)]
    return network.strip_links(inferred_links), targets


def _get_loss_name(loss: LossFunction) -> str:
    function_name = getattr(loss.formula if isinstance(loss, nn.Loss) else loss, "__name__", "custom")
    return next((name for name, built_in in LOSSES.items() if built_in is loss), function_name)


def _build_loss(
    loss: LossFunction, output: Node, target: OutputSpec, smoothing: Node | None, *, is_ensemble: bool = False
) -> Node:
    labels: Node = target.placeholder
    if smoothing is not None and target.link != "identity":
        labels = smooth_labels(labels, smoothing, target.link)
    values = (loss.formula if isinstance(loss, nn.Loss) else loss)(output, labels[:, None] if is_ensemble else labels)
    if not isinstance(values, Node) or values.shape[:1] not in ((), (None,)):
        raise ShapeError(f"A loss must return a node that is a scalar or has a batch dimension, got {values!r}.")
    # An ensemble's losses pass through the shape (batch_size, member_count), where held-out samples are masked.
    return reduce_per_sample(g.mean(values, 2) if is_ensemble and values.ndim > 2 else values)
