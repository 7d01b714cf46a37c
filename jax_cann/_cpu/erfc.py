"""erfc and its slope in float32, accurate enough for a result in the dtype of `x`.

For `a = |x|`, `erfc(a) = exp(-a**2) erfcx(a)`. One rational function covers erfcx on the whole
range, so there is no branch, and `erfc(-a) = 2 - erfc(a)`. float16's range is so short that a power
of one polynomial covers erfc itself.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_cann._cpu import exponential
from jax_cann._cpu.arithmetic import SIGN_BIT, at_most, bits_of, from_bits, horner
from jax_cann._cpu.convert import widen
from jax_cann._cpu.elementwise import Forms

_LIMIT = math.sqrt(exponential.UNDERFLOW)
_SLOPE_AT_ZERO = -2 / math.sqrt(math.pi)
_ZERO_IN_FLOAT16 = 4.0

# The eighth root of erfc(a), for float16.
_ROOT = (
    *(1.0, -0.14104706, -0.06963739, -0.0020587503, 0.0065341587),
    *(0.0002376107, -0.0005382324, 9.529826e-05, -5.449545e-06),
)
# Numerator and denominator of erfcx(a), for bfloat16,
_COARSE = ((1.0000224, 0.7824129, 0.24732749), (1.0, 1.9117851, 1.3975081, 0.43783042))
# and of the R in `1 / erfcx(a) = sqrt(pi) a + 1 + a R(a)`.
_FINE = (
    (-0.64407384, -0.55399454, -0.21914376, -0.037672583),
    (1.0, 1.284352, 0.77996826, 0.25235826, 0.037678313),
)


def _value(x: Array) -> Array:
    wide = widen(x)
    a = at_most(jnp.abs(wide), _ZERO_IN_FLOAT16 if x.dtype == jnp.float16 else _LIMIT)
    # Given a select here, LLVM would round both of its arms. One place down, the sign bit is 2.0.
    sign = bits_of(wide) & SIGN_BIT
    offset = from_bits(sign >> 1)
    if x.dtype == jnp.float16:
        root = horner(a, _ROOT) ** 4
        return offset + from_bits(bits_of(root) | sign) * root
    if x.dtype == jnp.bfloat16:  # The square is exact.
        p, q = _COARSE
        scale, factor = exponential.coarse(a * a, times=p[-1] / q[-1])
        ratio = horner(a, [c / p[-1] for c in p]) / horner(a, [c / q[-1] for c in q])
        return offset + from_bits(bits_of(scale) | sign) * ratio * factor
    scale, excess = _gaussian(a)
    # `a R` is under a fifth of this sum, and so are the effects of its rounding errors.
    erfcx = 1 / (math.sqrt(math.pi) * a + (1 + a * (horner(a, _FINE[0]) / horner(a, _FINE[1]))))
    return offset + from_bits(bits_of(scale) | sign) * (erfcx + erfcx * excess)


def _slope(x: Array) -> Array:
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


def _exact_value(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erfc)(x)


def _exact_slope(x: np.ndarray) -> np.ndarray:
    return _SLOPE_AT_ZERO * np.exp(-x * x)


VALUE = Forms(_value, exact=_exact_value)
SLOPE = Forms(_slope, exact=_exact_slope)
