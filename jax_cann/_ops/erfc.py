"""The complementary error function."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_cann._aclnn.kernel import Kernel
from jax_cann._cpu import erfc as cpu
from jax_cann._ops.arguments import widen
from jax_cann._ops.elementwise import Elementwise
from jax_cann._route import Implementation


def erfc(x: ArrayLike, *, implementation: Implementation = None) -> Array:
    """The complementary error function, `1 - erf(x)`, without that formula's loss of the tail.

    Args:
      x: a real array of any shape. Integers and booleans become floating point.
      implementation: "jnp", "aclnn", or None to follow the data.

    Returns:
      An array of `x`'s shape and floating-point dtype.
    """
    return _ERFC(x, implementation)


def inplace_erfc(x: ArrayLike, *, implementation: Implementation = None) -> Array:
    """`erfc` with its floating-point input donated.

    Called eagerly on a JAX array, the result takes over the buffer and `x` is deleted.
    """
    return _ERFC.inplace(x, implementation)


def _slope(x: Array) -> Array:
    return -2 / math.sqrt(math.pi) * jnp.exp(-jnp.square(x))  # As in erfc, so XLA shares it.


def _curvature(x: Array, slope: Array) -> Array:
    return -2 * jnp.clip(x, -30.0, 30.0) * slope  # Beyond 30 the slope is 0, even in float64.


def _curvature_on_gpu(x: Array) -> Array:
    return _curvature(widen(x), cpu.SLOPE.long(x))  # The slope for `x`'s dtype, so XLA shares it.


_ERFC = Elementwise(
    Kernel("erfc"),
    lax.erfc,
    _slope,
    _curvature,
    cpu_value=cpu.VALUE,
    cpu_slope=cpu.SLOPE,
    gpu={0: cpu.VALUE.long, 1: cpu.SLOPE.long, 2: _curvature_on_gpu},
    inplace=True,
)
erfc_p = _ERFC.primitive
