"""Steers where XLA ends one loop and starts the next."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

THREADS = len(os.sched_getaffinity(0))  # As many as XLA takes.
UNROLLED = 32  # LLVM writes out a cheap loop over a row this short, and may then leave it scalar.


class Program(NamedTuple):
    """What a form must know of the program that it is part of."""

    partitioned: bool  # XLA may split its arrays over devices.
    exported: bool  # Loading it may inline every call, and so undo `stored`.
    order: int  # How many derivatives it takes of the operator. 2 stands for any more as well.


def stored(x: Array) -> Array:
    """`x`, at the end of a loop. Older versions drop `optimization_barrier` before they fuse."""
    with set_xla_metadata(inlineable=False):
        return jax.jit(lambda x: x)(x)


def flattened(x: Array, axis: int = 0) -> Array:
    """`x`, with `axis` and those after it as one, between the ends of two loops.

    Fused with a broadcast or a transposition, a flat loop would divide every index. XLA moves a
    bare reshape to the end of the next loop, and its library of sums sees through one.
    """
    return stored(stored(x).reshape(*x.shape[:axis], -1))


def computed_once(x: Array) -> Array:
    """`x`, fused into one loop that uses it, and stored if there are several or it is broadcast.

    XLA repeats cheap operations in every such loop, and stores float32 quotients. This division by
    1, which only LLVM sees through, is the last thing that it deems too dear to repeat.
    """
    bits = x.view(f"uint{8 * x.itemsize}")
    return lax.div(bits, (bits | 1) & 1).view(x.dtype)


def movable(x: Array) -> Array:
    """`x`, or its bits if it is bfloat16, which XLA would widen and round again to move it."""
    return x.view(jnp.uint16) if x.dtype == jnp.bfloat16 else x


def shape_of(operands: Sequence[Array]) -> tuple[int, ...]:
    return lax.broadcast_shapes(*(x.shape for x in operands))


def is_unbroadcast(operands: Sequence[Array]) -> bool:
    """Whether each operand has the result's shape or one element, so that all can be flattened."""
    shape = shape_of(operands)
    return all(x.shape == shape or x.size == 1 for x in operands)
