"""What `selftest` asks of the cann device: each aclnn operator, and each of our assumptions.

The assumptions were read in CANN's source or documentation, and have not been seen on a chip.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_cann._cli.check import Check

# CANN's own standard for float32. A wrong kernel misses it by far.
_RTOL, _ATOL = 2.0**-13, 2.0**-16
_INT_MIN, _INT_MAX = -(2**31), 2**31 - 1


def _floats(*values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def _ints(*values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def _ramp(*shape: int) -> np.ndarray:
    """Small whole numbers in no order, so that sums and products are exact."""
    return (np.arange(math.prod(shape)) * 7 % 11 - 5).astype(np.float32).reshape(shape)


def _check(
    name: str,
    fn: Callable[..., Any],
    reference: Callable[..., Any],
    *args: np.ndarray,
    exact: bool = True,
) -> Check:
    """The reference sees floating-point arguments as float64."""
    wide = (x if x.dtype.kind in "iub" else x.astype(np.float64) for x in args)
    with np.errstate(all="ignore"):
        expected = np.asarray(reference(*wide))
    return Check(name, fn, args, expected, *((0.0, 0.0) if exact else (_RTOL, _ATOL)))


def _like_numpy(name: str, fn: Callable[..., Any], *args: np.ndarray, exact: bool = True) -> Check:
    """`fn` takes the array module first."""
    return _check(name, lambda *x: fn(jnp, *x), lambda *x: fn(np, *x), *args, exact=exact)


def _ufunc(name: str, *args: np.ndarray, exact: bool = True, claim: str = "") -> Check:
    return _check(claim or name, getattr(jnp, name), getattr(np, name), *args, exact=exact)


def _elementwise() -> Iterator[Check]:
    x, y = np.linspace(-4, 4, 33, dtype=np.float32), np.linspace(3.5, 0.5, 33, dtype=np.float32)
    for name in ("abs", "negative", "sign", "floor", "ceil"):
        yield _ufunc(name, x)
    for name in ("exp", "expm1", "tanh", "sin", "cos"):
        yield _ufunc(name, x, exact=False)
    for name in ("log", "log1p", "sqrt"):
        yield _ufunc(name, y, exact=False)
    yield _check("rsqrt", lax.rsqrt, lambda y: y**-0.5, y, exact=False)
    yield _check("erf", lax.erf, np.vectorize(math.erf), x, exact=False)
    for name in ("add", "subtract", "multiply", "divide", "arctan2"):
        yield _ufunc(name, x, y, exact=False)
    yield _ufunc("power", y, x, exact=False)
    yield _ufunc("rint", _floats(-2.5, -0.5, 0.5, 1.5, 2.5, 2.6), claim="round: ties go to even")
    yield _ufunc(
        "fmod",
        _floats(7, -7, 7, -7, 1e6),
        _floats(2, 2, -2, -2, 7),
        claim="fmod: the dividend's sign",
    )
    yield _ufunc(
        "power",
        _floats(-2, -2, 0, -2),
        _floats(3, 2, 0, 0.5),
        exact=False,
        claim="power: a base below or at 0",
    )


def _special_values() -> Iterator[Check]:
    x = _floats(np.nan, 1, np.nan, np.inf, -np.inf, 2, 0)
    y = _floats(1, np.nan, np.nan, np.inf, 3, 1, -0.0)
    yield _ufunc("isfinite", x)
    yield _ufunc("sign", x, claim="sign: NaN stays")
    for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
        yield _ufunc(name, x, y, claim=f"{name}: NaN, inf and -0")
    for name in ("maximum", "minimum"):
        yield _ufunc(name, x, y, claim=f"{name}: NaN wins")
    rows = _floats([1, np.nan, 3, np.nan], [2, 5, 5, 2], [-np.inf] * 4)
    for name in ("max", "min", "argmax", "argmin"):
        yield _like_numpy(
            f"{name}: NaN wins, then the first of equals",
            lambda xp, x, name=name: getattr(xp, name)(x, axis=1),
            rows,
        )
    yield _like_numpy(
        "where: the other side's NaN is ignored", lambda xp, x, y: xp.where(y == 1, y, x), x, y
    )


def _integers() -> Iterator[Check]:
    x = _ints(7, -7, 7, -7, _INT_MAX, _INT_MIN, 2**24 + 1, 2**30 + 1)
    y = _ints(2, 2, -2, -2, 3, 7, 2**24, 2**30)
    for name in ("add", "subtract", "multiply"):
        yield _ufunc(name, x, y, claim=f"int32 {name}: every bit, wrapping around")
    for name in ("maximum", "minimum", "equal", "greater", "fmod"):
        yield _ufunc(name, x, y, claim=f"int32 {name}: exact above 2**24")
    yield _check("int32 division: exact, towards 0", lax.div, lambda x, y: np.trunc(x / y), x, y)
    yield Check(
        "int32 division: by 0 and by -1",
        lax.div,
        (_ints(5, _INT_MIN), _ints(0, -1)),
        _ints(-1, _INT_MIN),
    )
    for name in ("max", "min"):
        yield _ufunc(name, x[6:] + 2, claim=f"int32 {name}: exact above 2**24")
    yield _check("int32 sum: exact above 2**24", jnp.sum, np.sum, _ints(2**24, 1, 2**24, 2))
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        yield _ufunc(name, x, y)
    yield _ufunc("invert", x)
    amounts = _ints(0, 1, 2, 31, 4, 31, 8, 1)
    yield _ufunc("left_shift", x, amounts)
    yield _ufunc("right_shift", x, amounts, claim="right_shift: int32 keeps its sign")
    yield _ufunc(
        "right_shift",
        x.view(np.uint32),
        amounts.view(np.uint32),
        claim="right_shift: uint32 shifts in zeros",
    )
    p, q = np.array([False, False, True, True]), np.array([False, True, False, True])
    for name in ("logical_and", "logical_or", "logical_xor"):
        yield _ufunc(name, p, q)
    yield _ufunc("logical_not", p)


def _casts() -> Iterator[Check]:
    def cast(claim: str, x: np.ndarray, dtype: Any, expected: list[float]) -> Check:
        return Check(f"cast {claim}", lambda x: x.astype(dtype), (x,), np.array(expected, float))

    yield cast("to int32: towards 0", _floats(-1.7, -0.5, 1.5, 2.9), np.int32, [-1, 0, 1, 2])
    yield cast(
        "to int32: NaN and overflow", _floats(np.nan, 3e9, -3e9), np.int32, [0, _INT_MAX, _INT_MIN]
    )
    yield cast("to int8: the low byte", _ints(3000, -3000, 127), np.int8, [-72, 72, 127])
    yield cast(
        "from int32: ties go to even", _ints(2**24 + 1, 2**24 + 3), np.float32, [2**24, 2**24 + 4]
    )
    yield cast("from uint32", np.array([2**32 - 256], np.uint32), np.float32, [2**32 - 256])
    yield cast(
        "to float16: ties go to even", _floats(2049, 2051, 7e4), np.float16, [2048, 2052, np.inf]
    )
    yield cast(
        "to bfloat16: ties go to even", _floats(257, 259, 257.5), jnp.bfloat16, [256, 260, 258]
    )


def _views() -> Iterator[Check]:
    x = _ramp(4, 5, 6)
    yield _like_numpy("view: transposed", lambda xp, x: -x.transpose(2, 0, 1), x)
    yield _like_numpy("view: sliced with steps", lambda xp, x: x[1:, 1::2, 1:5:3] * 2, x)
    yield _like_numpy("view: an odd offset", lambda xp, x: x.ravel()[3:40] + x.ravel()[5:42], x)
    yield _like_numpy("view: broadcast operands", lambda xp, x: x[:, :1] * x[:1, :, :1], x)
    yield _like_numpy(
        "view: a stride of 0", lambda xp, x: xp.broadcast_to(x[:, :1], (4, 3, 6)).sum((0, 1)), x
    )
    yield _like_numpy("view: as the output", lambda xp, x: xp.pad(x, ((1, 0), (0, 2), (3, 1))), x)
    yield _like_numpy(
        "view: concatenated", lambda xp, x: xp.concatenate([x[0].T, x[1:3, 0].T], 1), x
    )
    yield _like_numpy("flip", lambda xp, x: xp.flip(x, (0, 2)), x)
    yield _like_numpy("arange", lambda xp, start: start + xp.arange(70001), _ints(3))

    def in_a_loop(x: jax.Array) -> jax.Array:
        return lax.while_loop(lambda x: x[0, 0, 0] < 20, lambda x: x.at[0].add(7), x)

    yield _check(
        "loop: memory is overwritten in order",
        in_a_loop,
        lambda x: x + 28 * (np.arange(4) == 0)[:, None, None],
        x,
    )
    yield _like_numpy(
        "chain: memory is reused in order", lambda xp, x: sum(x * i for i in range(2, 30)), x
    )


def _reductions() -> Iterator[Check]:
    x = _ramp(4, 5, 6)
    yield _like_numpy("sum", lambda xp, x: x.sum((0, 2)), x)
    yield _like_numpy("prod", lambda xp, x: x.prod(1), x)
    yield _like_numpy("all", lambda xp, x: (x > -5).all(2), x)
    yield _like_numpy("any", lambda xp, x: (x > 4).any(2), x)
    yield _like_numpy("cumsum", lambda xp, x: x.cumsum(1), x)
    yield _like_numpy("matmul: transposed", lambda xp, x: x[0].T @ x[1], x)
    yield _like_numpy("matmul: batched", lambda xp, x: x @ x.transpose(0, 2, 1), x)
    # HF32 and float16 would both lose the 2**-13.
    fine = np.full((16, 16), 1 + 2.0**-13, np.float32)
    yield _ufunc(
        "matmul", fine, np.eye(16, dtype=np.float32), claim="matmul: float32 is not rounded"
    )
    ones = np.ones((2, 4096), np.float16)
    yield _ufunc("matmul", ones, ones.T, claim="matmul: float16 is summed in float32")


def _indexing() -> Iterator[Check]:
    x, rows = _ramp(6, 4), _ints(5, 0, 5, 2)
    updates = _ramp(4, 4) + 20
    one_hot = np.eye(6)[rows].T
    yield _like_numpy("gather", lambda xp, x, i: x[i], x, rows)
    yield _check(
        "scatter-add: repeated rows, in place",
        lambda x, i, u: x.at[i].add(u),
        lambda x, i, u: x + one_hot @ u,
        x,
        rows,
        updates,
    )
    yield _check(
        "dynamic slice: clamped",
        lambda x, i: lax.dynamic_slice_in_dim(x, i[0], 3),
        lambda x, i: x[3:],
        x,
        rows,
    )
    yield _check(
        "dynamic update: in place, on an inner axis",
        lambda x, i: lax.dynamic_update_slice_in_dim(x, -x[:, :1], i[3], 1),
        lambda x, i: np.where(np.arange(4) == 2, -x[:, :1], x),
        x,
        rows,
    )


def checks() -> Iterator[Check]:
    """Together they launch every aclnn operator that the device can use."""
    for group in (_elementwise, _special_values, _integers, _casts, _views, _reductions, _indexing):
        yield from group()
