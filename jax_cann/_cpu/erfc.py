"""erfc and its slope in float32, accurate enough for a result in the dtype of `x`.

For `a = |x|`, `erfc(a) = exp(-a**2) erfcx(a)`. One rational function covers erfcx on the whole
range, so there is no branch, and `erfc(-a) = 2 - erfc(a)`.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_cann._cpu import exponential
from jax_cann._cpu.arithmetic import at_most, bits_of, from_bits, horner
from jax_cann._cpu.convert import widen
from jax_cann._cpu.table import look_up
from jax_cann._cpu.threads import prefers_a_table

_LIMIT = math.sqrt(exponential.UNDERFLOW)
_SLOPE_AT_ZERO = -2 / math.sqrt(math.pi)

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


def value(x: Array) -> Array:
    if prefers_a_table(x):
        return look_up(_exact, x)
    wide = widen(x)
    a = at_most(jnp.abs(wide), _LIMIT)
    # Given a select here, LLVM would round both of its arms. One place down, the sign bit is 2.0.
    sign = bits_of(wide) & jnp.uint32(0x8000_0000)
    offset = from_bits(sign >> 1)
    if x.dtype.itemsize == 2:  # The square is exact.
        p, q = _COARSE[x.dtype.name]
        scale, factor = exponential.coarse(a * a, times=p[-1] / q[-1])
        ratio = horner(a, [c / p[-1] for c in p]) / horner(a, [c / q[-1] for c in q])
        return offset + from_bits(bits_of(scale) | sign) * ratio * factor
    scale, excess = _gaussian(a)
    # `a R` is under a fifth of this sum, and so are the effects of its rounding errors.
    erfcx = 1 / (math.sqrt(math.pi) * a + (1 + a * (horner(a, _FINE[0]) / horner(a, _FINE[1]))))
    return offset + from_bits(bits_of(scale) | sign) * (erfcx + erfcx * excess)


def slope(x: Array) -> Array:
    if prefers_a_table(x):
        return look_up(_exact_slope, x)
    if x.dtype.itemsize == 2:
        square = at_most(jnp.square(widen(x)), exponential.UNDERFLOW)
        scale, factor = exponential.coarse(square, times=_SLOPE_AT_ZERO)
        return scale * factor
    scale, excess = _gaussian(at_most(jnp.abs(x), _LIMIT))
    return scale * (_SLOPE_AT_ZERO + _SLOPE_AT_ZERO * excess)


def _gaussian(a: Array) -> tuple[Array, Array]:
    """The factors of `exp(-a**2)`. Rounding a float32 square would cost up to 64 ULP."""
    high = from_bits(bits_of(a) & jnp.uint32(0xFFFF_F000))  # Twelve bits, so its square is exact.
    return exponential.fine_factors(a * a, parts=(high * high, (a - high) * (a + high)))


def _exact(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erfc)(x)


def _exact_slope(x: np.ndarray) -> np.ndarray:
    return _SLOPE_AT_ZERO * np.exp(-x * x)
