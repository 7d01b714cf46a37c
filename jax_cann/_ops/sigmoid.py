"""The logistic function."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_cann._aclnn.kernel import Kernel
from jax_cann._cpu import sigmoid as cpu
from jax_cann._ops.elementwise import Elementwise
from jax_cann._route import Implementation


def sigmoid(x: ArrayLike, *, implementation: Implementation = None) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`, with a derivative that is right in both tails.

    Args:
      x: a real array of any shape. Integers and booleans become floating point.
      implementation: "jnp", "aclnn", or None to follow the data.

    Returns:
      An array of `x`'s shape and floating-point dtype.
    """
    return _SIGMOID(x, implementation)


def inplace_sigmoid(x: ArrayLike, *, implementation: Implementation = None) -> Array:
    """`sigmoid` with its floating-point input donated.

    Called eagerly on a JAX array, the result takes over the buffer and `x` is deleted.
    """
    return _SIGMOID.inplace(x, implementation)


def _slope(x: Array) -> Array:
    """`s(x) s(-x)`. The usual `s (1 - s)` is 0 once s has rounded to 1."""
    odds = jnp.exp(-x)  # As in the value, so XLA shares it.
    s = 1 / (1 + odds)
    return jnp.where(s == 0, 0, odds * s * s)


def _curvature(x: Array, slope: Array) -> Array:
    return -jnp.tanh(x / 2) * slope


_SIGMOID = Elementwise(
    Kernel("sigmoid"),
    lax.logistic,
    _slope,
    _curvature,
    cpu_value=cpu.VALUE,
    cpu_slope=cpu.SLOPE,
    cpu_curvature=cpu.CURVATURE,
    inplace=True,
)
sigmoid_p = _SIGMOID.primitive
