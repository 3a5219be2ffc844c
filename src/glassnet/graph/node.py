"""Nodes: a primitive applied to other nodes. There is no graph object; a node references its inputs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import EllipsisType
from typing import Any, Literal, TypeAlias, cast, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from glassnet.graph import primitives as p
from glassnet.graph.primitives import DType, Primitive
from glassnet.graph.shapes import Shape, ShapeError
from glassnet.utils.providers import get_provider

Array: TypeAlias = NDArray[Any]
Operand: TypeAlias = "Node | ArrayLike"
Index: TypeAlias = int | slice | EllipsisType | None

VariableRole: TypeAlias = Literal[
    "kernel",  # subject to the L2 penalty
    "embedding",  # an optimizer updates only the rows that `embedding_bag` selects
    "bias",
    "scale",  # a normalization layer's gamma
    "dropout_rate",  # in [0, 1)
    "l2_strength",  # at least 0
    "fraction",  # any other value in [0, 1), such as a momentum
    "nonnegative",  # any other value of at least 0, such as a moving variance
    "other",
]
VARIABLE_ROLES: tuple[VariableRole, ...] = get_args(VariableRole)
_DEFAULT_ROLES: dict[int, VariableRole] = {0: "other", 1: "bias"}  # by ndim

_DTYPES_BY_CHAR: dict[str, DType] = {"?": "bool", "B": "uint8"}
_PROMOTION_ORDER: list[DType] = ["bool", "uint8", "int32", "float32"]
_ELEMENTWISE_PRIMITIVES = {function: p.Elementwise(function) for function in p.FUNCTIONS}
_get_shape, _get_dtype = operator.attrgetter("shape"), operator.attrgetter("dtype")
_current_layer: ContextVar[tuple[str | None, str | None]] = ContextVar("layer", default=(None, None))


class layer_scope:
    """Sets `layer` to `name` and `layer_kind` to `kind` on every node created inside the block."""

    # Autodiff enters a scope for every node, and `contextmanager` has three times the overhead of a class.
    def __init__(self, name: str | None, kind: str | None = None) -> None:
        self._layer = name, kind

    def __enter__(self) -> None:
        self._token = _current_layer.set(self._layer)

    def __exit__(self, *_: object) -> None:
        _current_layer.reset(self._token)


def _define_operator(function: str, reflected: bool = False) -> Callable[[Node, Operand], Node]:
    def apply_operator(self: Node, other: Operand) -> Node:
        return apply_elementwise(function, other, self) if reflected else apply_elementwise(function, self, other)

    return apply_operator


class Node:
    """A value in a graph. Operators work as in NumPy, except that `==` compares identity: use `equal`."""

    __array_ufunc__ = None  # makes NumPy defer `array * node` to `__rmul__`

    def __init__(self, primitive: Primitive, *inputs: Node, name: str | None = None) -> None:
        self.primitive = primitive
        self.inputs = inputs
        self.name = name
        self.layer, self.layer_kind = _current_layer.get()
        try:
            self.shape: Shape = primitive.infer_shape(*map(_get_shape, inputs))
        except ShapeError as error:
            raise build_shape_error(primitive.label, inputs, str(error)) from None
        self.dtype: DType = primitive.infer_dtype(*map(_get_dtype, inputs))

    def eval(
        self, feed: Mapping[Node, ArrayLike] | None = None, *, training: bool = False, precision: DTypeLike = np.float32
    ) -> Array:
        """Evaluates the node with NumPy. `feed` maps placeholders or any other nodes to values. Applies no updates."""
        values: list[Array] = get_provider("evaluate")([self], feed or {}, training=training, precision=precision)
        return values[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Node:
        return Node(p.Transpose(tuple(reversed(range(self.ndim)))), self)

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        layer = f" in {self.layer!r}" if self.layer else ""
        return f"<{self.primitive.label}{name} {self.dtype}{list(self.shape)}{layer}>"

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value until it is evaluated. Use gn.where to select between nodes.")

    def __iter__(self) -> Iterator[Node]:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"Cannot iterate over {self}: it has no first axis of static size.")
        return (self[index] for index in range(self.shape[0]))

    __add__, __radd__ = _define_operator("add"), _define_operator("add", reflected=True)
    __sub__, __rsub__ = _define_operator("subtract"), _define_operator("subtract", reflected=True)
    __mul__, __rmul__ = _define_operator("multiply"), _define_operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _define_operator("divide"), _define_operator("divide", reflected=True)
    __lt__, __gt__ = _define_operator("less"), _define_operator("less", reflected=True)
    __le__, __ge__ = _define_operator("less_equal"), _define_operator("less_equal", reflected=True)
    __and__, __rand__ = _define_operator("logical_and"), _define_operator("logical_and", reflected=True)
    __or__, __ror__ = _define_operator("logical_or"), _define_operator("logical_or", reflected=True)
    __rpow__ = _define_operator("power", reflected=True)

    def __neg__(self) -> Node:
        return apply_elementwise("negative", self)

    def __abs__(self) -> Node:
        return apply_elementwise("abs", self)

    def __invert__(self) -> Node:
        return apply_elementwise("logical_not", self)

    def __pow__(self, exponent: Operand) -> Node:
        # Small integer powers are expanded to multiplications, which are faster and exact.
        if isinstance(exponent, int | float) and exponent in (1, 2, 3, 4):
            base = as_node(self, "float32") if isinstance(exponent, float) else self
            return base if exponent == 1 else base ** (exponent - 1) * base
        return apply_elementwise("power", self, exponent)

    def __matmul__(self, other: Operand) -> Node:
        return matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Node:
        return matmul(other, self)

    def __getitem__(self, index: Index | list[int] | tuple[Index | list[int], ...]) -> Node:
        items = index if isinstance(index, tuple) else (index,)
        list_item_indices = [item_index for item_index, item in enumerate(items) if isinstance(item, list | np.ndarray)]
        slice_count = sum(isinstance(item, slice | EllipsisType) for item in items)
        if len(list_item_indices) != 1 or slice_count != len(items) - 1:
            return _apply_basic_index(self, cast(tuple[Index, ...], items))
        (item_index,) = list_item_indices
        indices = np.asarray(items[item_index])
        if indices.dtype.kind not in "iu":
            raise TypeError(f"A list that indexes a node must contain integers, got dtype {indices.dtype}.")
        if np.any(indices != indices.astype(np.int32)):
            raise IndexError(f"Index {max(indices.flat, key=abs)} is out of range for {self}.")
        sliced = self[*items[:item_index], :, *items[item_index + 1 :]]
        axis = self.ndim - len(items) + item_index if ... in items[:item_index] else item_index
        return Node(p.Gather(axis, per_row=False), sliced, Constant(indices, "int32"))


class Placeholder(Node):
    """An input, whose value is fed on each run of the graph."""

    def __init__(
        self, shape: int | Sequence[int | None], dtype: DTypeLike = "float32", name: str | None = None
    ) -> None:
        shape = _as_shape(shape)
        if any(size is not None and operator.index(size) < 0 for size in shape):
            raise ShapeError(f"{tuple(shape)} is not a valid shape. Use None for a dynamic size.")
        sizes = tuple(size if size is None or isinstance(size, int) else int(size) for size in shape)
        super().__init__(p.Leaf("placeholder", sizes, to_graph_dtype(dtype)), name=name)


class Constant(Node):
    """A value embedded in the graph. A float64 `value` retains its precision, for evaluation in float64."""

    def __init__(self, value: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> None:
        array = np.asarray(value)
        node_dtype = to_graph_dtype(array.dtype if dtype is None else dtype)
        if node_dtype == "int32" and dtype is None and np.any(array != array.astype(node_dtype)):
            node_dtype = "float32"
        keeps_float64 = node_dtype == "float32" and array.dtype != np.float32
        self.value = _copy_read_only(array, np.float64 if keeps_float64 else node_dtype)
        super().__init__(p.Leaf("constant", array.shape, node_dtype), name=name)


class Variable(Node):
    """A value that persists between runs of the graph. Read or assign `value`; the array is read-only.

    `role` is one of `VARIABLE_ROLES`. It defaults to "kernel" for two or more axes, "bias" for one, and else "other".
    """

    _value: Array | Callable[[], Array]

    def __init__(
        self,
        value: ArrayLike,
        name: str | None = None,
        *,
        trainable: bool = True,
        dtype: DTypeLike = "float32",
        role: VariableRole | None = None,
    ) -> None:
        if isinstance(value, Node):
            raise TypeError(f"A variable's initial value must be an array or a number, got {value}. Pass its .eval().")
        super().__init__(p.Leaf("variable", np.shape(value), to_graph_dtype(dtype)), name=name)
        if role is not None and role not in VARIABLE_ROLES:
            raise ValueError(f"role must be one of {', '.join(VARIABLE_ROLES)}, got {role!r}.")
        self.role: VariableRole = role or _DEFAULT_ROLES.get(self.ndim, "kernel")
        self.trainable = trainable and self.dtype == "float32"
        self.version = 0
        """Incremented on each assignment, so that a backend can detect that its copy is stale."""
        self.value = value

    @property
    def value(self) -> Array:
        version, value = self.version, self._value  # read once, since another thread may replace them
        if callable(value):
            value = value()
            value.flags.writeable = False
            if self.version == version:
                self._value = value
        return value

    @value.setter
    def value(self, value: ArrayLike) -> None:
        if np.shape(value) != self.shape:
            raise ShapeError(f"Cannot set {self} of shape {self.shape} to a value of shape {np.shape(value)}.")
        self._value = _copy_read_only(value, self.dtype)
        self.version += 1

    def set_lazy_value(self, fetch: Callable[[], Array]) -> None:
        """For backends: the current value is in a backend's buffer, and `fetch` copies it on the next read."""
        self._value = fetch
        self.version += 1

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_value": self.value}


def _as_shape(shape: int | Sequence[int | None]) -> Sequence[int | None]:
    """An integer is the shape of a vector, as in NumPy."""
    return (shape,) if isinstance(shape, int | np.integer) else shape


def _copy_read_only(value: ArrayLike, dtype: DTypeLike) -> Array:
    array = np.array(value, dtype, order="C")
    array.flags.writeable = False
    return array


def to_graph_dtype(dtype: DTypeLike) -> DType:
    """Maps floats to float32, and integers other than uint8 to int32."""
    dtype = np.dtype(dtype)
    if dtype.char in _DTYPES_BY_CHAR:
        return _DTYPES_BY_CHAR[dtype.char]
    if dtype.kind not in "fiu":
        raise TypeError(f"A node's dtype must be numeric or bool, got {dtype}.")
    return "float32" if dtype.kind == "f" else "int32"


def build_shape_error(operation: str, inputs: Sequence[Node], reason: str) -> ShapeError:
    layer, _ = _current_layer.get()
    shapes = " and ".join(str(node.shape) for node in inputs)
    message = f"{operation} cannot take {'shapes' if len(inputs) > 1 else 'shape'} {shapes}: {reason}."
    return ShapeError(f"In layer {layer!r}, {message} Check the previous layer's output shape." if layer else message)


def as_node(value: Operand, dtype: DType | None = None) -> Node:
    """Converts `value` to a node, and casts it to `dtype` unless that is None."""
    if not isinstance(value, Node):
        return Constant(value, dtype)
    return value if dtype is None or dtype == value.dtype else Node(p.Cast(dtype), value)


def promote_types(operands: Sequence[Operand], min_dtype: DType = "bool") -> list[Node]:
    """Converts the operands to nodes of one dtype: the widest of their dtypes and `min_dtype`."""
    for operand in operands:
        if not isinstance(operand, Node) or operand.dtype != "float32":
            break
    else:
        return cast("list[Node]", list(operands))  # the common case, in which nothing is converted
    dtype = max([min_dtype, *map(_infer_dtype, operands)], key=_PROMOTION_ORDER.index)
    return [as_node(operand, dtype) for operand in operands]


def _infer_dtype(operand: Operand) -> DType:
    """`as_node(operand).dtype`, without building a constant for a common Python number."""
    if isinstance(operand, float):
        return "float32"
    return "int32" if type(operand) is int and abs(operand) < 2**31 else as_node(operand).dtype


def apply_elementwise(function: str, *operands: Operand) -> Node:
    """Applies a function of `primitives.FUNCTIONS`, with the type promotion that it requires."""
    if function == "where":
        nodes = [as_node(operands[0], "bool"), *promote_types(operands[1:])]
    elif function in p.LOGICAL:
        nodes = [as_node(operand, "bool") for operand in operands]
    else:
        nodes = promote_types(operands, "float32" if function in p.REAL else "int32")
    return Node(_ELEMENTWISE_PRIMITIVES[function], *nodes)


def reshape(x: Operand, shape: int | Sequence[int | None]) -> Node:
    """Reshapes in row-major order. One size may be -1 or `None`, and is then inferred."""
    return Node(p.Reshape(tuple(-1 if size is None else int(size) for size in _as_shape(shape))), as_node(x))


def matmul(a: Operand, b: Operand) -> Node:
    """The matrix product, as NumPy's `@` defines it for vectors, matrices and stacks of matrices."""
    a, b = as_node(a, "float32"), as_node(b, "float32")
    if not a.ndim or not b.ndim:
        raise build_shape_error("matmul", [a, b], "use * to multiply by a scalar")
    a_size, b_size = a.shape[-1], b.shape[-min(b.ndim, 2)]
    if None not in (a_size, b_size) and a_size != b_size:
        raise build_shape_error("matmul", [a, b], f"the inner sizes {a_size} and {b_size} must be equal")
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    if b.ndim > 2:
        return Node(p.BatchMatmul(), a, b)
    if a.ndim > 2:
        return reshape(matmul(reshape(a, (-1, a.shape[-1])), b), (*a.shape[:-1], b.shape[1]))
    return Node(p.Matmul(), a, b)


def _apply_basic_index(x: Node, index: tuple[Index, ...]) -> Node:
    """Slices each axis, then reshapes to drop the axes indexed by an integer and to add those of `None`."""
    if not all(item is None or isinstance(item, int | np.integer | slice | EllipsisType) for item in index):
        raise TypeError("Valid indices are integers, slices, None and '...', or one list among slices. See gn.gather.")
    omitted_count = x.ndim - sum(item is not None and item is not ... for item in index)
    if omitted_count < 0 or index.count(...) > 1:
        raise build_shape_error("indexing", [x], "there are too many indices")
    ellipsis_index = index.index(...) if ... in index else len(index)
    items = [*index[:ellipsis_index], *[slice(None)] * omitted_count, *index[ellipsis_index + 1 :]]
    slice_specs: list[p.SliceSpec] = []
    for item, size in zip((item for item in items if item is not None), x.shape, strict=True):
        if isinstance(item, slice):
            bounds = item.start, item.stop, item.step
            start, stop, step = (None if bound is None else operator.index(bound) for bound in bounds)
            slice_specs.append((start, stop, step))
            continue
        start = operator.index(cast(int, item))
        if size is not None and not -size <= start < size:
            raise build_shape_error("indexing", [x], f"index {start} is out of range for an axis of size {size}")
        slice_specs.append((start, start + 1 or None, None))
    sliced = x if set(slice_specs) <= {p.FULL_SLICE} else Node(p.Slice(tuple(slice_specs)), x)
    if all(isinstance(item, slice) for item in items):
        return sliced
    sizes = iter(sliced.shape)
    sized_items = [(item, 1 if item is None else next(sizes)) for item in items]
    return reshape(sliced, [size for item, size in sized_items if item is None or isinstance(item, slice)])
