"""How the squared error and its derivative are evaluated on the CPU."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jax_cann._cpu.loops import Program
from jax_cann._cpu.slabs import Term
from jax_cann._cpu.summation import sum_of_terms
from jax_cann._cpu.threads import is_always_shared
from jax_cann._cpu.vectors import unfused


def loss(
    square: Term, x: Array, target: Array, axes: tuple[int, ...], count: Any, program: Program
) -> Array | None:
    """`square(x, target)`, summed over `axes` and divided by `count`."""
    if axes:
        return sum_of_terms(square, (unfused(x, program), target), axes, count, program)
    if x.dtype == jnp.bfloat16 and x.shape[-1:] in ((8,), (16,)):
        return None  # LLVM would shuffle across rows of one or two vectors.
    return sum_of_terms(square, (x, target), (), 1, program)


def tangent(
    half: Term, *operands: Array, axes: tuple[int, ...], count: Any, program: Program
) -> Array | None:
    """Twice `half(x, target, change)`, which is linear in `change`, summed and divided likewise."""
    operands = (unfused(operands[0], program), *operands[1:])

    def scaled(factor: float) -> Term:
        return lambda x, target, change: half(x, target, change * factor)

    if not isinstance(count, int) or count == 0:
        return sum_of_terms(scaled(2), operands, axes, count, program)
    if axes:  # One more product for each term would wake a thread sooner.
        return sum_of_terms(half, operands, axes, count / 2, program)
    # With nothing to sum, one factor serves, and leaves the loop if `change` is one number.
    return sum_of_terms(scaled(2 / count), operands, (), 1, program)


def direction(dx: Array, *, program: Program) -> Array | None:
    """`dx`, along which a second derivative is taken, through a product that LLVM removes.

    For `hessian` it is a comparison, converted. XLA turns a product with that into a select of two
    constants, which LLVM need not widen.
    """
    return -(dx * -1) if dx.dtype == jnp.float16 and is_always_shared(dx.size) else None
