"""Float64 references for the operators, and CANN's tolerances.

The references are NumPy, follow the published formulas, and share no code with the operators::

    expected = jc.testing.erfc(x)
    chex.assert_trees_all_close(jc.erfc(x), expected, **jc.testing.tolerances(x.dtype))
"""

import math
from typing import Any, TypedDict

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

__all__ = [
    "Tolerances",
    "erfc",
    "fast_gelu_v2",
    "fatrelu_mul",
    "mse_loss",
    "mse_loss_out",
    "sigmoid",
    "tolerances",
]


class Tolerances(TypedDict):
    rtol: float
    atol: float


_TOLERANCES = {
    "float16": Tolerances(rtol=2**-9, atol=2**-9),
    "bfloat16": Tolerances(rtol=2**-6, atol=2**-6),
    "float32": Tolerances(rtol=2**-10, atol=2**-16),
    "float64": Tolerances(rtol=2**-39, atol=2**-45),
}


def tolerances(dtype: DTypeLike) -> Tolerances:
    """`rtol` and `atol` for `chex.assert_trees_all_close`, from CANN's precision standard.

    The standard has no float64. That row is float32's, scaled by the ratio of the two epsilons.
    """
    name = np.dtype(dtype).name
    if name not in _TOLERANCES:
        raise TypeError(f"tolerances: got dtype {name}. Pass one of {', '.join(_TOLERANCES)}.")
    return _TOLERANCES[name].copy()


def erfc(x: ArrayLike) -> np.ndarray:
    return np.vectorize(math.erfc, otypes=[np.float64])(np.asarray(x, np.float64))


@np.errstate(over="ignore")
def sigmoid(x: ArrayLike) -> np.ndarray:
    return 1 / (1 + np.exp(-np.asarray(x, np.float64)))


@np.errstate(invalid="ignore")
def fast_gelu_v2(x: ArrayLike) -> np.ndarray:
    x = np.asarray(x, np.float64)
    sign = np.where(x < -1e-12, -1.0, 1.0)
    clipped = np.minimum(np.abs(0.7071 * x), 1.769)
    y = x * (sign * (-0.1444 * (clipped - 1.769) ** 2 + 0.5) + 0.5)
    return np.where(x == -np.inf, 0.0, y)


@np.errstate(invalid="ignore", over="ignore")
def fatrelu_mul(x: ArrayLike, threshold: ArrayLike = 0.0, *, inclusive: bool = True) -> np.ndarray:
    """The threshold is first rounded to `x`'s dtype, so pass the operator's own input."""
    x = np.asarray(x)
    dtype = x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else np.float32
    limit = float(np.asarray(threshold).astype(dtype).reshape(()))
    gate, value = np.split(x.astype(np.float64), 2, axis=-1)
    return np.where(gate >= limit if inclusive else gate > limit, gate, 0.0) * value


def mse_loss_out(x: ArrayLike, target: ArrayLike, reduction: str | int = "mean") -> np.ndarray:
    return _mse(x, target, reduction, axis=0)


def mse_loss(x: ArrayLike, target: ArrayLike, reduction: str | int = "mean") -> np.ndarray:
    return _mse(x, target, reduction, axis=None)


@np.errstate(invalid="ignore", over="ignore")
def _mse(x: ArrayLike, target: ArrayLike, reduction: str | int, axis: Any) -> np.ndarray:
    squares = (np.asarray(x, np.float64) - np.asarray(target, np.float64)) ** 2
    if reduction in ("none", 0):
        return squares
    if reduction in ("sum", 2):
        return squares.sum(axis)
    if reduction in ("mean", 1):
        return squares.sum(axis) / np.size(squares, axis)
    raise ValueError(f"mse_loss: got reduction={reduction!r}. Pass 'none', 'mean' or 'sum'.")
