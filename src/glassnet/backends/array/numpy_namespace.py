"""The `ArrayNamespace` of NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from glassnet.backends.array.blas_threads import limit_blas_to_one_thread
from glassnet.backends.array.embedding import check_indices, compute_table_gradient, sum_bags
from glassnet.backends.array.namespace import Operation, Tensor, TensorFunction
from glassnet.backends.array.pooling import fold_windows, get_element_slice, pad_images
from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.compiler.passes.insert_index_checks import CheckIndices
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.embedding import EmbeddingBag, EmbeddingBagGrad
from glassnet.graph.node import Array

_MAX_TRANSPOSED_WIDTH = 16
_MIN_BITWISE_MASK_SIZE = 512
_MAX_DOT_SIZE = 2**14  # output elements. `dot` has less overhead than `@`, but first fills the output with zeros.
# In multiplications. BLAS starts threads at the first size, but gains little from them below the second.
_BLAS_THREADING_THRESHOLD = 2**18
_MIN_THREADED_MATMUL_SIZE = 2**24


class NumpyNamespace:
    """Computes the graph's float32 nodes in `precision`."""

    module: Any = np
    is_on_host = True
    max_batched_random_size = 0

    def __init__(self, precision: DTypeLike = np.float32, threads: int | None = None) -> None:
        self.float_dtype, self.thread_count = np.dtype(precision), threads
        self._bits_dtype = np.dtype(f"i{self.float_dtype.itemsize}")

    def enter_call(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")

    def guard_update(self, target: Array, index: Any, value: Array) -> Tensor:
        return value

    def limit_threads(self, multiplication_count: int) -> AbstractContextManager[object]:
        is_serial = multiplication_count < _MIN_THREADED_MATMUL_SIZE or self.thread_count == 1
        return (
            limit_blas_to_one_thread()
            if is_serial and multiplication_count >= _BLAS_THREADING_THRESHOLD
            else nullcontext()
        )

    def capture_graph(self, function: TensorFunction) -> TensorFunction:
        return function

    def can_pin(self, byte_count: int) -> bool:
        return False  # an upload copies nothing

    def upload(self, array: Array, dtype: p.DType | None = None) -> Tensor:
        return np.asarray(array, dtype and self._resolve_dtype(dtype))

    def download(self, tensor: Array) -> Array:
        return np.asarray(tensor, order="C")

    def zeros(self, shape: StaticShape, dtype: p.DType) -> Tensor:
        return np.zeros(shape, self._resolve_dtype(dtype))

    def copy(self, x: Array) -> Tensor:
        return np.array(x, order="C")

    def cast(self, x: Array, dtype: p.DType) -> Tensor:
        return x.astype(self._resolve_dtype(dtype))

    def take_samples(self, x: Array, indices: Array) -> Tensor:
        # `take` is faster, but first copies an entire array that is not C-contiguous.
        return x.take(indices, 0) if x.flags.c_contiguous else x[indices]

    def permute(self, x: Array, axes: tuple[int, ...]) -> Tensor:
        return x.transpose(axes)

    def concatenate_flat(self, *tensors: Array) -> Tensor:
        return np.concatenate(tensors, None)

    def shift_right(self, x: Array, bit_count: int) -> Tensor:
        return (x.view(np.uint32) >> bit_count).view(np.int32)

    def apply_mask(self, mask: Array, x: Array, zero: Array) -> Tensor:
        if mask.size < _MIN_BITWISE_MASK_SIZE:
            return np.where(mask, x, zero)
        # `where` branches on each element, which is slow for random masks. Multiplying floats would propagate NaN.
        return (x.view(self._bits_dtype) * mask).view(self.float_dtype)

    def view_windows(self, window: w.WindowPrimitive, padded_images: Array) -> Tensor:
        view = sliding_window_view(padded_images, (window.height.window_size, window.width.window_size), (1, 2))
        return view[:, get_element_slice(window.height), get_element_slice(window.width)]

    def get_in_place_operation(self, function: str, operand_index: int) -> Operation | None:
        ufunc = getattr(np, function, None)
        if not isinstance(ufunc, np.ufunc):
            return None
        return lambda *operands: ufunc(*operands, out=operands[operand_index])

    def lower_specific(
        self, primitive: p.Primitive, input_shapes: Sequence[StaticShape], shape: StaticShape, dtype: p.DType
    ) -> Operation | None:
        match primitive:
            case p.Elementwise():
                return _lower_special_function(primitive.function)
            case p.Cast("float32") if not shape:
                return self.float_dtype.type
            case p.Matmul(transpose_a, _) if input_shapes[0][0 if transpose_a else 1] == 1:
                # `@` does not call BLAS for an outer product.
                return lambda a, b: np.dot(a.reshape(-1, 1), b.reshape(1, -1))
            case p.Matmul(transpose_a, transpose_b) if math.prod(shape) <= _MAX_DOT_SIZE:
                return lambda a, b: (a.T if transpose_a else a).dot(b.T if transpose_b else b)
            case p.Reduce():
                return self._lower_reduction(primitive, input_shapes[0], shape, dtype)
            case CheckIndices(allows_negative):
                return lambda indices, size: check_indices(indices, size, allows_negative)
            case EmbeddingBag():
                return lambda table, indices, weights: sum_bags(table, indices, weights).reshape(shape)
            case EmbeddingBagGrad():
                return lambda y, indices, weights: compute_table_gradient(y, indices, weights, shape)
            case p.Gather():
                return lambda x, indices: x[_build_index(primitive, indices)]
            case p.Scatter():
                return lambda x, indices: _scatter_add(shape, _build_index(primitive, indices), x)
            case w.ConvolutionPrimitive(groups=groups) if groups > 1:
                return self._lower_grouped_convolution(primitive, shape)
            case w.Convolution():
                return lambda images, kernel: np.tensordot(self._view_patches(primitive, images), kernel, 3)
            case w.Conv2DBackwardFilter():
                return lambda images, y: np.tensordot(self._view_patches(primitive, images), y, ((0, 1, 2), (0, 1, 2)))
            case w.Conv2DBackwardInput():
                return lambda y, kernel: fold_windows(
                    self, primitive, shape, lambda element: np.tensordot(y, kernel[element], (3, 1))
                )
        return None

    def _lower_grouped_convolution(self, window: w.ConvolutionPrimitive, shape: StaticShape) -> Operation:
        """In the subscripts, g is the group, c and o are channels in it, and (i, j) is the offset in the window."""

        def contract(subscripts: str, a: Array, b: Array) -> Array:
            is_depthwise = min(a.shape[-1], b.shape[-1]) == 1  # for which BLAS is slower
            return np.asarray(np.einsum(subscripts, a, b, optimize=not is_depthwise))

        def split_groups(x: Array) -> Array:
            return x.reshape(*x.shape[:-1], window.groups, x.shape[-1] // window.groups)

        def convolve(images: Array, kernel: Array) -> Array:
            patches = split_groups(self._view_patches(window, images))
            return contract("nyxijgc,ijcgo->nyxgo", patches, split_groups(kernel)).reshape(shape)

        def compute_filter_gradient(images: Array, y: Array) -> Array:
            patches = split_groups(self._view_patches(window, images))
            return contract("nyxijgc,nyxgo->ijcgo", patches, split_groups(y)).reshape(shape)

        def compute_input_gradient(y: Array, kernel: Array) -> Tensor:
            def compute_term(element: w.Pair) -> Array:
                term = contract("nyxgo,cgo->nyxgc", split_groups(y), split_groups(kernel[element]))
                return term.reshape(*y.shape[:3], shape[3])

            return fold_windows(self, window, shape, compute_term)

        if isinstance(window, w.Convolution):
            return convolve
        return compute_input_gradient if isinstance(window, w.Conv2DBackwardInput) else compute_filter_gradient

    def _lower_reduction(
        self, primitive: p.Reduce, input_shape: StaticShape, shape: StaticShape, dtype: p.DType
    ) -> Operation:
        is_matrix, axes = len(input_shape) == 2, primitive.axes
        is_column_sum = is_matrix and primitive.kind == "sum" and axes == (0,) and dtype == "float32"
        if is_column_sum and math.prod(input_shape) < _BLAS_THREADING_THRESHOLD:
            ones = np.ones(input_shape[0], self.float_dtype)
            return (lambda x: ones.dot(x)[None]) if primitive.keepdims else ones.dot
        if math.prod(input_shape) == math.prod(shape):  # each reduction has one term
            return lambda x: x.reshape(shape).copy()
        reduce: Operation = np.add.reduce if primitive.kind == "sum" else np.maximum.reduce
        if is_matrix and axes == (1,) and input_shape[1] <= _MAX_TRANSPOSED_WIDTH:
            # NumPy starts an inner loop for each row, which costs more than transposing a narrow matrix.
            return lambda x: reduce(x.T.copy(), 0).reshape(shape)
        return lambda x: reduce(x, axes, None, None, primitive.keepdims)

    def _view_patches(self, window: w.WindowPrimitive, images: Array) -> Tensor:
        return np.moveaxis(self.view_windows(window, pad_images(self, window, images, 0)), 3, 5)

    def _resolve_dtype(self, dtype: p.DType | None) -> Any:
        return self.float_dtype if dtype == "float32" else dtype


def _lower_special_function(function: str) -> Operation | None:
    """Returns `None` for an elementwise function that NumPy has."""
    if function == "logistic":
        return lambda x: 1 / (1 + np.exp(-x))
    if function == "erf":
        from scipy.special import erf  # slow to import, and only GELU needs it

        return erf  # type: ignore[no-any-return]
    return None


def _build_index(primitive: p.Gather | p.Scatter, indices: Array) -> tuple[Any, ...]:
    if primitive.per_row:
        return np.arange(len(indices)).reshape(-1, *[1] * (indices.ndim - 1)), indices
    return *[slice(None)] * primitive.axis, indices


def _scatter_add(shape: StaticShape, index: tuple[Any, ...], x: Array) -> Array:
    result = np.zeros(shape, x.dtype)
    np.add.at(result, index, x)
    return result
