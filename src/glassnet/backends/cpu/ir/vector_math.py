"""The elementwise primitives as vector code. LLVM's exp and log intrinsics would call libm once per lane."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from glassnet.backends.cpu.ir.values import Value, ValueLike, multiply_add, promote_values, select

_ROUNDING_BIAS = 1.5 * 2**23  # adding it rounds a float32 to an integer, which is then in the mantissa's low bits
_LN2_HIGH = 355 / 512  # has few significant bits, so that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH


def maximum(a: Value, b: ValueLike) -> Value:
    """NaN if either operand is NaN. LLVM removes the NaN test if `b` is a constant."""
    a, b = promote_values(a, b)
    return _propagate_nan(b, select(b > a, b, a))


def minimum(a: Value, b: ValueLike) -> Value:
    a, b = promote_values(a, b)
    return _propagate_nan(b, select(b < a, b, a))


def _propagate_nan(x: Value, result: Value) -> Value:
    return select(x.not_equal(x), x, result) if x.is_float else result


def _emit_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, with `coefficients` in ascending degree."""
    total = multiply_add(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = multiply_add(total, x, coefficient)
    return total


def exp(x: Value) -> Value:
    """eˣ = 2ⁿ·eʳ, with a Taylor series on |r| ≤ ½·ln 2. 2ⁿ is computed as 2ⁿ⁻¹·2, since 2¹²⁸ would overflow."""
    x = minimum(maximum(x, -87.5), 89.0)
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDING_BIAS + 126)
    n = rounded - (_ROUNDING_BIAS + 126)
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    scale = (rounded.bitcast("int32") << 23).bitcast("float32")
    return _emit_polynomial(r, [2 / math.factorial(k) for k in range(8)]) * scale


def logistic(x: Value) -> Value:
    """1 / (1 + 2ⁿ·eʳ), where eʳ ≈ (q + r)/(q − r) for a quadratic q in r, so that both share one division.

    It takes half the multiplications of `exp`. The fit has a relative error of 4e-7.
    """
    x = minimum(maximum(x, -88.3), 87.0)
    rounded = multiply_add(x, -1 / math.log(2), _ROUNDING_BIAS + 127)
    n = rounded - (_ROUNDING_BIAS + 127)
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, -x))
    q = multiply_add(r * r, 0.16624967, 2.00001256)
    scale = (rounded.bitcast("int32") << 23).bitcast("float32")
    return (q - r) / multiply_add(q + r, scale, q - r)


def _emit_saturating_rational(x: Value, limit: float, p: Sequence[float], q: Sequence[float]) -> Value:
    """x·p(x²)/q(x²), for an odd function that rounds to 1 at x ≥ `limit`. The fits have a relative error of 3e-8."""
    magnitude = minimum(abs(x), limit)
    square = magnitude * magnitude
    ratio = magnitude * _emit_polynomial(square, p) / _emit_polynomial(square, q)
    return minimum(ratio, 1.0).call_intrinsic("copysign", x)


def tanh(x: Value) -> Value:
    p = 1, 0.133839803, 0.00349899616, 2.06612641e-05, 1.34198244e-08
    return _emit_saturating_rational(x, 9.5, p, (1, 0.467173018, 0.0258902067, 0.000329103852, 7.80473031e-07))


def erf(x: Value) -> Value:
    p = 1.12837914, 0.193547145, 0.053102005, 0.00388342955, 0.000284567174, 1.98675745e-06
    q = 1, 0.504859246, 0.115350846, 0.015207422, 0.00118559073, 3.74199842e-05
    return _emit_saturating_rational(x, 4.0, p, q)


def log(x: Value, excess: Value | None = None) -> Value:
    """x = 2ⁿ·m with m between √½ and √2, and log m = 2·artanh((m − 1)/(m + 1)). `excess` is x − 1 without rounding."""
    sqrt_half_bits = 0x3F3504F3
    shifted = x.bitcast("int32") + (0x3F800000 - sqrt_half_bits)
    n = ((shifted >> 23) - 127).astype("float32")
    m = ((shifted & 0x7FFFFF) + sqrt_half_bits).bitcast("float32")
    s = (m - 1 if excess is None else select(n.equal(0), excess, m - 1)) / (m + 1)
    log_m = s * _emit_polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    result = multiply_add(n, _LN2_HIGH, multiply_add(n, _LN2_LOW, log_m))
    return select(x > 0, select(x < math.inf, result, x), select(x.equal(0), -math.inf, math.nan))


def log1p(x: Value) -> Value:
    return log(x + 1, x)


def power(base: Value, exponent: Value) -> Value:
    base, exponent = promote_values(base, exponent)
    magnitude = exp(exponent * log(abs(base)))
    is_integer, is_even = floor(exponent).equal(exponent), (floor(exponent * 0.5) * 2).equal(exponent)
    fractional_power = select(base.equal(-math.inf), magnitude, math.nan)
    signed = select(base < 0, select(is_integer, select(is_even, magnitude, -magnitude), fractional_power), magnitude)
    return select(exponent.equal(0) | base.equal(1), 1.0, signed)


def _emit_sine(x: Value, phase: float) -> Value:
    """sin(x + π·phase). The range reduction to ±π/2 is in float64, to preserve precision for large angles."""
    rounding_bias = 1.5 * 2**52
    half_periods = x.astype("float64") * (1 / math.pi) + phase
    rounded = half_periods + rounding_bias
    r = ((half_periods - (rounded - rounding_bias)) * math.pi).astype("float32")
    sine = r * _emit_polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    return select((rounded.bitcast("int64").astype("int32") & 1).astype("bool"), -sine, sine)


def floor(x: Value) -> Value:
    may_have_fraction = abs(x) < 2.0**23  # every larger float32 is an integer
    truncated = select(may_have_fraction, x, 0.0).astype("int32").astype("float32")
    return select(may_have_fraction, select(truncated > x, truncated - 1, truncated), x)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": operator.abs,
    "maximum": maximum,
    "minimum": minimum,
    "sqrt": lambda x: x.call_intrinsic("sqrt"),
    "power": power,
    "exp": exp,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "logistic": logistic,
    "erf": erf,
    "sin": lambda x: _emit_sine(x, 0.0),
    "cos": lambda x: _emit_sine(x, 0.5),
    "floor": floor,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equal,
    "not_equal": Value.not_equal,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "where": select,
}
