"""The `ArrayNamespace` of PyTorch. No operation synchronizes or creates a host tensor, so all can be captured."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from glassnet.backends.array.cuda_graph import GraphedFunction
from glassnet.backends.array.namespace import Operation, Tensor, TensorFunction
from glassnet.backends.array.torch_settings import override_torch_settings
from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.compiler.passes.insert_index_checks import INDEX_ERROR_MESSAGE, CheckIndices
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.embedding import EmbeddingBag, EmbeddingBagGrad
from glassnet.graph.node import Array

_UPLOAD_CHUNK_SIZE = 2**21  # elements


class TorchNamespace:
    """The CPU is treated like any other device, so that tests on it cover the code that a GPU runs.

    `precision` applies to matmuls and convolutions, and is "ieee" or "tf32".
    """

    module: Any = torch
    is_on_host = False
    max_batched_random_size = 2**17

    def __init__(self, device: str, precision: str = "ieee") -> None:
        self.device = torch.empty(0, device=device).device  # resolves "cuda" to an index
        self.precision = precision
        self._index_error_flag = self.zeros((), "bool")
        self._has_indexing = False

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchNamespace, (str(self.device), self.precision)

    @contextmanager
    def enter_call(self) -> Iterator[None]:
        device_context = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with device_context, override_torch_settings(self.device, self.precision):
            if self._has_indexing:
                self._index_error_flag.zero_()  # an interrupted call may have left it set
            yield
        if self._has_indexing and self._index_error_flag.item():
            raise IndexError(INDEX_ERROR_MESSAGE)

    def guard_update(self, target: Tensor, index: Any, value: Tensor) -> Tensor:
        if not self._has_indexing:
            return value
        previous = self.take_samples(target, index) if isinstance(index, torch.Tensor) else target[index]
        return torch.where(self._index_error_flag, previous, value)

    def limit_threads(self, multiplication_count: int) -> AbstractContextManager[object]:
        return nullcontext()

    def capture_graph(self, function: TensorFunction) -> TensorFunction:
        return GraphedFunction(function) if self.device.type == "cuda" else function

    def can_pin(self, byte_count: int) -> bool:
        return self.device.type != "cuda" or byte_count <= int(torch.cuda.mem_get_info(self.device)[0]) // 2

    def upload(self, array: Array, dtype: p.DType | None = None) -> Tensor:
        array = np.asarray(array, dtype, order="C")
        # A C-contiguous array can have a negative stride on an axis of size 1, which PyTorch rejects.
        has_negative_stride = min(array.strides, default=0) < 0
        if self.device.type == "cuda" and array.size > _UPLOAD_CHUNK_SIZE and array.flags.writeable:
            return self._upload_chunks(torch.from_numpy(array.reshape(-1))).view(array.shape)
        return torch.tensor(array.copy() if has_negative_stride else array, device=self.device)

    def _upload_chunks(self, source: Tensor) -> Tensor:
        """Several threads copy a chunk to page-locked memory while the previous one is transferred."""
        result = torch.empty_like(source, device=self.device)
        for target, chunk in zip(result.split(_UPLOAD_CHUNK_SIZE), source.split(_UPLOAD_CHUNK_SIZE), strict=True):
            target.copy_(chunk.pin_memory(), non_blocking=True)
        return result

    def download(self, tensor: Tensor) -> Array:
        return np.asarray(tensor.cpu().numpy(), order="C")

    def zeros(self, shape: StaticShape, dtype: p.DType) -> Tensor:
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=self.device)

    def copy(self, x: Tensor) -> Tensor:
        return x.clone(memory_format=torch.contiguous_format)

    def cast(self, x: Tensor, dtype: p.DType) -> Tensor:
        return x.to(getattr(torch, dtype), copy=True)

    def take_samples(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.index_select(0, indices)

    def permute(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.permute(axes)

    def concatenate_flat(self, *tensors: Tensor) -> Tensor:
        return torch.cat([tensor.reshape(-1) for tensor in tensors])

    def shift_right(self, x: Tensor, bit_count: int) -> Tensor:
        return (x >> bit_count) & (2 ** (32 - bit_count) - 1)

    def apply_mask(self, mask: Tensor, x: Tensor, zero: Tensor) -> Tensor:
        return torch.where(mask, x, zero)

    def view_windows(self, window: w.WindowPrimitive, padded_images: Tensor) -> Tensor:
        height, width = window.height, window.width
        return padded_images.unfold(1, height.window_size, height.stride).unfold(2, width.window_size, width.stride)

    def get_in_place_operation(self, function: str, operand_index: int) -> Operation | None:
        return None

    def lower_specific(
        self, primitive: p.Primitive, input_shapes: Sequence[StaticShape], shape: StaticShape, dtype: p.DType
    ) -> Operation | None:
        match primitive:
            case p.Elementwise("logistic"):
                return lambda x: x.sigmoid()
            case p.Reduce(kind, axes, keepdims):
                reduce = torch.sum if kind == "sum" else torch.amax
                return lambda x: reduce(x, axes, keepdims)
            case CheckIndices(allows_negative):
                return self._lower_index_check(allows_negative)
            case EmbeddingBag():
                return _lower_embedding_bag(input_shapes[0], input_shapes[1], shape)
            case EmbeddingBagGrad():
                return _lower_table_gradient(input_shapes[1], shape)
            case p.Gather():
                flatten_indices, view_shape = self._lower_indices(primitive, input_shapes[0], input_shapes[1])
                return lambda x, indices: x.reshape(view_shape).index_select(1, flatten_indices(indices)).reshape(shape)
            case p.Scatter():
                flatten_indices, view_shape = self._lower_indices(primitive, shape, input_shapes[1])
                source_shape = view_shape[0], math.prod(input_shapes[1]), view_shape[2]

                def scatter_add(x: Tensor, indices: Tensor) -> Tensor:
                    result = self.zeros(view_shape, dtype)
                    return result.index_add_(1, flatten_indices(indices), x.reshape(source_shape)).reshape(shape)

                return scatter_add
            case w.ConvolutionPrimitive():
                return _lower_convolution(primitive, shape)
        return None

    def _lower_index_check(self, allows_negative: bool) -> Operation:
        """Raising at once would synchronize, so the error is raised when the call ends."""
        self._has_indexing = True

        def check_indices(indices: Tensor, size: Tensor) -> Tensor:
            is_invalid = (indices < (-size if allows_negative else 0)) | (indices >= size)
            self._index_error_flag.logical_or_(is_invalid.any())
            return indices

        return check_indices

    def _lower_indices(
        self, primitive: p.Gather | p.Scatter, table_shape: StaticShape, index_shape: StaticShape
    ) -> tuple[Operation, StaticShape]:
        """Returns an operation that maps indices to axis 1 of a 3-D view of the table, and the shape of that view.

        An out-of-range index would be fatal on a GPU, so it is wrapped into range.
        """
        axis = primitive.axis
        length, row_count = table_shape[axis], table_shape[0] if primitive.per_row else 1
        if not length and 0 not in index_shape:
            raise IndexError(f"An index passed to gather is out of range: axis {axis} has size 0.")
        row_offsets = self.upload(np.arange(row_count).reshape(-1, *[1] * (len(index_shape) - 1)) * length)

        def flatten_indices(indices: Tensor) -> Tensor:
            return (indices.remainder(max(length, 1)) + row_offsets).reshape(-1)

        outer_size = 1 if primitive.per_row else math.prod(table_shape[:axis])
        return flatten_indices, (outer_size, row_count * length, math.prod(table_shape[axis + 1 :]))


def _lower_embedding_bag(table_shape: StaticShape, index_shape: StaticShape, shape: StaticShape) -> Operation:
    row_count, row_size = table_shape[0], math.prod(table_shape[1:])
    matrix_shape = math.prod(index_shape[:-1]), index_shape[-1]

    def sum_bags(table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        if 0 in (row_size, *matrix_shape):
            return table.new_zeros(shape)
        return torch.nn.functional.embedding_bag(
            indices.clamp(0, row_count - 1).reshape(matrix_shape),
            table.reshape(row_count, row_size),
            mode="sum",
            per_sample_weights=weights.expand(index_shape).reshape(matrix_shape).contiguous(),
        ).reshape(shape)

    return sum_bags


def _lower_table_gradient(index_shape: StaticShape, shape: StaticShape) -> Operation:
    row_size = math.prod(shape[1:])

    def compute_table_gradient(y: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        terms = y.reshape(*index_shape[:-1], 1, row_size) * weights.expand(index_shape)[..., None]
        rows = indices.clamp(0, shape[0] - 1).reshape(-1)
        return y.new_zeros(shape[0], row_size).index_add_(0, rows, terms.reshape(len(rows), row_size)).reshape(shape)

    return compute_table_gradient


def _lower_convolution(window: w.ConvolutionPrimitive, shape: StaticShape) -> Operation:
    """Uses cuDNN on a GPU. NHWC is PyTorch's channels-last format, so permuting the images copies nothing."""
    height, width = window.height, window.width
    options: Any = (height.stride, width.stride), (height.padding_low, width.padding_low), 1, window.groups
    gradients: Any = torch.nn.grad
    # PyTorch pads symmetrically, so the difference is added explicitly.
    extra_bottom, extra_right = (max(axis.padding_high - axis.padding_low, 0) for axis in (height, width))

    def convert_images(images: Tensor) -> Tensor:
        if extra_bottom or extra_right:
            images = torch.nn.functional.pad(images, (0, 0, 0, extra_right, 0, extra_bottom))
        return images.permute(0, 3, 1, 2)

    def convert_kernel(kernel: Tensor) -> Tensor:
        return kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)

    def convolve(images: Tensor, kernel: Tensor) -> Tensor:
        return torch.conv2d(convert_images(images), convert_kernel(kernel), None, *options).permute(0, 2, 3, 1)

    def compute_input_gradient(y: Tensor, kernel: Tensor) -> Tensor:
        padded_shape = shape[0], shape[3], height.input_size + extra_bottom, width.input_size + extra_right
        gradient = gradients.conv2d_input(padded_shape, convert_kernel(kernel), y.permute(0, 3, 1, 2), *options)
        return gradient.permute(0, 2, 3, 1)[:, : height.input_size, : width.input_size]

    def compute_filter_gradient(images: Tensor, y: Tensor) -> Tensor:
        filter_shape = shape[3], shape[2], height.window_size, width.window_size
        gradient = gradients.conv2d_weight(convert_images(images), filter_shape, y.permute(0, 3, 1, 2), *options)
        return gradient.permute(2, 3, 1, 0)

    if isinstance(window, w.Convolution):
        return convolve
    return compute_input_gradient if isinstance(window, w.Conv2DBackwardInput) else compute_filter_gradient
