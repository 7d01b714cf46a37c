"""Broadcasts and sums for the derivative rules that JAX itself differentiates and transposes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad

from jax_cann._cpu.summation import sum_between_loops
from jax_cann._ops.arguments import widen
from jax_cann._primitive import Formula, terms_p


def spread(x: Array, among: Sequence[Array]) -> Array:
    """`x`, broadcast against some arrays.

    The transpose is a sum. Unlike that of an implicit broadcast, it is taken in float32 or wider,
    and through `terms_p`.
    """
    if all(n != 1 or m == 1 for y in among for n, m in zip(x.shape, y.shape, strict=True)):
        return x
    return terms_p.bind(jnp.broadcast_arrays(widen(x), *among)[0]).astype(x.dtype)


def _sum(x: Array, *, axes: tuple[int, ...]) -> Array:
    return terms_p.bind(x).sum(axes, keepdims=True)


def _transpose_sum(cotangent: Array, x: Any, *, axes: tuple[int, ...], order: int) -> list[Array]:
    return list(jax.linear_transpose(lambda x: _sum(x, axes=axes), x.aval)(cotangent))


# A sum of products, for a longer formula to use.
sum_p = Formula("sum_of_products", _sum, cpu=sum_between_loops)
ad.deflinear2(sum_p, _transpose_sum)
