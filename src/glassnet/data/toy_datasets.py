"""Small synthetic datasets for teaching. Each is generated from a fixed seed, with its own three splits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = tuple[NDArray[Any], NDArray[Any]]
"""(x, y)."""

_HOLDOUT_SAMPLE_COUNT = 400  # in each of the validation and test sets
_SHAPE_NORMS = {"diamond": 1, "disc": 2, "square": np.inf}
_SHAPE_IMAGE_SIZE = 24


def _generate_spiral(count: int, rng: np.random.Generator) -> Samples:
    labels, radii = np.arange(count) % 2, np.sqrt(rng.uniform(0.01, 1, count))
    angles = 3.2 * np.pi * radii + np.pi * labels
    return _to_cartesian(radii, angles) + rng.normal(0, 0.025, (count, 2)), labels


def _generate_xor(count: int, rng: np.random.Generator) -> Samples:
    x = rng.uniform(0.04, 1, (count, 2)) * rng.choice([-1, 1], (count, 2))
    return x, (x.prod(1) < 0).astype(np.int64)


def _generate_circles(count: int, rng: np.random.Generator) -> Samples:
    labels = np.arange(count) % 2
    radii = np.where(labels, rng.uniform(0.68, 1, count), 0.5 * np.sqrt(rng.random(count)))
    return _to_cartesian(radii, rng.uniform(0, 2 * np.pi, count)), labels


def _generate_moons(count: int, rng: np.random.Generator) -> Samples:
    labels = np.arange(count) % 2
    arcs = _to_cartesian(np.ones(count), rng.uniform(0, np.pi, count)) - [0.5, 0.25]
    return np.where(labels[:, None], -arcs, arcs) + rng.normal(0, 0.3, (count, 2)), labels


def _generate_curve(count: int, rng: np.random.Generator) -> Samples:
    x = rng.uniform(-3, 3, count)
    return x[:, None], np.sin(2.5 * x) + 0.4 * x + rng.normal(0, 0.2, count)


def _generate_shapes(count: int, rng: np.random.Generator) -> Samples:
    """Each shape is a ball under the L1, L2 or L∞ norm, plus uniform noise."""
    labels = np.resize(list(_SHAPE_NORMS), count)
    pixels, images = np.indices((_SHAPE_IMAGE_SIZE, _SHAPE_IMAGE_SIZE)), []
    for label in labels:
        distances = np.linalg.norm(pixels - rng.uniform(9, 14, (2, 1, 1)), _SHAPE_NORMS[label], axis=0)
        images.append(204 * np.clip(rng.uniform(5, 8) - distances, 0, 1) + rng.uniform(0, 51, distances.shape))
    return np.array(images, np.uint8), labels


def _to_cartesian(radii: NDArray[Any], angles: NDArray[Any]) -> NDArray[Any]:
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1)


TOY_DATASETS: dict[str, tuple[Callable[[int, np.random.Generator], Samples], int]] = {
    "spiral": (_generate_spiral, 400),
    "xor": (_generate_xor, 300),
    "circles": (_generate_circles, 300),
    "moons": (_generate_moons, 100),
    "curve": (_generate_curve, 200),
    "shapes": (_generate_shapes, 300),
}
"""The generator and the number of training samples, by name."""


def generate_toy_dataset(name: str) -> dict[str, NDArray[Any]]:
    """Returns the arrays, keyed as `x_train`, `y_test` and so on."""
    generate_samples, train_count = TOY_DATASETS[name]
    counts = {"train": train_count, "validation": _HOLDOUT_SAMPLE_COUNT, "test": _HOLDOUT_SAMPLE_COUNT}
    rng, arrays = np.random.default_rng(0), {}
    for split, count in counts.items():
        x, arrays[f"y_{split}"] = generate_samples(count, rng)
        arrays[f"x_{split}"] = x if x.dtype == np.uint8 else x.astype(np.float32)
    return arrays
