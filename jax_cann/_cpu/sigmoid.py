"""The logistic function and its slope in float32, accurate enough for a result in `dtype`."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_cann._cpu.arithmetic import at_least, at_most
from jax_cann._cpu.exponential import OVERFLOW, UNDERFLOW, exp
from jax_cann._cpu.threads import prefers_few_operations


def value(x: Array, dtype: np.dtype) -> Array:
    if prefers_few_operations(x.size):
        return lax.logistic(x)
    return 1 / (1 + exp(-at_least(at_most(x, -UNDERFLOW), -OVERFLOW), dtype))


def slope(x: Array, dtype: np.dtype) -> Array:
    if prefers_few_operations(x.size):
        decay = jnp.exp(-jnp.abs(x))
    elif dtype == jnp.float16:
        # LLVM would take the absolute value before widening, which is slow. The slope is even, and
        # beyond 40 no float16 tangent can lift it from 0.
        decay = exp(at_least(at_most(x, 40.0), -40.0), dtype)
    else:
        decay = exp(at_least(-jnp.abs(x), UNDERFLOW), dtype)
    # Squaring `1 + decay` would double its rounding error.
    return decay / (1 + decay * (2 + decay))
