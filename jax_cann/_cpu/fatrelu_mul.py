"""How the formulas of fatrelu_mul and of its derivatives are evaluated on the CPU."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jax_cann import _compat
from jax_cann._cpu.convert import narrow, widen
from jax_cann._cpu.loops import Program, stored
from jax_cann._cpu.threads import (
    is_always_shared,
    on_one_thread,
    prefers_few_operations,
    result_prefers_one_thread,
    wakes_a_thread_sooner,
)
from jax_cann._cpu.vectors import TINY_ROW, VECTOR, has_unequal_shares, in_equal_shares, unfused


def widened(
    formula: Callable[..., Array], *operands: Array, program: Program, **params: Any
) -> Array | None:
    """`formula(x, threshold, ...)`, computed in float32."""
    x, axis = unfused(operands[0], program), params["axis"]
    operands = (x, *operands[1:])
    shape = _half_shape(operands, axis)
    size = math.prod(shape)
    rounded = partial(_between_conversions, formula, **params)
    # The plain value is short enough for one thread, except that XLA rounds it in bfloat16.
    is_long = x.dtype == jnp.bfloat16 or (x.dtype == jnp.float16 and len(operands) > 2)
    if is_long and result_prefers_one_thread(shape, x.dtype, program):
        return on_one_thread(rounded(*operands))
    if prefers_few_operations(x.size):
        return None
    if x.dtype == jnp.float16 and wakes_a_thread_sooner(size, operations=19, instead_of=13):
        return None
    if _has_unequal_rows(shape, axis, x, program):
        return in_equal_shares(rounded, operands, shape)
    one_row = size == shape[axis] and is_always_shared(size)
    if one_row and has_unequal_shares(shape, x.dtype, program, brief=True):
        if x.dtype != jnp.bfloat16 and not _compat.VECTORISES_CONCATENATION:
            return None  # The pieces would be copied, and AVX-512 vectorises the plain loop.
        # One row can be cut once its gates lie above its values.
        folded = [x.reshape(min(x.size, 2), -1) for x in operands]
        return in_equal_shares(partial(rounded, axis=-2), folded, (1, size)).reshape(shape)
    return rounded(*operands)


def concatenated(
    halves: Callable[..., Sequence[Array]], *operands: Array, program: Program, **params: Any
) -> Array | None:
    """The two arrays that `halves(x, threshold, dy)` returns, side by side, from one loop."""
    x, axis = operands[0], params["axis"]
    shape = _half_shape(operands, axis)
    # Two cheap halves take as long as one result of a long formula.
    alone = x.itemsize == 2 and result_prefers_one_thread(shape, x.dtype, program)
    if not alone and (prefers_few_operations(x.size) or _stacks_slowly(x, shape)):
        return None

    # Along the last axis, XLA would store each half and then copy it. So they get a new one.
    def stacked(*wide: Array, **params: Any) -> Array:
        left, right = (jnp.expand_dims(half, axis - 1) for half in halves(*wide, **params))
        # One row would lose that axis again. A select keeps it, but is fast only if stored.
        one_row = left.size == left.shape[-1]
        if not one_row and (_compat.VECTORISES_CONCATENATION or program.exported):
            return jnp.concatenate([left, right], axis - 1)
        is_left = jnp.expand_dims(
            jnp.arange(2) == 0, [*range(left.ndim + axis - 1), *range(axis, 0)]
        )
        return jnp.where(is_left, left, right)

    rounded = partial(_between_conversions, stacked, **params)
    cut = _has_unequal_rows(shape, axis, x, program)
    pairs = in_equal_shares(rounded, operands, shape) if cut else rounded(*operands)
    # Fused with the reshape, that loop would be scalar, and so would the next.
    pairs = on_one_thread(pairs) if alone else stored(pairs)
    whole = lax.collapse(pairs, pairs.ndim + axis - 1, pairs.ndim + axis + 1)
    return whole if alone else stored(whole)


def _has_unequal_rows(shape: tuple[int, ...], axis: int, x: Array, program: Program) -> bool:
    """Whether cutting an axis before that of the halves would speed up the loop."""
    return has_unequal_shares(shape, x.dtype, program, brief=True) and math.prod(shape[:axis]) > 1


def _stacks_slowly(x: Array, shape: tuple[int, ...]) -> bool:
    """Whether the plain concatenation of two halves of `shape` is the faster."""
    # XLA fuses a concatenation of short rows with what follows, where a stack would be stored.
    if x.dtype == jnp.float16 and shape[-1] in range(VECTOR + 1):
        return True
    if x.itemsize > 2 and shape[-1] in range(VECTOR if _compat.VECTORISES_CONCATENATION else 64):
        return True
    if not _compat.VECTORISES_CONCATENATION:
        return False
    if math.prod(shape) == shape[-1]:  # XLA would wake a thread for the select.
        return not is_always_shared(x.size)
    if x.dtype != jnp.bfloat16:  # Each of the plain loops is short, and over half as many elements.
        ours, plain = (21, 7) if x.dtype == jnp.float16 else (17, 13)
        return wakes_a_thread_sooner(x.size, operations=ours, instead_of=plain)
    return shape[-1] in range(TINY_ROW + 1, VECTOR + 1)  # Both scalar.


def _half_shape(operands: Sequence[Array], axis: int) -> tuple[int, ...]:
    """The shape of fatrelu_mul's result."""
    axis, half = axis % operands[0].ndim, operands[0].shape[axis] // 2
    return lax.broadcast_shapes(*((*x.shape[:axis], half, *x.shape[axis + 1 :]) for x in operands))


def _between_conversions(
    formula: Callable[..., Array], x: Array, *rest: Array, **params: Any
) -> Array:
    threshold, *tangents = map(widen, rest)
    if x.dtype == jnp.float16:
        # The next float32 opens the same gates. Given a float16 value, LLVM would compare and
        # select in 16-bit lanes, which costs shuffles, and on short rows the vectors altogether.
        threshold = jnp.nextafter(threshold, -math.inf if params["inclusive"] else math.inf)
    return narrow(formula(widen(x), threshold, *tangents, **params), x.dtype)
