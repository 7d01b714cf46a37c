"""One comparison that `selftest` makes, and how it is judged."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class Check:
    """`jax.jit(fn)(*args)` must be within `atol + rtol * |expected|`. Inf and NaN must match."""

    name: str
    fn: Callable[..., Any]
    args: Sequence[Any]
    expected: Any
    rtol: float = 0.0
    atol: float = 0.0

    def needs_inf_or_nan(self) -> bool:
        arrays = (*self.args, self.expected)
        return not all(np.isfinite(np.asarray(x, np.float64)).all() for x in arrays)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`error` is the largest one: relative above 1, and absolute below."""

    failure: str | None
    error: float | None = None
    seconds: float | None = None


def measure(check: Check, device: Any) -> Outcome:
    """Runs the check twice, to judge the first result and time the second."""
    fn = jax.jit(check.fn)
    try:
        args = jax.device_put(check.args, device)
        actual = np.asarray(fn(*args), np.float64)
        start = time.perf_counter()
        fn(*args).block_until_ready()
        seconds = time.perf_counter() - start
    except (RuntimeError, ValueError) as error:  # JAX raises either for a failed custom call.
        return Outcome(str(error))
    expected = np.asarray(check.expected, np.float64)
    if actual.shape != expected.shape:
        return Outcome(f"shape {actual.shape}, expected {expected.shape}")

    both = np.isfinite(actual) & np.isfinite(expected)
    errors = np.abs(actual[both] - expected[both]) / np.maximum(1, np.abs(expected[both]))
    wrong = np.flatnonzero(~np.isclose(actual, expected, check.rtol, check.atol, equal_nan=True))
    failure = None
    if wrong.size:
        failure = (
            f"{wrong.size} of {actual.size} elements are wrong. Element {wrong[0]} is"
            f" {actual.flat[wrong[0]]:.9g}, expected {expected.flat[wrong[0]]:.9g}"
        )
    return Outcome(failure, float(errors.max(initial=0)), seconds)
