"""The logistic function and its slope in float32, accurate enough for the dtype of `x`."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_cann._cpu import exponential
from jax_cann._cpu.arithmetic import at_least, at_most
from jax_cann._cpu.convert import widen
from jax_cann._cpu.table import look_up
from jax_cann._cpu.threads import prefers_a_table, prefers_few_operations


def value(x: Array) -> Array:
    if prefers_a_table(x):
        return look_up(_exact, x)
    if prefers_few_operations(x.size):
        return lax.logistic(x)
    clamped = at_least(at_most(widen(x), exponential.UNDERFLOW), exponential.OVERFLOW)
    if x.dtype == jnp.float32:
        return 1 / (1 + exponential.fine(clamped))
    against, odds = exponential.as_ratio(clamped)
    return odds / (odds + against)


def slope(x: Array) -> Array:
    if prefers_a_table(x):
        return look_up(_exact_slope, x)
    if prefers_few_operations(x.size):
        return _slope_from(jnp.exp(-jnp.abs(x)))
    if x.dtype == jnp.float16:
        # LLVM would take the absolute value before widening, which is slow. The slope is even, and
        # beyond 30 no float16 tangent can lift it from 0.
        a = at_least(at_most(widen(x), 30.0), -30.0)
    else:
        a = at_most(jnp.abs(widen(x)), exponential.UNDERFLOW)
    if x.dtype == jnp.float32:
        return _slope_from(exponential.fine(a))
    against, odds = exponential.as_ratio(a)
    return odds * against / jnp.square(odds + against)


def _slope_from(decay: Array) -> Array:
    return decay / (1 + decay * (2 + decay))  # Squaring `1 + decay` would double its error.


def _exact(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _exact_slope(x: np.ndarray) -> np.ndarray:
    return _exact(x) * _exact(-x)
