"""The tensors that hold a function's variables."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeVar, cast

from glassnet.backends.array.multi_tensor import FlatVariable
from glassnet.backends.array.namespace import ArrayNamespace, Tensor
from glassnet.compiler.lowered_primitives import get_shape
from glassnet.graph.node import Array, Constant, Node, Variable
from glassnet.utils.locks import create_fork_safe_lock

LeafT = TypeVar("LeafT", Variable, Constant)
_get_version = operator.attrgetter("version")


class VariableBuffers:
    """Each variable has a fixed address, as a CUDA graph requires. Values are downloaded only when they are read.

    A call holds `lock`, and enters the buffers as a context manager, which synchronizes them with the variables.
    """

    def __init__(
        self,
        namespace: ArrayNamespace,
        nodes: Sequence[Node],
        updates: Mapping[Node, Node],
        leaves: Mapping[Node, Node],
    ) -> None:
        """Allocates a tensor for each key of `updates`, and for each variable among `nodes`.

        `leaves` maps each parameter of a shared plan to the variable or constant that has its value.
        """
        self._leaves = leaves
        self.namespace = namespace
        self.lock = create_fork_safe_lock()
        self.tensors: dict[Node, Tensor] = {}
        for node in updates:
            self._allocate_buffer(node)
        self.update_targets = [self.tensors[node] for node in updates]
        self.updated_variables = {
            self.get_leaf(node): partial(_download_value, namespace, self.lock, tensor)
            for node, tensor in self.tensors.items()
            if isinstance(node, Variable)
        }
        """Maps each updated variable to a function that downloads its value."""
        for node in nodes:
            if isinstance(node, Variable) and node not in self.tensors:
                self._allocate_buffer(node)
        self.upload_count = 0
        self._variable_tensors = {
            self.get_leaf(x): tensor for x, tensor in self.tensors.items() if isinstance(x, Variable)
        }
        self._versions = dict.fromkeys(self._variable_tensors, 0)

    def get_leaf(self, node: LeafT) -> LeafT:
        """Returns the variable or constant that has the value of `node`."""
        return cast(LeafT, self._leaves.get(node, node))

    def __enter__(self) -> None:
        """Uploads each variable that has changed since the last call."""
        if list(map(_get_version, self._versions)) == list(self._versions.values()):
            return  # the common case, which this checks much faster than the loop
        for variable, version in self._versions.items():
            if variable.version != version:
                self.upload_count += 1
                self._variable_tensors[variable][...] = self.namespace.upload(variable.value)
                self._versions[variable] = variable.version

    def __exit__(self, *_: object) -> None:
        """Makes the next read of each updated variable download it from these buffers."""
        for variable, download_value in self.updated_variables.items():
            variable.set_lazy_value(download_value)
            self._versions[variable] = variable.version

    def _allocate_buffer(self, node: Node) -> None:
        self.tensors[node] = remainder = self.namespace.zeros(get_shape(node), node.dtype)
        for member in node.members if isinstance(node, FlatVariable) else ():
            size = math.prod(get_shape(member))
            self.tensors[member], remainder = remainder[:size].reshape(member.shape), remainder[size:]


def _download_value(namespace: ArrayNamespace, lock: threading.RLock, tensor: Tensor) -> Array:
    with lock:
        return namespace.download(namespace.copy(tensor))
