"""Sums of elementwise terms, such as squared errors, in one pass over the operands.

XLA hands a sum to its library of kernels, which is fast and accurate along one long row. Elsewhere
it is slower and drifts, and it cannot read float16. Those sums go to `slabs`.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_cann import _compat
from jax_cann._cpu.arithmetic import LIBRARY_LEAST, fence, fence_products, plain_fence
from jax_cann._cpu.convert import narrow, widen
from jax_cann._cpu.loops import (
    UNROLLED,
    Program,
    computed_once,
    flattened,
    is_unbroadcast,
    shape_of,
    stored,
)
from jax_cann._cpu.slabs import (
    FEW_ROWS,
    SLICED_ROW,
    Term,
    add_pairwise,
    add_slabs,
    is_one_run,
    should_flatten,
    sum_in_slabs,
)
from jax_cann._cpu.table import widen_by_table
from jax_cann._cpu.threads import (
    on_one_thread,
    prefers_few_operations,
    prefers_one_thread,
    result_prefers_one_thread,
)
from jax_cann._cpu.vectors import (
    TINY_ROW,
    VECTOR,
    in_one_row,
    in_vectors,
    is_scalar_if_fused,
    may_rearrange,
)

_FEW = 9  # A sum of up to this many terms is faster written out.


@jax.enable_x64()  # For `carry` alone. The result has the operands' dtype.
def sum_of_terms(
    term: Term, operands: Sequence[Array], axes: tuple[int, ...], count: Any, program: Program
) -> Array | None:
    """`term(*operands).sum(axes, keepdims=True) / count`, widened and then rounded once.

    None where there is nothing to gain over that formula.
    """
    dtype, shape = operands[0].dtype, shape_of(operands)
    size = math.prod(shape)
    if size == 0 or count == 0:
        return None
    kept = _kept(shape, axes)
    if kept == shape:
        return _each_term(lambda *wide: _divide(term(*wide), count, dtype), operands, program)

    if may_rearrange(shape, program, least=0):
        parts = _partial_sums(term, operands, tuple(i for i in axes if shape[i] > 1), program)
    else:
        slow = _library_is_slow_on_terms(shape, dtype, program)
        parts = [_sum_by_library(term, operands, axes, fenced=slow)]

    def total(*parts: Array) -> Array:
        return _divide(add_pairwise(parts), count, dtype).astype(dtype)

    sums = in_vectors(total, parts, program, brief=True).reshape(kept)
    # A gradient that depends on the sums would otherwise finish them again for each row.
    return sums if sums.size == 1 else computed_once(sums)


def _each_term(term: Term, operands: Sequence[Array], program: Program) -> Array | None:
    """`sum_of_terms` with nothing to sum."""
    dtype, shape = operands[0].dtype, shape_of(operands)

    def rounded(*parts: Array) -> Array:
        return narrow(term(*map(widen, parts)), dtype)

    if dtype.itemsize == 2 and result_prefers_one_thread(shape, dtype, program):
        return on_one_thread(rounded(*operands))
    if prefers_few_operations(math.prod(shape)):
        return None
    column = shape[-1:] == (1,) and is_unbroadcast(operands)
    if dtype == jnp.float16 and column and may_rearrange(shape, program):
        return in_one_row(rounded, operands, program)  # A column would be scalar.
    return in_vectors(rounded, operands, program, brief=True)


def _partial_sums(
    term: Term, operands: Sequence[Array], axes: tuple[int, ...], program: Program
) -> list[Array]:
    """A few arrays that add up to the sum, with its elements in order but in any shape."""
    dtype, shape = operands[0].dtype, shape_of(operands)
    size, longest = math.prod(shape), max(axes, key=shape.__getitem__)
    # What is left after the first slabs is added up in a type so wide that it cannot drift.
    carry = np.dtype(np.float32 if dtype.itemsize == 2 else np.float64)
    if size < LIBRARY_LEAST:
        # XLA adds these in chains, which on equal terms drift by up to 8 ULP.
        if dtype != jnp.float32 or math.prod(shape[axis] for axis in axes) <= FEW_ROWS:
            return [term(*_converted(operands)).sum(axes)]
        slabs = add_slabs(term, operands, longest, math.ceil(shape[longest] / FEW_ROWS))
        return [slabs.astype(carry).sum(axes)]
    if len(axes) > 1 and not is_one_run(shape, axes):
        # The library would add from one run to the next in a chain, which drifts.
        partial = add_pairwise(_partial_sums(term, operands, (longest,), program))
        return [partial.reshape(_kept(shape, (longest,))).sum(axes, np.float64)]
    # Keeping slabs on one thread takes so many steps that XLA would wake another to share them.
    # bfloat16 has enough to spare for one sum, but not for a tangent's as well.
    has_tangent = len(operands) > 2 or program.order == 2
    crowded = dtype == jnp.float16 or (dtype == jnp.bfloat16 and has_tangent)
    if crowded and shape[-1] >= SLICED_ROW and prefers_one_thread(4 * size, program):
        return [_sum_by_library(term, operands, axes)]
    if dtype == jnp.float16:
        return _float16_sums(term, operands, axes, carry, program)
    if _suits_the_library(shape, axes):
        return [_sum_by_library(term, operands, axes)]
    if is_one_run(shape, axes) and should_flatten(operands):
        return [_sum_by_library(term, [flattened(x, axes[0]) for x in operands], axes[:1])]
    return sum_in_slabs(term, _converted(_ready_to_slice(operands)), axes, carry, program)


def _float16_sums(
    term: Term, operands: Sequence[Array], axes: tuple[int, ...], carry: np.dtype, program: Program
) -> list[Array]:
    """`_partial_sums` where a scalar loop would be slowest: each conversion waits for the last."""
    shape = shape_of(operands)
    row = shape[-1]
    if axes == (len(shape) - 1,) and FEW_ROWS <= row < SLICED_ROW and is_unbroadcast(operands):
        return [in_one_row(lambda *flat: term(*_converted(flat)), operands, program).sum(axes)]
    operands = _ready_to_slice(operands)
    if 1 < row < VECTOR and not should_flatten(operands):
        return sum_in_slabs(
            lambda *slabs: term(*map(widen_by_table, slabs)), operands, axes, carry, program
        )
    return sum_in_slabs(term, _converted(operands), axes, carry, program)


def _ready_to_slice(operands: Sequence[Array]) -> Sequence[Array]:
    """The operands, stored if what computes them would make the slabs' loop scalar."""
    dtype, shape = operands[0].dtype, shape_of(operands)
    short = shape[-1] > 1 and should_flatten(operands)
    # A scan's slice or a loop's counter does that to long float16 rows on every version.
    long_float16 = dtype == jnp.float16 and shape[-1] > UNROLLED
    if short or long_float16 or is_scalar_if_fused(shape, dtype):
        return [stored(x) if x.shape == shape else x for x in operands]
    return operands


def _library_is_slow_on_terms(shape: tuple[int, ...], dtype: np.dtype, program: Program) -> bool:
    """Whether rows are so short that storing the terms is faster than leaving them to it."""
    if dtype != jnp.bfloat16 and program.order > 0:  # XLA stores the differences anyway.
        return False
    longest = VECTOR if dtype == jnp.bfloat16 else 2 * TINY_ROW - 1
    return shape[-1] in range(2 if _compat.SUMS_LONG_ROWS else 1, longest + 1)


def _sum_by_library(
    term: Term, operands: Sequence[Array], axes: tuple[int, ...], *, fenced: bool = False
) -> Array:
    terms = term(*_converted(operands))
    if fenced or operands[0].dtype == jnp.float16:
        # On rows that LLVM neither packs nor loops over, a select would make the loop scalar.
        unrolled = terms.shape[-1] in range(2 * TINY_ROW, UNROLLED)
        terms = plain_fence(terms) if unrolled else fence(terms)
    elif len(operands) > 2 and not _compat.SUMS_PRODUCTS_SAFELY:  # A square is safe.
        terms = fence_products(terms)
    return terms.sum(axes)


def _converted(operands: Sequence[Array]) -> list[Array]:
    """Widened by XLA's own conversion, which its library can read and which it can cancel.

    If the gradient were widened so too, XLA would share the differences and store them in float32.
    """
    return [x.astype(jnp.float32) if x.itemsize == 2 else x for x in operands]


def _kept(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def _suits_the_library(shape: tuple[int, ...], axes: tuple[int, ...]) -> bool:
    if axes[-1] == len(shape) - 1:
        return len(axes) == 1 or shape[-1] >= VECTOR
    if shape[-1] == 1 and len(axes) == 1 and is_one_run(shape, axes):  # A column.
        return _compat.SUMS_LONG_ROWS
    # Few rows add up to one, and threads that share an odd number of its elements use no vectors.
    rows = math.prod(shape[axis] for axis in axes)
    return rows <= FEW_ROWS and math.prod(shape) // rows % 2 == 1 and _compat.SUMS_LONG_ROWS


def _divide(x: Array, count: Any, dtype: np.dtype) -> Array:
    """`x / count`. XLA multiplies by the rounded reciprocal; this adds what `dtype` would miss."""
    if jax.export.is_symbolic_dim(count) or x.itemsize > dtype.itemsize:
        return x / jnp.asarray(count, x.dtype)
    scale = 1 / Fraction(count)
    last_place = Fraction(2) ** (math.frexp(scale)[1] - jnp.finfo(x.dtype).nmant - 1)
    low = scale % last_place  # Not negative, so an infinite `x` stays infinite.
    return x * float(scale - low) + x * float(low) if low else x * float(scale)


def sum_between_loops(x: Array, *, axes: tuple[int, ...], program: Program) -> Array:
    """The sum of `x`, where elementwise work comes both before and after it."""
    count = math.prod(x.shape[axis] for axis in axes)
    if program.partitioned or count not in range(1, _FEW + 1):
        # The library would also take over the work that follows, and store each of its inputs.
        return fence(fence_products(x).sum(axes, keepdims=True))
    for axis in axes:  # These additions fuse with both.
        x = add_pairwise(jnp.split(x, x.shape[axis], axis))
    return x
