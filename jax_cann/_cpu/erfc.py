"""erfc and its slope in float32, accurate enough for a result in `dtype`.

For `a = |x|`, `erfc(a) = exp(-a**2) erfcx(a)`. One rational function covers erfcx on the whole
range, so there is no branch, and `erfc(-a) = 2 - erfc(a)`.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_cann._cpu.arithmetic import at_most, edit_bits, horner
from jax_cann._cpu.exponential import UNDERFLOW, exp, exp_factors

_LIMIT = math.sqrt(-UNDERFLOW)

# Numerator and denominator of erfcx(a),
_COARSE = {
    "float16": ((1.0000027, 0.68281144, 0.1942173), (1.0, 1.8113505, 1.2366045, 0.34191218)),
    "bfloat16": ((1.0000224, 0.7824129, 0.24732749), (1.0, 1.9117851, 1.3975081, 0.43783042)),
}
# and of the R in `1 / erfcx(a) = sqrt(pi) a + 1 + a R(a)`.
_FINE = (
    (-0.64407384, -0.55399454, -0.21914376, -0.037672583),
    (1.0, 1.284352, 0.77996826, 0.25235826, 0.037678313),
)


def value(x: Array, dtype: np.dtype) -> Array:
    a = at_most(jnp.abs(x), _LIMIT)
    scale, excess = _gaussian(a, dtype)
    p, q = _COARSE.get(dtype.name, _FINE)
    ratio = horner(a, p) / horner(a, q)
    # Given a select here, LLVM would round both of its arms to `dtype`.
    sign = edit_bits(x, keep=0x8000_0000, set_to_one=0x3F80_0000)
    if dtype.name in _COARSE:  # XLA would store the quotient if it had a second use.
        return (1 - sign) + (sign * scale) * (ratio * (1 + excess))
    # `a R` is under a fifth of this sum, and so are the effects of its rounding errors.
    erfcx = 1 / (math.sqrt(math.pi) * a + (1 + a * ratio))
    return (1 - sign) + (sign * scale) * (erfcx + erfcx * excess)


def slope(x: Array, dtype: np.dtype) -> Array:
    at_zero = -2 / math.sqrt(math.pi)
    if dtype.itemsize == 2:  # The square is exact.
        return at_zero * exp(-at_most(x * x, -UNDERFLOW), dtype)
    scale, excess = _gaussian(at_most(jnp.abs(x), _LIMIT), dtype)
    return scale * (at_zero + at_zero * excess)


def _gaussian(a: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """The factors of `exp(-a**2)`. Rounding a float32 square would cost up to 64 ULP."""
    high = edit_bits(a, keep=0xFFFF_F000)  # Twelve bits, so its square is exact.
    return exp_factors(-(a * a), dtype, parts=(-(high * high), (high - a) * (high + a)))
