"""Small operations, spelt so that each step is one vector instruction."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

LIBRARY_LEAST = 4096  # XLA hands no sum of fewer elements to its library.
SIGN_BIT = np.uint32(0x8000_0000)


def at_least(x: Array, bound: float) -> Array:
    """`maximum(x, bound)`, without the fix-up for a NaN bound. A NaN `x` stays NaN."""
    return jnp.where(x < bound, bound, x)


def at_most(x: Array, bound: float) -> Array:
    return jnp.where(x > bound, bound, x)


def fence(x: Array) -> Array:
    """`x`, through a select that only LLVM sees through.

    XLA hands a sum to a library, together with the arithmetic before it, and stores each input of
    that arithmetic. The library has no select, so the handover stops here.
    """
    return at_least(x, -math.inf)


def fence_products(x: Array) -> Array:
    """`x`, a product that is about to be summed, fenced where the library is slow or wrong on it.

    On three axes or more, jaxlib 0.10.2 returns unwritten memory if both factors are broadcast
    along an axis that the sum keeps.
    """
    return fence(x) if x.ndim > 2 else x


def plain_fence(x: Array) -> Array:
    """`fence`, by rounding `x` to the precision that it has. LLVM gets no instruction for it."""
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant)


def horner(x: Array, coefficients: Sequence[float]) -> Array:
    """The polynomial of degree 1 or more with these coefficients, lowest power first."""
    *lower, highest = coefficients
    result = highest * x + lower.pop()
    for coefficient in reversed(lower):
        result = result * x + coefficient
    return result


def bits_of(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.uint32)


def from_bits(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)
