"""One comparison that `selftest` makes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Check:
    """`jax.jit(fn)(*args)` must be within `atol + rtol * |expected|`. Inf and NaN must match."""

    name: str
    fn: Callable[..., Any]
    args: Sequence[Any]
    expected: Any
    rtol: float = 0.0
    atol: float = 0.0
