"""When XLA's use of threads costs more than a form gains."""

from typing import Any

from jax_cann import _compat

_WORTH_A_THREAD = 2**16  # From here on, XLA shares a loop of few operations among threads too.


def prefers_few_operations(size: Any) -> bool:
    """Whether a loop over `size` elements should have no more operations than it moves bytes.

    Older versions of XLA share any other loop among threads from 2000 elements or so.
    """
    return _compat.SPLITS_SMALL_LOOPS and isinstance(size, int) and size < _WORTH_A_THREAD
