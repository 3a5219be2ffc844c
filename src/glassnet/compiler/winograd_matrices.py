"""The transforms of Winograd's algorithm for convolutions (Lavin and Gray, 2016)."""

from __future__ import annotations

import math

import numpy as np

from glassnet.graph.node import Array

# By patch size, the interpolation points besides 0 and ∞; each is used with both signs.
# For size 6, the standard points 1 and 2 give several times the error.
_INTERPOLATION_POINTS = {4: (1,), 6: (0.625, 1.5), 8: (0.5, 1, 2)}


def compute_transform_matrices(filter_size: int, patch_size: int) -> tuple[Array, Array, Array]:
    """The Toom-Cook matrices A, G and Bᵀ."""
    points = [0, *(sign * point for point in _INTERPOLATION_POINTS[patch_size] for sign in (1, -1))]

    def build_vandermonde(column_count: int) -> Array:
        return np.vstack([np.vander(points, column_count, increasing=True), np.eye(column_count)[-1]])

    root_lists = [[root for root in points if root != point] for point in (*points, None)]
    scales = [math.prod(point - root for root in roots) for point, roots in zip(points, root_lists, strict=False)]
    b_transposed = np.array([np.pad(np.poly(roots)[::-1], (0, patch_size - 1 - len(roots))) for roots in root_lists])
    g = build_vandermonde(filter_size) / np.array([*scales, 1])[:, None]
    return build_vandermonde(patch_size + 1 - filter_size), g, b_transposed
