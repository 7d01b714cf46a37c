"""What `selftest` asks of the operators' kernels.

Each check's name says what it assumes of CANN. Its `fn` takes the keyword `implementation`.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_cann
from jax_cann import testing
from jax_cann._cli.check import Check

_SPECIAL = [math.inf, -math.inf, math.nan]
# Where the result is tiny, yet normal in float16 (the first) or in the wider dtypes.
_TAILS = {"erfc": ((1.5, 2.8), (3, 9)), "sigmoid": ((-9, -4), (-80, -10))}

Case = tuple[str, list[Any], dict[str, Any]]  # A label, the arrays, and keyword arguments.


def checks(kernel: str, dtype: np.dtype) -> Iterator[Check]:
    name = kernel.removeprefix("inplace_")
    operator, reference = getattr(jax_cann, kernel), getattr(testing, name)
    normal: Callable[..., Any] = functools.partial(np.random.default_rng(0).normal, 0, 2)
    for label, arrays, options in _CASES.get(name, _elementwise)(name, dtype, normal):
        args = [np.asarray(array).astype(dtype) for array in arrays]
        fn, expected = functools.partial(operator, **options), reference(*args, **options)
        yield _check(f"{kernel} {dtype}: {label}", fn, args, expected, relative=label == "tail")
    if name == "fatrelu_mul":
        yield _mapped_thresholds(dtype, normal(size=(3, 32)).astype(dtype))


def _check(name: str, fn: Any, args: list[np.ndarray], expected: Any, *, relative: bool) -> Check:
    dtype = args[0].dtype
    tolerance = testing.tolerances(dtype)
    with np.errstate(over="ignore"):
        overflowed = expected.astype(dtype).astype(np.float64)
    expected = np.where(np.isinf(overflowed), overflowed, expected)
    return Check(name, fn, args, expected, tolerance["rtol"], 0 if relative else tolerance["atol"])


def _elementwise(name: str, dtype: np.dtype, normal: Callable[..., Any]) -> Iterator[Case]:
    yield "values", [normal(size=(257, 1021))], {}
    yield "rank 0", [0.5], {}
    yield "rank 9", [normal(size=(2,) * 9)], {}
    yield "empty", [np.zeros((0, 3))], {}
    yield "zeros and -1e-12", [[0.0, -0.0, -1e-12, 1e-12]], {}
    yield "inf and NaN", [_SPECIAL], {}
    if name in _TAILS:
        start, stop = _TAILS[name][dtype != np.float16]
        yield "tail", [np.linspace(start, stop, 64)], {}


def _mse_loss_out(name: str, dtype: np.dtype, normal: Callable[..., Any]) -> Iterator[Case]:
    x, target = normal(size=(2, 257, 1021))
    yield "squares", [x, target], {"reduction": "none"}
    yield "the mean divides by axis 0", [x, target], {}
    yield "the sum keeps the other axes", [*normal(size=(2, 5, 3, 7))], {"reduction": "sum"}
    yield "a vector reduces to rank 0", [x[0], target[0]], {}
    yield "both operands broadcast", [normal(size=(4, 1, 3)), normal(size=(1, 5, 3))], {}
    yield "a long sum keeps float32", [*normal(size=(2, 100_000, 2))], {}
    yield "rank 9", [*normal(size=(2,) * 10)], {}
    yield "a mean that fits float16", [[300, 0, 0, 0], [0] * 4], {}
    yield "a square that may overflow", [[300], [0]], {"reduction": "none"}
    yield "an empty batch", [np.zeros((0, 3))] * 2, {"reduction": "sum"}
    yield "inf and NaN", [[_SPECIAL, [0] * 3], [[1] * 3]], {}


def _fatrelu_mul(name: str, dtype: np.dtype, normal: Callable[..., Any]) -> Iterator[Case]:
    step = float(jnp.finfo(dtype).eps)
    ties = [[0.5 - step / 4, 0.5, 0.5 + step / 2, 2, 2, 2]]
    yield "the widest row", [normal(size=(257, 1024))], {"threshold": 0.01}
    yield "a tie passes", [ties], {"threshold": 0.5}
    yield "the kernel compares with >", [ties], {"threshold": 0.5, "inclusive": False}
    yield "a subnormal threshold", [[-1, -0.0, 0, 1, 2, 2, 2, 2]], {}
    yield "rows of 6 elements", [normal(size=(2,) * 8 + (6,))], {"threshold": -0.3}
    yield "regrouped rows", [normal(size=(3, 2 * 1031))], {}
    yield "more than 200000 rows", [normal(size=(200_003, 2))], {}
    yield "empty", [np.zeros((0, 4))], {}
    yield "a NaN gate is closed", [[math.nan, 1, 2, 2]], {}
    yield "a closed gate times inf is NaN", [[-1, math.inf, math.inf, 2]], {}


def _mapped_thresholds(dtype: np.dtype, x: np.ndarray) -> Check:
    def fn(x: Any, thresholds: Any, **options: Any) -> Any:
        return jax.vmap(lambda x, t: jax_cann.fatrelu_mul(x, t, **options))(x, thresholds)

    thresholds = np.array([-1, 0, 1], dtype)
    expected = np.stack(list(map(testing.fatrelu_mul, x, thresholds)))
    name = f"fatrelu_mul {dtype}: a threshold of -inf passes every gate"
    return _check(name, fn, [x, thresholds], expected, relative=False)


_CASES = {"mse_loss_out": _mse_loss_out, "fatrelu_mul": _fatrelu_mul}
