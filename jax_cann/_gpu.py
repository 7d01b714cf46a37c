"""Applies the forms that are faster or more accurate on NVIDIA GPUs than the plain formulas."""

from collections.abc import Mapping
from functools import reduce

import jax.numpy as jnp
from jax import Array

from jax_cann._cpu.elementwise import Unary


def evaluate(derivatives: Mapping[int, Unary], x: Array, *factors: Array) -> Array | None:
    """The derivative at `x` whose order is the number of factors, times those, rounded once."""
    form = derivatives.get(len(factors))
    if form is None or x.dtype == jnp.float64:
        return None
    return reduce(jnp.multiply, (f.astype(jnp.float32) for f in factors), form(x)).astype(x.dtype)
