"""Weight initialization. An initializer is any function of a shape and a NumPy generator."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from glassnet.graph.node import Array
from glassnet.nn.activations import ACTIVATIONS, TRAITS, NodeFunction
from glassnet.utils.validation import lookup_by_name, validate_float

Initializer = Callable[[tuple[int, ...], "np.random.Generator"], ArrayLike]  # quoted, since NumPy imports it lazily
InitializerLike = str | Initializer | ArrayLike


@dataclass(frozen=True)
class NormalInitializer:
    """Normally distributed values."""

    stddev: float = 1.0
    mean: float = 0.0

    def __post_init__(self) -> None:
        validate_float("stddev", self.stddev)

    def __call__(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return self.mean + self.stddev * self._sample_standard(math.prod(shape), rng).reshape(shape)

    def _sample_standard(self, size: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal(size, np.float32)


class TruncatedNormalInitializer(NormalInitializer):
    """Resamples values beyond 2·stddev from the mean, as TensorFlow does. The standard deviation is 0.88·stddev."""

    def _sample_standard(self, size: int, rng: np.random.Generator) -> Array:
        values = super()._sample_standard(size, rng)
        outlier_indices = np.flatnonzero(np.abs(values) > 2)
        while outlier_indices.size:
            values[outlier_indices] = super()._sample_standard(outlier_indices.size, rng)
            outlier_indices = outlier_indices[np.abs(values[outlier_indices]) > 2]
        return values


@dataclass(frozen=True)
class ConstantInitializer:
    """A scalar for every element, or an array of the weight's shape."""

    value: ArrayLike

    def __call__(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        if np.ndim(self.value) and np.shape(self.value) != shape:
            raise ValueError(f"The initial value has shape {np.shape(self.value)}, but the weight has shape {shape}.")
        return np.full(shape, self.value, np.float32)


@dataclass(frozen=True)
class VarianceScaling:
    """Values with variance `gain / fan`, where `fan` is the fan-in, or the mean of fan-in and fan-out."""

    gain: float
    mode: Literal["fan_in", "fan_avg"]
    uniform: bool

    def __call__(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        fan_in, fan_out = math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]
        stddev = math.sqrt(self.gain / (fan_in if self.mode == "fan_in" else (fan_in + fan_out) / 2))
        if self.uniform:
            return (2 * rng.random(shape, np.float32) - 1) * (math.sqrt(3) * stddev)
        return NormalInitializer(stddev)(shape, rng)


def he(uniform: bool = False) -> Initializer:
    """Variance 2 / fan_in, for ReLU and its variants (He et al., 2015)."""
    return VarianceScaling(2, "fan_in", uniform)


def glorot(uniform: bool = True) -> Initializer:
    """Variance 2 / (fan_in + fan_out), for tanh, sigmoid and linear layers (Glorot and Bengio, 2010)."""
    return VarianceScaling(1, "fan_avg", uniform)


def lecun(uniform: bool = False) -> Initializer:
    """Variance 1 / fan_in, for SELU (LeCun et al., 1998)."""
    return VarianceScaling(1, "fan_in", uniform)


normal = NormalInitializer
truncated_normal = TruncatedNormalInitializer
constant = ConstantInitializer

INITIALIZERS: dict[str, Initializer] = {
    "he": he(),
    "glorot": glorot(),
    "lecun": lecun(),
    "truncated_normal": truncated_normal(0.1),
    "normal": normal(0.1),
    "zeros": constant(0),
}
_KERAS_NAMES = {
    f"{factory.__name__}_{distribution}": factory(distribution == "uniform")
    for factory in (he, glorot, lecun)
    for distribution in ("normal", "uniform")
}


def get_default_initializer(activation: NodeFunction) -> Initializer:
    """Returns the initializer that preserves the variance of activations through layers with `activation`."""
    function = getattr(activation, "func", activation)  # partial(leaky_relu, alpha=0.1) is still a rectifier
    name = next((name for name, registered in ACTIVATIONS.items() if registered is function), "linear")
    return INITIALIZERS[TRAITS[name].init]


def as_initializer(init: InitializerLike) -> Initializer:
    """Converts a name, a number or an array of initial values to an initializer."""
    if isinstance(init, str):
        return lookup_by_name("initializer", init, INITIALIZERS, _KERAS_NAMES)
    factories: list[object] = [he, glorot, lecun, normal, truncated_normal, constant]
    if any(init is factory for factory in factories):
        raise TypeError("init is an initializer factory. Call it, as in nn.he() or nn.normal(0.1).")
    return init if callable(init) else constant(init)
