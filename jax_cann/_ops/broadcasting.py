"""Broadcasting for the derivative rules that JAX itself differentiates and transposes."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jax_cann._ops.arguments import widen
from jax_cann._primitive import terms_p


def spread(x: Array, among: Sequence[Array], axis: int | None = None) -> Array:
    """`x`, broadcast against some arrays, except along `axis`.

    The transpose is a sum. Unlike that of an implicit broadcast, it is taken in float32 or wider,
    and through `terms_p`.
    """
    others = [i for i in range(x.ndim) if axis not in (i, i - x.ndim)]
    if all(x.shape[i] != 1 or y.shape[i] == 1 for y in among for i in others):
        return x
    rows = among if axis is None else [y.sum(axis, keepdims=True) for y in among]  # Only as shapes.
    return terms_p.bind(jnp.broadcast_arrays(widen(x), *rows)[0]).astype(x.dtype)
