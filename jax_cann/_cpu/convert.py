"""To float32 and back. For bfloat16, integer operations do it at a third of XLA's cost."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_cann._cpu.arithmetic import bits_of, from_bits


def widen(x: Array) -> Array:
    """`x` in the dtype that it is computed in."""
    if x.dtype != jnp.bfloat16:
        return x.astype(jnp.float32) if x.dtype == jnp.float16 else x
    # XLA may cancel a conversion against an earlier one, and so let in a NaN that `narrow` breaks.
    bits = lax.bitcast_convert_type(x, jnp.uint16).astype(jnp.uint32)
    return from_bits(bits << 16)


def narrow(y: Array, dtype: np.dtype, *, ties_to_even: bool = True) -> Array:
    """`y`, which was computed from the results of `widen`, rounded to the nearest `dtype`.

    A NaN survives the addition because its low 16 bits are 0: arithmetic either passes on an
    operand's NaN or makes the default one. Ties away from 0 take three operations fewer, and serve
    where `y` is itself an approximation.
    """
    if dtype != jnp.bfloat16:
        return y.astype(dtype)
    bits = bits_of(y)
    half = 0x7FFF + ((bits >> 16) & 1) if ties_to_even else 0x8000
    return lax.bitcast_convert_type(((bits + half) >> 16).astype(jnp.uint16), jnp.bfloat16)
