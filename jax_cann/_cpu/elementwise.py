"""Picks the form of an elementwise function, and the loop that XLA makes of it."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_cann._cpu.arithmetic import LIBRARY_LEAST, fence
from jax_cann._cpu.convert import narrow, widen
from jax_cann._cpu.loops import Program, computed_once, shape_of
from jax_cann._cpu.table import Exact, look_up
from jax_cann._cpu.threads import (
    is_shared_if_long,
    may_store_float32,
    on_one_thread,
    prefers_few_operations,
    result_prefers_one_thread,
    wakes_a_thread_sooner,
)
from jax_cann._cpu.vectors import TINY_ROW, VECTOR, in_vectors, may_rearrange

Unary = Callable[[Array], Array]

_CACHED = 2**21  # From this many float32 elements on, a further pass costs more than a formula.


class Forms(NamedTuple):
    """The ways to compute one function."""

    long: Unary  # From float32 or 16 bits to float32. The fastest for each element.
    short: Unary | None = None  # On float32, in operations that XLA counts as few.
    counts: tuple[int, int] = (0, 0)  # Of the operations in `long` and in `short`.
    exact: Exact | None = None  # On float64, to fill a table for 16 bits.
    brief: bool = False  # Whether `long` takes only a few operations on float32.
    shared: Unary | None = None  # As `long`, from a float32 array that serves every derivative.


def evaluate(forms: Forms, *operands: Array, program: Program) -> Array | None:
    """The function at the first operand, times the others, rounded once."""
    x = operands[0]
    if x.dtype == jnp.float64:
        return None
    shape = shape_of(operands)
    size = math.prod(shape)

    # bfloat16's bit casts are a fence already.
    exposed = x.dtype != jnp.bfloat16 and not (isinstance(size, int) and size < LIBRARY_LEAST)

    def fenced(form: Unary, *parts: Array) -> Array:
        y = _product(form, *parts)
        return fence(y) if exposed else y

    if forms.shared and _gains_by_sharing(forms, x, program.order):
        return in_vectors(partial(fenced, forms.shared), operands, program, brief=False)
    if forms.short and x.dtype == jnp.float32 and _prefers_short_form(forms, x.size):
        # A derivative has a select of its own, and one more would wake a thread.
        return (_product if len(operands) > 1 else fenced)(forms.short, *operands)
    # Storing the shared array would wake the thread, so a function with no other form skips this.
    if result_prefers_one_thread(shape, x.dtype, program) and forms.long is not forms.shared:
        if x.dtype == jnp.float32:  # Products with one slope can then share it.
            return _product(lambda x: on_one_thread(forms.long(x)), *operands)
        return on_one_thread(_product(forms.long, *operands))
    if forms.exact and x.itemsize == 2 and _prefers_table(x, program):
        return _product(partial(look_up, forms.exact), *operands)
    brief = forms.brief and x.dtype == jnp.float32

    def long(*parts: Array) -> Array:
        y = fenced(forms.long, *parts)
        return computed_once(y) if x.itemsize == 2 and is_shared_if_long(size) else y

    return in_vectors(long, operands, program, brief=brief)


def _prefers_short_form(forms: Forms, size: int) -> bool:
    return prefers_few_operations(size) or wakes_a_thread_sooner(size, *forms.counts)


def _prefers_table(x: Array, program: Program) -> bool:
    if prefers_few_operations(x.size):
        return True
    # With no flat loop to be had, the formula would be scalar on these rows. On shorter float16
    # ones, a table would slow the gradient of a chain.
    shortest = 10 if x.dtype == jnp.float16 else TINY_ROW + 1
    return not may_rearrange(x.shape, program, least=0) and x.shape[-1] in range(shortest, VECTOR)


def _gains_by_sharing(forms: Forms, x: Array, order: int) -> bool:
    """Whether the pass that stores the shared array costs less than the work that it saves."""
    if order == 2:
        return may_store_float32(x.size)
    # With a slope alone, that takes the longest formula and an array that stays in the cache.
    in_cache = isinstance(x.size, int) and x.size < _CACHED
    gains = in_cache and not _prefers_short_form(forms, x.size)
    return order == 1 and x.dtype == jnp.float32 and gains


def _product(function: Unary, x: Array, *factors: Array) -> Array:
    y = function(x)
    if x.shape != shape_of([x, *factors]):  # In a Jacobian, one slope serves many tangents.
        y = computed_once(y)
    y = reduce(jnp.multiply, map(widen, factors), y)
    return narrow(y, x.dtype, ties_to_even=False)
