"""The exponential in float32, written out.

XLA's own has checks that the callers do not need, and more terms than 16-bit results can show. XLA
also deems it too dear to compute twice, and so stores it between a value and its derivative.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_cann._cpu.arithmetic import horner

# The arguments must lie between these two, where the result is exactly 0 and infinity.
UNDERFLOW, OVERFLOW = -88.0, 88.7

_LN2_HIGH = 355 / 512  # So short that its products with an exponent are exact.
_LN2_LOW = math.log(2) - _LN2_HIGH

_EXP2 = (0.6931242, 0.24024096, 0.05590651, 0.009582969)
_EXPM1 = (0.49999994, 0.16666523, 0.041668292, 0.008368532, 0.0013818296)


def exp(x: Array, dtype: np.dtype) -> Array:
    """`e**x`, accurate enough for a result in `dtype`."""
    scale, r = _split(x, dtype)
    return scale * horner(r, (1, *_EXP2) if dtype.itemsize == 2 else (1, 1, *_EXPM1))


def exp_factors(x: Array, dtype: np.dtype, parts: tuple[Array, Array]) -> tuple[Array, Array]:
    """A power of two and an excess below 0.42, such that `e**x = scale * (1 + excess)`.

    `x` has been rounded. `parts` is its true value, as an exact large part and a small one.
    """
    scale, r = _split(x, dtype, parts)
    return scale, r * horner(r, _EXP2) if dtype.itemsize == 2 else r + r * r * horner(r, _EXPM1)


def _split(
    x: Array, dtype: np.dtype, parts: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """The power of two nearest to `e**x`, and the exponent left: of 2 for 16 bits, or else of e."""
    exponent = x * math.log2(math.e)
    n = lax.round(exponent, lax.RoundingMethod.TO_NEAREST_EVEN)
    if dtype.itemsize == 2:
        rest = exponent - n
    elif parts is None:
        rest = (x - n * _LN2_HIGH) - n * _LN2_LOW
    else:
        rest = (parts[0] - n * _LN2_HIGH) + (parts[1] - n * _LN2_LOW)
    return _power_of_two(n), rest


def _power_of_two(n: Array) -> Array:
    # Adding 2**23 leaves the biased exponent in the lowest bits, with no conversion to integer.
    bits = lax.bitcast_convert_type(n + (2.0**23 + 127), jnp.uint32)
    return lax.bitcast_convert_type(bits << 23, jnp.float32)
