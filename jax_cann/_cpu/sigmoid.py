"""The logistic function and two of its derivatives in float32, accurate enough for `x`'s dtype."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_cann._cpu import exponential
from jax_cann._cpu.arithmetic import SIGN_BIT, at_least, at_most, bits_of, from_bits, horner
from jax_cann._cpu.convert import widen
from jax_cann._cpu.elementwise import Forms

# tanh(x / 2) / x as a function of x**2, up to 1.
_TANH = (0.5, -0.04166643, 0.0041643353, -0.00041441515, 3.367348e-05)
_COUNTS = (46, 31)  # XLA's, for the value.


def _value(x: Array) -> Array:
    clamped = at_least(at_most(widen(x), exponential.UNDERFLOW), exponential.OVERFLOW)
    if x.dtype == jnp.float32:
        return 1 / (1 + exponential.fine(clamped))
    against, odds = exponential.as_ratio(clamped)
    return odds / (odds + against)


def _slope(x: Array) -> Array:
    if x.dtype == jnp.float16:
        # LLVM would take the absolute value before widening, which is slow. The slope is even, and
        # beyond 30 no float16 tangent can lift it from 0.
        a = at_least(at_most(widen(x), 30.0), -30.0)
    else:
        a = at_most(jnp.abs(widen(x)), exponential.UNDERFLOW)
    if x.dtype == jnp.float32:
        decay = exponential.fine(a)
        return decay / _one_more_squared(decay)
    against, odds = exponential.as_ratio(a)
    return odds * against / jnp.square(odds + against)


def _tail(x: Array) -> Array:
    """The value less the nearer of 0 and 1. As a quotient, XLA stores it for all its uses."""
    wide = widen(x)
    a = at_least(-jnp.abs(wide), exponential.OVERFLOW)
    if x.dtype == jnp.float32:
        against, odds = exponential.fine(a), jnp.ones_like(a)
    else:
        against, odds = exponential.as_ratio(a)
    return from_bits(bits_of(odds) | (~bits_of(wide) & SIGN_BIT)) / (odds + against)


def _shared_value(x: Array) -> Array:
    tail = _tail(x)
    return jnp.where(jnp.signbit(tail), np.float32(1), 0) + tail


def _shared_slope(x: Array) -> Array:
    size = jnp.abs(_tail(x))
    return size - size * size


def _curvature(x: Array) -> Array:
    """`-slope * tanh(x / 2)`. The usual `1 - 2 s` for that factor cancels near 0."""
    tail, a = _tail(x), jnp.abs(widen(x))
    size = jnp.abs(tail)
    near, terms = (1, _TANH) if x.dtype == jnp.float32 else (2**-3, _TANH[:2])
    return (tail - tail * size) * jnp.where(a < near, a * horner(a * a, terms), 1 - 2 * size)


def _one_more_squared(x: Array) -> Array:
    return 1 + x * (2 + x)  # Squaring `1 + x` would double its error.


def _short_odds(x: Array) -> Array:
    """XLA stores this for the value and the slope. With `-x`, a column of it would be scalar."""
    return jnp.exp(0 - x)


def _short_value(x: Array) -> Array:
    return 1 / (1 + _short_odds(x))


def _short_slope(x: Array) -> Array:
    odds = _short_odds(x)
    vast = odds > 2.0**25  # Adding 2 changes nothing there, and the square may overflow.
    return jnp.where(vast, 1, odds) / jnp.where(vast, odds, _one_more_squared(odds))


def _short_curvature(x: Array) -> Array:
    return jnp.tanh(-0.5 * x) * _short_slope(x)


def _exact_value(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _exact_slope(x: np.ndarray) -> np.ndarray:
    return _exact_value(x) * _exact_value(-x)


def _exact_curvature(x: np.ndarray) -> np.ndarray:
    return -np.tanh(x / 2) * _exact_slope(x)


VALUE = Forms(_value, _short_value, _COUNTS, _exact_value, shared=_shared_value)
SLOPE = Forms(_slope, _short_slope, _COUNTS, _exact_slope, shared=_shared_slope)
CURVATURE = Forms(_curvature, _short_curvature, _COUNTS, _exact_curvature, shared=_curvature)
