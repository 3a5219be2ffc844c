"""The kernel class for each type of anchor."""

from __future__ import annotations

from glassnet.backends.cpu import primitives as cpu
from glassnet.backends.cpu.kernels import (
    convolution,
    cumulative_sum,
    depthwise,
    embedding,
    gather_scatter,
    io_copy,
    matmul,
    narrow_convolution,
    nonzero_mask,
    packed_convolution,
    packed_matmul,
    pooling,
    reduction,
    sparse_convolution,
    sparse_matmul,
    split_k_matmul,
    strided_matmul,
    unique_rows,
    winograd,
)
from glassnet.backends.cpu.kernels.base import CpuKernel
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler import lowered_primitives as lowered
from glassnet.compiler.passes.fuse_ops import FusionGroup
from glassnet.compiler.passes.insert_index_checks import CheckIndices
from glassnet.compiler.row_primitives import FindRows, UniqueRows
from glassnet.graph import primitives, window_primitives
from glassnet.graph.embedding import EmbeddingBag

_KERNEL_CLASSES: dict[type[primitives.Primitive], type[CpuKernel]] = {
    lowered.ReadInput: io_copy.ReadInputKernel,
    lowered.WriteOutput: io_copy.WriteOutputKernel,
    primitives.Reduce: reduction.ReduceKernel,
    primitives.CumulativeSum: cumulative_sum.CumulativeSumKernel,
    **dict.fromkeys(gather_scatter.GATHER_PRIMITIVES, gather_scatter.GatherKernel),
    primitives.Concatenate: gather_scatter.ScatterKernel,
    lowered.ScatterAdd: gather_scatter.ScatterKernel,
    CheckIndices: gather_scatter.CheckIndicesKernel,
    EmbeddingBag: embedding.EmbeddingBagKernel,
    embedding.SortByRow: embedding.SortByRowKernel,
    embedding.SortedEmbeddingBagGrad: embedding.EmbeddingBagGradKernel,
    UniqueRows: unique_rows.UniqueRowsKernel,
    FindRows: unique_rows.FindRowsKernel,
    cpu.NonzeroMask: nonzero_mask.NonzeroMaskKernel,
    primitives.Matmul: matmul.MatmulKernel,
    cpu.PackRows: packed_matmul.PackRowsKernel,
    cpu.PackedMatmul: packed_matmul.PackedMatmulKernel,
    lowered.StridedMatmul: strided_matmul.StridedMatmulKernel,
    cpu.SparseLhsMatmul: sparse_matmul.SparseLhsMatmulKernel,
    cpu.SparseRhsMatmul: sparse_matmul.SparseRhsMatmulKernel,
    window_primitives.Convolution: convolution.ConvKernel,
    cpu.NarrowConv: narrow_convolution.NarrowConvKernel,
    cpu.PackFilters: packed_convolution.PackFiltersKernel,
    cpu.PackedConv: packed_convolution.PackedConvKernel,
    cpu.DepthwiseConv: depthwise.DepthwiseConvKernel,
    cpu.DepthwiseConvBackwardInput: depthwise.DepthwiseConvBackwardInputKernel,
    cpu.ConvBackwardInputScatter: convolution.ConvBackwardInputKernel,
    cpu.SparseConvBackwardInput: sparse_convolution.SparseConvBackwardInputKernel,
    cpu.WinogradFilterTransform: winograd.WinogradFilterTransformKernel,
    cpu.WinogradConv: winograd.WinogradConvKernel,
    window_primitives.Pool: pooling.PoolKernel,
    window_primitives.PoolGrad: pooling.PoolGradKernel,
}
_SHARDED_KERNEL_CLASSES: dict[type[primitives.Primitive], type[CpuKernel]] = {
    primitives.Reduce: reduction.ShardedReduceKernel,
    primitives.Matmul: split_k_matmul.SplitKMatmulKernel,
    cpu.SparseLhsMatmul: split_k_matmul.SparseSplitKMatmulKernel,
    window_primitives.Conv2DBackwardFilter: convolution.ConvBackwardFilterKernel,
    cpu.NarrowConvBackwardFilter: narrow_convolution.NarrowConvBackwardFilterKernel,
    cpu.DepthwiseConvBackwardFilter: depthwise.DepthwiseConvBackwardFilterKernel,
    cpu.WinogradConvBackwardFilter: winograd.WinogradConvBackwardFilterKernel,
    cpu.SparseConvBackwardFilter: sparse_convolution.SparseConvBackwardFilterKernel,
}


def create_kernel(group: FusionGroup, target: CpuTarget) -> CpuKernel:
    if group.anchor is None:
        return CpuKernel(group, target)
    is_sharded = isinstance(group.anchor.primitive, lowered.PartialReduction)
    classes = _SHARDED_KERNEL_CLASSES if is_sharded else _KERNEL_CLASSES
    return classes[type(lowered.get_inner_primitive(group.anchor))](group, target)
