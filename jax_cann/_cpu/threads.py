"""When XLA's use of threads costs more than a form gains."""

from typing import Any

from jax import Array

from jax_cann import _compat

# XLA runs a program of under 1000 operations on the caller's thread. Older versions also share a
# loop among threads from 2000 elements or so, unless it has fewer operations than it moves bytes.
_WORTH_A_THREAD = 2**16 if _compat.SPLITS_SMALL_LOOPS else 2**9


def prefers_few_operations(size: Any) -> bool:
    """Whether, on `size` elements, a longer formula would wake a thread and a short one not."""
    return isinstance(size, int) and size < _WORTH_A_THREAD


def prefers_a_table(x: Array) -> bool:
    """Whether `x` has 16 bits, and a size at which even its conversions may wake a thread."""
    return x.dtype.itemsize == 2 and prefers_few_operations(x.size)
