"""When XLA's use of threads costs more than a form gains, and how to do without them.

XLA runs a program of under 1000 operations on the caller's thread. Older versions also share a loop
among threads from a few kilobytes on, unless it has fewer operations than it moves bytes. Newer
ones share it from about two million operations on, and count a float16 conversion as five.
Both run up to eight steps in turn, and hand the independent ones of a longer program to a thread.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_cann import _compat
from jax_cann._cpu.loops import THREADS, UNROLLED, Program, movable, stored

_WORTH_A_THREAD = 2**16 if _compat.SPLITS_SMALL_LOOPS else 2**9
# The bytes of a result that those versions share, and one thread writes before a second has woken.
_SHARED_IN_VAIN = range(2**12, 2**17)
_SHARED_OPERATIONS = 2**21
ALWAYS_SHARED = 2**18


def prefers_few_operations(size: Any) -> bool:
    """Whether, on `size` elements, a longer formula would wake a thread and a short one not."""
    return isinstance(size, int) and size < _WORTH_A_THREAD


def may_store_float32(size: Any) -> bool:
    """Whether a loop that stores `size` results of a long formula wakes no thread in vain."""
    return not prefers_few_operations(size) or 4 * size < _SHARED_IN_VAIN.start


def wakes_a_thread_sooner(size: Any, operations: int, instead_of: int) -> bool:
    """Whether, on `size` elements, newer versions share the longer of two formulas alone."""
    if _compat.SPLITS_SMALL_LOOPS or not isinstance(size, int):
        return False
    return size * instead_of < _SHARED_OPERATIONS <= size * operations


def is_always_shared(size: Any) -> bool:
    """Whether even the shortest form takes threads at `size`, so one more step wakes none."""
    return not isinstance(size, int) or size >= ALWAYS_SHARED


def is_shared_if_long(size: Any) -> bool:
    """The same for a formula of thirty operations or more."""
    return not isinstance(size, int) or size >= _SHARED_OPERATIONS // 32


def prefers_one_thread(nbytes: Any, program: Program) -> bool:
    """Whether `on_one_thread` can speed up a long formula whose result takes `nbytes`."""
    if program.partitioned or program.exported:
        return False
    return _compat.SPLITS_SMALL_LOOPS and THREADS > 1 and nbytes in _SHARED_IN_VAIN


def result_prefers_one_thread(shape: tuple[int, ...], dtype: np.dtype, program: Program) -> bool:
    """The same for a result of the program's, whose neighbours then take loops of their own."""
    size = math.prod(shape)
    if not prefers_one_thread(size * dtype.itemsize, program):
        return False
    if dtype == jnp.float16:  # Those loops would be scalar on short rows,
        return not 1 < shape[-1] <= UNROLLED
    return dtype != jnp.bfloat16 or size != shape[-1]  # and where a scan stacks single rows.


def on_one_thread(y: Array) -> Array:
    """`y`, written into a longer array. XLA shares no loop that updates one in place."""
    update = movable(y)
    # XLA would turn an update of equal elements into padding. A constant takes one step to copy.
    room = np.zeros((len(y) + 1, *y.shape[1:]), update.dtype)
    room.flat[-1] = 1
    return stored(lax.dynamic_update_slice(room, update, (0,) * y.ndim))[:-1].view(y.dtype)
