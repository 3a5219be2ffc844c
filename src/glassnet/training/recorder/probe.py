"""Measures every node for given weights and samples, on NumPy, with no compilation and no side effects."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from glassnet import graph as g
from glassnet.backends import Function, evaluate
from glassnet.backends.array import limit_blas_to_one_thread
from glassnet.graph import Constant, Node, Placeholder, Variable
from glassnet.graph import primitives as p
from glassnet.graph.embedding import EmbeddingBag
from glassnet.graph.node import Array
from glassnet.graph.traversal import replace_inputs, rewrite_graph, sort_topologically, substitute_nodes
from glassnet.nn.activations import TRAITS
from glassnet.recording import GraphSummary, statistics
from glassnet.recording.graph_summary import LINEAR_LAYER_KINDS, NodeRole
from glassnet.recording.snapshots import Measurement
from glassnet.training.ensemble import select_members
from glassnet.training.objective import LOSS_LAYER, EncodedData, Objective
from glassnet.training.recorder.activation_patterns import find_activations
from glassnet.training.recorder.graph_summarizer import GraphSummarizer
from glassnet.utils.locks import cached_property

VariableValues = Mapping[Variable, Array]
_LARGE_KERNEL_DIMENSION = 256
_MIN_DEAD_UNIT_BATCH_SIZE = 8


class Probe:
    """The forward graph in training mode, with dropout and augmentation disabled."""

    def __init__(self, objective: Objective) -> None:
        self.objective, network = objective, objective.network
        self._bound_nodes = [spec.values for spec in network.inputs] + [spec.placeholder for spec in objective.targets]
        names = [spec.placeholder.name or "x" for spec in network.inputs]
        names += [f"y_{index + 1}" if len(objective.targets) > 1 else "y" for index in range(len(objective.targets))]
        self._placeholders = [
            Placeholder(node.shape, node.dtype, name) for node, name in zip(self._bound_nodes, names, strict=True)
        ]
        self._input_placeholders = self._placeholders[: len(network.inputs)]
        self._sample_weights = Placeholder((None,))
        self._operation_names: dict[Node, str] = {}
        bindings = dict(zip(self._bound_nodes, self._placeholders, strict=True))
        roots = substitute_nodes([*network.outputs, objective.training_loss], bindings)
        rewritten = rewrite_graph(roots, self._remove_randomness)
        *outputs, sample_losses = (rewritten[root] for root in roots)
        with g.layer_scope(LOSS_LAYER, LOSS_LAYER):
            self._loss = g.mean(sample_losses * self._sample_weights)

        nodes = sort_topologically([*self._input_placeholders, *outputs, sample_losses], _get_value_inputs)
        edges = {node: _get_value_inputs(node) for node in nodes} | {self._loss: [sample_losses]}
        self._nodes = list(edges)
        # The clipping with which an embedding finds its rows is no activation.
        self._activations = find_activations(
            [node for node in edges if node.layer_kind not in (LOSS_LAYER, "embedding")]
        )
        self._trained_nodes = _find_trained_nodes(edges)
        node_names: dict[Node, str] = dict(zip(self._placeholders, names, strict=True))
        node_names.update((weight, name) for name, weight in network.weights.items())
        roles = {node: self._get_role(node, bool(inputs)) for node, inputs in edges.items()}
        summarizer = GraphSummarizer(edges, roles, self._trained_nodes, self._activations)
        self.graph_summary = summarizer.build_summary(node_names, self._operation_names | {self._loss: "mean"})
        self._layer_outputs = {self._nodes[layer.output] for layer in self.graph_summary.layers}
        self._variables = g.variables(self._loss)
        self._converted_batches: WeakKeyDictionary[EncodedData, list[Array]] = WeakKeyDictionary()

    def _remove_randomness(self, node: Node, inputs: list[Node]) -> Node:
        """A rewrite rule that drops assignments, and replaces each stochastic training branch with an identity."""
        if isinstance(node.primitive, p.WithAssign):
            return inputs[0]
        if not isinstance(node.primitive, p.TrainingModeSelect):
            return replace_inputs(node, inputs)
        training, inference = inputs
        shared_nodes = set(sort_topologically([inference]))
        branch = sort_topologically([training], lambda member: () if member in shared_nodes else member.inputs)
        if not any(isinstance(member.primitive, p.Uniform) and member not in shared_nodes for member in branch):
            return training
        with g.layer_scope(node.layer, node.layer_kind):
            identity = Node(p.ReshapeLike(), inference, inference)
        self._operation_names[identity] = "augment" if node.layer_kind == "augment" else "dropout"
        return identity

    def _get_role(self, node: Node, has_inputs: bool) -> NodeRole:
        if isinstance(node, Placeholder):
            return "input" if node in self._input_placeholders else "target"
        if isinstance(node, Variable):
            return "weight" if node.trainable else "fixed"
        return "operation" if has_inputs else "constant"

    def convert_batch(self, batch: EncodedData) -> list[Array]:
        """Each input as the network receives it, followed by each target as the loss receives it."""
        if batch not in self._converted_batches:
            bindings = self.objective.create_bindings(self.objective.get_feed_dtypes(batch))
            feed = zip([binding.placeholder for binding in bindings], [*batch.x, *batch.y], strict=True)
            self._converted_batches[batch] = evaluate([binding.replacement for binding in bindings], dict(feed))
        return self._converted_batches[batch]

    @cached_property
    def _gradient_factors(self) -> dict[Node, tuple[Node, ...]]:
        """Each node's gradient. For a large kernel, the two matmul operands, which suffice to compute the norm."""
        nodes = [node for node in self._nodes if node in self._trained_nodes]
        factors = {}
        for node, gradient in zip(nodes, g.grad(self._loss, nodes), strict=True):
            is_large = all(size and size > _LARGE_KERNEL_DIMENSION for size in node.shape)
            factors[node] = gradient.inputs if is_large and gradient.primitive == p.Matmul(True, False) else (gradient,)
        return factors

    @cached_property
    def _computed_nodes(self) -> list[Node]:
        operations = [node for node in self._nodes if node.inputs]
        gradients = [factor for factors in self._gradient_factors.values() for factor in factors]
        return list(dict.fromkeys(operations + gradients))

    @cached_property
    def _function(self) -> Function:
        bindings: dict[Node, Node] = {node: Placeholder(node.shape, node.dtype) for node in self._variables}
        inputs = [*self._placeholders, self._sample_weights, *bindings.values()]
        return Function(inputs, substitute_nodes(self._computed_nodes, bindings), backend="array")

    def measure_nodes(self, variable_values: VariableValues, batch: EncodedData) -> Measurement:
        arrays = self.convert_batch(batch)
        weights = np.ones(len(batch), np.float32) if batch.weights is None else batch.weights
        results = self._function(*arrays, weights, *(variable_values[variable] for variable in self._variables))
        values = dict(zip([*self._placeholders, *self._computed_nodes], [*arrays, *results], strict=True))
        values.update(variable_values.items())
        with limit_blas_to_one_thread():  # its other threads would compete with those of the fit
            node_statistics = [self._compute_statistics(node, values, len(batch)) for node in self._nodes]
        return float(values[self._loss]), node_statistics

    def compute_outputs(self, variable_values: VariableValues, batch: EncodedData) -> Array:
        """The network's first output in inference mode."""
        network = self.objective.network
        if batch.members is None or network.member_outputs is None:
            return self._evaluate_node(network.outputs[0], self._bound_nodes, variable_values, batch)
        member_outputs = self._evaluate_node(network.member_outputs, self._bound_nodes, variable_values, batch)
        return select_members(member_outputs, batch.members)

    def compute_first_kernel_inputs(self, variable_values: VariableValues, batch: EncodedData) -> Array | None:
        """The input of the first trained matmul or convolution that is not computed from embeddings alone."""
        for node in self._nodes:
            is_trained_linear = node.primitive.label in LINEAR_LAYER_KINDS and node in self._trained_nodes
            if is_trained_linear and node.inputs[0].shape[0] is None and not _is_embedded(node.inputs[0]):
                return self._evaluate_node(node.inputs[0], self._placeholders, variable_values, batch)
        return None

    def _evaluate_node(
        self, node: Node, sources: Sequence[Node], variable_values: VariableValues, batch: EncodedData
    ) -> Array:
        feed = dict(zip(sources, self.convert_batch(batch), strict=True))
        feed.update(variable_values.items())
        return evaluate([node], feed)[0]

    def _compute_statistics(self, node: Node, values: Mapping[Node, Array], batch_size: int) -> dict[str, float]:
        if isinstance(node, Constant) or not values[node].size:
            return {}
        is_weight = isinstance(node, Variable) and node.trainable
        with_quantiles = is_weight or node in self._layer_outputs
        results = statistics.summarize_distribution(values[node], with_quantiles=with_quantiles)
        match [values[factor] for factor in self._gradient_factors.get(node, ())]:
            case [gradient]:
                results["gradient"] = statistics.compute_norm(gradient)
            case [left, right]:
                results["gradient"] = statistics.compute_matmul_norm(left, right)
        if isinstance(node, Variable) and node.trainable and node.role == "kernel":
            results["distinct"] = statistics.compute_unique_unit_fraction(values[node])
        if (activation := self._activations.get(node)) and activation.input in values:
            inputs, traits = values[activation.input], TRAITS[activation.name]
            if traits.dead_below is not None and batch_size >= _MIN_DEAD_UNIT_BATCH_SIZE:
                results["dead"] = statistics.compute_dead_fraction(inputs, traits.dead_below)
            if traits.saturation_threshold is not None:
                results["saturated"] = statistics.compute_saturated_fraction(inputs, traits.saturation_threshold)
        return results


def summarize_graph(objective: Objective) -> GraphSummary:
    """The nodes and layers that a recording of `objective` would have. It needs no data."""
    return Probe(objective).graph_summary


def _get_value_inputs(node: Node) -> list[Node]:
    """The inputs of `node`, without those of which it reads only the shape."""
    inputs = list(node.inputs)
    del inputs[node.primitive.shape_inputs]
    return inputs


def _is_embedded(node: Node) -> bool:
    """Whether the data reaches `node` only through `embedding_bag`, so that its scale is that of the table."""
    sources = sort_topologically([node], lambda x: () if isinstance(x.primitive, EmbeddingBag) else x.inputs)
    return not any(isinstance(source, Placeholder) and source.dtype == "float32" for source in sources) and any(
        isinstance(source.primitive, EmbeddingBag) for source in sources
    )


def _find_trained_nodes(edges: Mapping[Node, Sequence[Node]]) -> set[Node]:
    """The trainable weights, and the nodes on gradient paths to them from the last node, which is the loss."""
    weights = {node for node in edges if isinstance(node, Variable) and node.trainable}
    dependents: set[Node] = set(weights)
    for node, inputs in edges.items():
        is_differentiable = node.dtype == "float32" and node.primitive.label not in ("stop_gradient", "floor")
        if is_differentiable and not dependents.isdisjoint(inputs):
            dependents.add(node)
    reachable = sort_topologically(list(edges)[-1:], lambda node: edges[node] if node in dependents else ())
    return dependents.intersection(reachable) | weights
