"""Broadcasting for the derivative rules that JAX itself differentiates and transposes."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jax_cann._ops.arguments import widen
from jax_cann._primitive import terms_p


def spread(x: Array, among: Sequence[Array]) -> Array:
    """`x`, broadcast against some arrays.

    The transpose is a sum. Unlike that of an implicit broadcast, it is taken in float32 or wider,
    and through `terms_p`.
    """
    if all(n != 1 or m == 1 for y in among for n, m in zip(x.shape, y.shape, strict=True)):
        return x
    return terms_p.bind(jnp.broadcast_arrays(widen(x), *among)[0]).astype(x.dtype)
