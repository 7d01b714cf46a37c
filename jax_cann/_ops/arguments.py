"""Turns what users pass into the operands that the primitives take."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_cann._compat import INLINE_WHILE_TRACING, ConcreteArray
from jax_cann._primitive import FLOAT_DTYPES
from jax_cann._route import check_implementation

_ARRAY_TYPES = (Array, np.ndarray, np.generic, int, float, complex)


def as_array(name: str, x: Any) -> Any:
    """`x` as something that `jax.jit` takes for one array."""
    if type(x) is ConcreteArray or isinstance(x, _ARRAY_TYPES):
        return x
    if hasattr(x, "__jax_array__"):
        return x.__jax_array__()
    raise TypeError(f"{name}: got a {type(x).__name__}. Pass an array, such as jnp.asarray(...).")


def compiled(
    function: Callable[..., Array], name: str, **jit_options: Any
) -> Callable[..., Callable[..., Array]]:
    """`get(implementation, *options)` gives `function(implementation, *options, *arrays)`, jitted.

    One jitted function for each set of options dispatches faster than static arguments do, and it
    checks its arguments once, while tracing.
    """

    def build(implementation: Any, *options: Any) -> Callable[..., Array]:
        check_implementation(name, implementation)

        def bound(*arrays: Array) -> Array:
            return function(implementation, *options, *arrays)

        bound.__name__ = bound.__qualname__ = name
        return jax.jit(bound, inline=INLINE_WHILE_TRACING, **jit_options)

    cached = functools.lru_cache(maxsize=1024, typed=True)(build)

    def get(*options: Any) -> Callable[..., Array]:
        try:
            return cached(*options)
        except TypeError:  # An unhashable option is a bad one, and tracing says which.
            return build(*options)

    return get


def check_real(name: str, x: Array) -> None:
    if not (x.dtype in (*FLOAT_DTYPES, bool) or jnp.issubdtype(x.dtype, jnp.integer)):
        raise TypeError(
            f"{name}: got dtype {x.dtype}. Convert it to float16, bfloat16, float32 or float64."
        )


def promote(name: str, *values: Any) -> list[Array]:
    """One or two arrays in their common floating-point dtype, under JAX's promotion settings."""
    arrays = [jnp.asarray(value) for value in values]
    for x in arrays:
        check_real(name, x)
    try:
        common = jax.eval_shape(jnp.true_divide, arrays[0], arrays[-1])
    except ValueError as error:
        raise type(error)(f"{name}: {error}".replace(" for true_divide", "")) from None
    if common.weak_type:  # As in JAX, the result of Python scalars widens nothing either.
        arrays = [x if x.dtype in FLOAT_DTYPES else x * 1.0 for x in arrays]
    return [x if x.dtype == common.dtype else x.astype(common.dtype) for x in arrays]


def widen(x: Array) -> Array:
    """`x` in the dtype that it is computed in: 16-bit values become float32."""
    return x.astype(jnp.float32) if x.dtype.itemsize < 4 else x
