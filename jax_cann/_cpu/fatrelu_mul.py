"""How the formulas of fatrelu_mul and of its derivatives are evaluated on the CPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jax_cann._cpu.convert import narrow, widen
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

    def stacked(*wide: Array, inclusive: bool) -> Array:
        # XLA fuses a concatenation along a new axis. On the last, it stores and copies each half.
        pairs = jnp.stack(halves(*wide, inclusive=inclusive), -2)
        return pairs.reshape(*pairs.shape[:-2], operands[0].shape[-1])

    # Fused into the output of a scan, that loop would be scalar.
    return lax.optimization_barrier(widened(stacked, *operands, **options))
