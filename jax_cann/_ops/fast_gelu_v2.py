"""FastGeluV2, a piecewise cubic in place of GELU.

The published formula is `x (sgn(x) (0.5 - 0.1444 (min(0.7071 |x|, 1.769) - 1.769)**2) + 0.5)`.
With `q = C max(K - |x|, 0)**2` it is `x q` on the left and `x (1 - q)` on the right, where nothing
cancels.
"""

from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_cann._aclnn.custom_call import call_elementwise
from jax_cann._aclnn.kernel import Kernel
from jax_cann._cpu import convert
from jax_cann._cpu.arithmetic import at_least
from jax_cann._cpu.elementwise import Forms
from jax_cann._ops.arguments import widen
from jax_cann._ops.elementwise import Elementwise
from jax_cann._route import Implementation

_K = Fraction("1.769") / Fraction("0.7071")
_C = 0.1444 * 0.7071**2
_LEFT = -1e-12  # The sign is -1 below this.


def fast_gelu_v2(x: ArrayLike, *, implementation: Implementation = None) -> Array:
    """CANN's FastGeluV2, which stays within 0.02 of GELU.

    It is 0 below -2.5018 and `x` above 2.5018. The slope jumps at 0, where it is the right-hand
    one, 0.5481.

    Args:
      x: a real array of any shape. Integers and booleans become floating point.
      implementation: "jnp", "aclnn", or None to follow the data.

    Returns:
      An array of `x`'s shape and floating-point dtype.
    """
    return _FAST_GELU_V2(x, implementation)


def _two_parts(number: Fraction, dtype: np.dtype) -> tuple[float, float]:
    high = float(np.asarray(float(number), dtype))
    return high, float(number - Fraction(high))


def _value(x: Array) -> Array:
    """K comes in two parts, so that `t` keeps its digits near the knee."""
    high, low = _two_parts(_K, x.dtype)
    t = high - jnp.abs(x)
    # The square of `t + low` is multiplied out, because that sum would round `low` away near 0.
    q = jnp.where(t > -low, t * (_C * t + 2 * _C * low) + _C * low**2, 0)
    # q is 0 beyond the knee, and the bound keeps -inf out of that product.
    return at_least(x, -3.0) * jnp.where(x < _LEFT, q, 1 - q)


def _value_on_cpu(x: Array) -> Array:
    """For 16 bits, `relu(x) - |x| q` takes fewer steps, and K needs no second part."""
    if x.dtype.itemsize > 2:
        return _value(x)
    x = convert.widen(x)
    relu = jnp.where(x < _LEFT, 0, x)
    a = 2 * relu - x
    a = jnp.where(a < float(_K), a, float(_K))  # This replaces the NaN that +inf gives, too.
    t = float(_K) - a
    return relu - a * (_C * t * t)


def _slope(x: Array) -> Array:
    """On the left, `3 C t (t - 2 K / 3)`, with the root in two parts as well."""
    (high, t_low), (root, root_low) = _two_parts(_K, x.dtype), _two_parts(2 * _K / 3, x.dtype)
    t = at_least(high - jnp.abs(x), -t_low)  # This also keeps XLA from adding the constants.
    left = (3 * _C * (t - root) + 3 * _C * (t_low - root_low)) * (t + t_low)
    return jnp.where(x < _LEFT, left, 1 - left)


def _curvature(x: Array, slope: Array) -> Array:
    return jnp.where(jnp.abs(x) >= float(_K), 0, _C * (4 * float(_K) - 6 * jnp.abs(x)))


def _aclnn(x: Array) -> Array:
    # The bfloat16 kernel rounds after every step. The float16 one works in float32.
    operand = widen(x) if x.dtype == jnp.bfloat16 else x
    y = call_elementwise("fast_gelu_v2", operand).astype(x.dtype)
    # The kernel's sign is a quotient, which is NaN at -1e-12 and at both infinities.
    repaired = jnp.where(x < -1, 0, x * (1 - _C * float(_K) ** 2))
    return jnp.where(jnp.isnan(y), repaired, y)


_KERNEL = Kernel(
    "fast_gelu_v2",
    advice="It exists only for the Ascend 950, as a custom operator package that you build from"
    " CANN's ops-nn: `build.sh --pkg --experimental --soc=ascend950 --ops=fast_gelu_v2`.",
)
_FAST_GELU_V2 = Elementwise(
    _KERNEL, _value, _slope, _curvature, cpu_value=Forms(_value_on_cpu, brief=True), aclnn=_aclnn
)
fast_gelu_v2_p = _FAST_GELU_V2.primitive
