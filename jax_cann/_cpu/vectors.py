"""Rearranges elementwise work whose shape would give a loop that LLVM cannot vectorise."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_cann import _compat
from jax_cann._cpu.loops import (
    THREADS,
    UNROLLED,
    Program,
    computed_once,
    flattened,
    is_unbroadcast,
    movable,
    shape_of,
    stored,
)
from jax_cann._cpu.threads import ALWAYS_SHARED

Function = Callable[..., Array]

_LEAST = 2**16  # On fewer elements, the further steps cost more than vectors gain.
# A long formula gains sooner from a flat loop, unless XLA would wake a thread for each step.
_LEAST_IF_LONG = _LEAST if _compat.SPLITS_SMALL_LOOPS else 2**13
VECTOR = 16  # A shorter innermost loop is not vectorised.
TINY_ROW = 4  # LLVM packs several such rows into one vector.


def may_rearrange(shape: tuple[int, ...], program: Program, least: int = _LEAST) -> bool:
    size = math.prod(shape)
    # The pieces of a sharded array would be gathered.
    return not program.partitioned and isinstance(size, int) and size >= least


def is_scalar_if_fused(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether a brief formula needs its operand stored, as in bfloat16 on older versions.

    A scan's slice, or the transposition after a layer under `vmap`, would make the loop scalar. On
    short rows, so would the loop that stores it.
    """
    if _compat.VECTORISES_SLICES_IN_LOOPS:
        return False
    return dtype == jnp.bfloat16 and shape[-1] > UNROLLED


def unfused(x: Array, program: Program) -> Array:
    """The operand `x` of a brief formula, stored where that pays."""
    gains = may_rearrange(x.shape, program, ALWAYS_SHARED) and is_scalar_if_fused(x.shape, x.dtype)
    return stored(x) if gains else x


def in_vectors(
    function: Function, operands: Sequence[Array], program: Program, *, brief: bool
) -> Array:
    """The elementwise `function(*operands)`. A `brief` one takes only a few operations."""
    shape = shape_of(operands)
    least = _LEAST if brief else _LEAST_IF_LONG
    if may_rearrange(shape, program, least) and is_unbroadcast(operands):
        row = next(n for n in reversed(shape) if n > 1)
        # In a chain, the passes that a flat loop adds would outweigh a brief one on more rows.
        shortest = TINY_ROW * operands[0].itemsize if brief else TINY_ROW
        # A second derivative has many steps between its flat loops, each scalar on longer rows.
        # Only in bfloat16 is the fused loop slower still.
        fused = program.order == 2 and operands[0].dtype != jnp.bfloat16
        longest = 2 * TINY_ROW if fused else VECTOR
        # LLVM packs such rows only if their length is a power of two.
        if shortest < row < longest and row.bit_count() > 1:
            y = in_one_row(function, operands, program)
            # A next step that is too cheap, such as a running sum, would take these rows singly.
            needs_weight = row < 2 * TINY_ROW and y.itemsize == 2 and y.size >= ALWAYS_SHARED
            return computed_once(y) if needs_weight else y
    if has_unequal_shares(shape, operands[0].dtype, program, brief=brief):
        return in_equal_shares(function, operands, shape)
    return function(*operands)


def in_one_row(function: Function, operands: Sequence[Array], program: Program) -> Array:
    """The elementwise `function` of unbroadcast operands, from a flat loop of its own."""
    flat = [x.ravel() if x.size == 1 else flattened(x) for x in operands]
    return stored(in_vectors(function, flat, program, brief=False)).reshape(shape_of(operands))


def has_unequal_shares(
    shape: tuple[int, ...], dtype: np.dtype, program: Program, *, brief: bool
) -> bool:
    """Whether `in_equal_shares` would speed up a loop over `shape`.

    Threads share its first long axis. Where the other axes are tiny, vectors must lie along that
    one, and they do so only on equal shares.
    """
    if not may_rearrange(shape, program):
        return False
    if brief and dtype.itemsize > 2 and not _compat.VECTORISES_CONCATENATION:
        return False  # Copying the pieces would take longer than vectors save.
    length, *rest = (n for n in shape if n > 1)
    tiny = 2 * TINY_ROW if dtype == jnp.float16 else TINY_ROW
    return length % THREADS != 0 and math.prod(rest) <= tiny


def in_equal_shares(function: Function, operands: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """`function(*operands)`, in two loops over `shape`, which is cut along its first long axis."""
    axis, length = next((axis, n) for axis, n in enumerate(shape) if n > 1)

    def between(start: int, stop: int) -> Array:
        def piece(x: Array) -> Array:
            return lax.slice_in_dim(movable(x), start, stop, axis=axis).view(x.dtype)

        y = function(*(x if x.shape[axis] == 1 else piece(x) for x in operands))
        return y if _compat.VECTORISES_CONCATENATION else stored(y)

    cut = length - length % (16 * THREADS)
    most, rest = between(0, cut), between(cut, length)
    # XLA fuses no concatenation along the last of several axes, so the leading ones of size 1 go.
    first = axis if _compat.VECTORISES_CONCATENATION else 0
    pieces = [movable(y).reshape(y.shape[first:]) for y in (most, rest)]
    return lax.expand_dims(jnp.concatenate(pieces, axis - first), range(first)).view(most.dtype)
