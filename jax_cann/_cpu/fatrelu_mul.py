"""How the formulas of fatrelu_mul and of its derivatives are evaluated on the CPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_cann import _compat
from jax_cann._cpu.convert import narrow, widen
from jax_cann._cpu.loops import stored
from jax_cann._cpu.threads import prefers_few_operations


def widened(
    formula: Callable[..., Array], x: Array, *rest: Array, partitioned: bool, inclusive: bool
) -> Array | None:
    """`formula(x, threshold, ...)` between `widen` and `narrow`."""
    if prefers_few_operations(x.size):
        return None
    threshold, *tangents = map(widen, rest)
    if x.dtype == jnp.float16:
        # The next float32 opens the same gates. Given a float16 value, LLVM would compare and
        # select in 16-bit lanes, which costs shuffles, and on short rows the vectors altogether.
        threshold = jnp.nextafter(threshold, -math.inf if inclusive else math.inf)
    return narrow(formula(widen(x), threshold, *tangents, inclusive=inclusive), x.dtype)


def concatenated(
    halves: Callable[..., Sequence[Array]], *operands: Array, **options: Any
) -> Array | None:
    """The two arrays that `halves(x, threshold, dy)` returns, side by side, from one loop."""

    # Along the last axis, XLA would store each half and then copy it.
    def stacked(*wide: Array, inclusive: bool) -> Array:
        left, right = (half[..., None, :] for half in halves(*wide, inclusive=inclusive))
        # One row would lose its new axis, and with it the threads' equal shares.
        if _compat.VECTORISES_CONCATENATION and left.size != left.shape[-1]:
            return jnp.concatenate([left, right], -2)
        is_left = (
            lax.broadcasted_iota(np.int32, (1,) * (left.ndim - 2) + (2, 1), left.ndim - 2) == 0
        )
        return jnp.where(is_left, left, right)

    pairs = widened(stacked, *operands, **options)
    if pairs is None:
        return None
    # Fused with the reshape and what follows, that loop would be scalar.
    return stored(pairs).reshape(*pairs.shape[:-2], operands[0].shape[-1])
