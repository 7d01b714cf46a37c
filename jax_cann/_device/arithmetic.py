"""StableHLO's elementwise operations from aclnn's, with whatever makes up for their differences.

Integers are computed as int32 or int64, the types that every chip has kernels for. The second
operand of a binary function may be a Python number.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jax_cann._device.builder import Builder
from jax_cann._device.operators import OPERATORS, Unsupported
from jax_cann._device.views import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    View,
    signed,
    unsigned,
)


def is_integer(x: View) -> bool:
    return x.dtype.kind in "iu"


def like(b: Builder, x: View, value: Any) -> View:
    return value if isinstance(value, View) else b.full(x.shape, value, x.dtype)


def convert(b: Builder, x: View, dtype: np.dtype) -> View:
    if x.dtype == dtype:
        return x
    for each in (x.dtype, dtype):
        if each not in OPERATORS["Cast"].dtypes:
            raise Unsupported(f"aclnnCast does not take {each}")
    if dtype == BOOL:
        return compare(b, "NE", x, 0)
    if dtype.kind in "iu" and x.dtype in FLOATS:
        return _saturating_cast(b, x, dtype)
    if dtype.kind in "iu" and is_integer(x) and dtype.itemsize <= x.dtype.itemsize:
        return x.bitcast(dtype)  # aclnnCast does not promise to wrap around.
    if x.dtype == INT64:  # Some chips cast between it and float32 only within int32's range.
        return convert(b, b.elementwise("Cast", x, dtype=FLOAT64), dtype)
    if x.dtype == BOOL:  # aclnnCast takes no strides with it.
        x = b.dense(x.unbroadcast()).broadcast(x.shape)
    target = signed(dtype) if dtype.kind == "u" else dtype
    return b.elementwise("Cast", x, dtype=target).bitcast(dtype)


def _saturating_cast(b: Builder, x: View, dtype: np.dtype) -> View:
    """As in XLA: a value out of range gives the nearest integer in range, and NaN gives 0."""
    if dtype == np.uint64:
        raise Unsupported("no signed type holds every uint64")
    wide = INT32 if np.can_cast(dtype, INT32) else INT64
    x = convert(b, x, FLOAT64 if x.dtype == FLOAT64 or wide == INT64 else FLOAT32)
    limits = np.iinfo(dtype)
    low, high = compare(b, "LT", x, float(limits.min)), compare(b, "GE", x, float(limits.max + 1))
    in_range = select(b, logical(b, "or", high, is_nan(b, x)), like(b, x, 0), x)
    in_range = select(b, low, like(b, x, float(limits.min)), in_range)
    result = b.elementwise("Cast", in_range, dtype=wide)
    return select(b, high, like(b, result, limits.max), result).bitcast(dtype)


def widen(b: Builder, x: View) -> View:
    """An integer or bool as int32 or int64, equal in its own bits. `convert` is the way back."""
    if x.dtype.kind not in "iub":
        return x
    return convert(b, x, INT32 if x.dtype.itemsize <= 4 else INT64)


def to_ordered(b: Builder, x: View) -> View:
    """Like `widen`, but it keeps the order of large unsigned values too."""
    wide = widen(b, x)
    return _flip_sign_bit(b, wide) if x.dtype in (np.uint32, np.uint64) else wide


def from_ordered(b: Builder, x: View, dtype: np.dtype) -> View:
    return convert(b, _flip_sign_bit(b, x) if dtype in (np.uint32, np.uint64) else x, dtype)


def _flip_sign_bit(b: Builder, x: View) -> View:
    return logical(b, "xor", x, np.iinfo(x.dtype).min)


def wrapping(b: Builder, name: str, x: View, *others: Any) -> View:
    """An operator whose low bits depend only on its operands' low bits."""
    operands = (widen(b, like(b, x, each)) for each in (x, *others))
    return convert(b, b.elementwise(name, *operands), x.dtype)


def _without_identity(x: View, y: View, identity: Any) -> View | None:
    """The other operand, if one of them is `identity` throughout."""
    for operand, other in ((y, x), (x, y)):
        if operand.is_constant and operand.splat() == identity:
            return other
    return None


def add(b: Builder, x: View, y: Any) -> View:
    if x.dtype == BOOL:
        return logical(b, "or", x, y)
    y = like(b, x, y)
    # Adding a floating-point 0 is not idle: it turns -0 into +0.
    return (is_integer(x) and _without_identity(x, y, 0)) or wrapping(b, "Add", x, y)


def subtract(b: Builder, x: View, y: Any) -> View:
    return wrapping(b, "Sub", x, y)


def multiply(b: Builder, x: View, y: Any) -> View:
    if x.dtype == BOOL:
        return logical(b, "and", x, y)
    y = like(b, x, y)
    return _without_identity(x, y, 1) or wrapping(b, "Mul", x, y)


def divide(b: Builder, x: View, y: View) -> View:
    """Integers round towards 0, and as in XLA, dividing one by 0 gives -1."""
    if not is_integer(x):
        return b.elementwise("Div", x, y)
    if x.dtype == np.uint64:
        raise Unsupported("aclnnDivMod does not take uint64")
    top, bottom = convert(b, x, INT64), convert(b, y, INT64)
    # CANN defines neither the division by 0, nor the one by -1 that overflows.
    by_zero, negates = compare(b, "EQ", bottom, 0), compare(b, "EQ", bottom, -1)
    bottom = select(b, logical(b, "or", by_zero, negates), like(b, bottom, 1), bottom)
    floor = b.elementwise("DivMod", top, bottom)
    quotient = floor
    if x.dtype.kind == "i":
        inexact = compare(b, "NE", multiply(b, floor, bottom), top)
        too_low = logical(b, "and", inexact, compare(b, "LT", floor, 0))
        quotient = select(
            b, negates, wrapping(b, "Neg", top), select(b, too_low, add(b, floor, 1), floor)
        )
    return convert(b, select(b, by_zero, like(b, quotient, -1), quotient), x.dtype)


def remainder(b: Builder, x: View, y: View) -> View:
    if is_integer(x):
        return subtract(b, x, multiply(b, divide(b, x, y), y))
    return b.elementwise("FmodTensor", x, y)


def compare(b: Builder, direction: str, x: View, y: Any) -> View:
    prepare = widen if direction in ("EQ", "NE") else to_ordered
    return b.elementwise(f"{direction.title()}Tensor", prepare(b, x), prepare(b, like(b, x, y)))


def is_nan(b: Builder, x: View) -> View:
    return compare(b, "NE", x, x)


def select(b: Builder, mask: View, x: View, y: View) -> View:
    if (known := mask.splat()) is not None:
        return x if known else y
    carrier = b.carrier("SWhere", x.dtype)
    return b.elementwise("SWhere", mask, x.bitcast(carrier), y.bitcast(carrier)).bitcast(x.dtype)


def logical(b: Builder, name: str, x: View, *others: Any) -> View:
    """`and`, `or`, `xor` or `not`, of bools or of bits."""
    operands = [like(b, x, each) for each in (x, *others)]
    if x.dtype == BOOL:
        same = _without_identity(x, operands[1], name == "and") if others else None
        return same or b.elementwise(f"Logical{name.title()}", *operands)
    operator = f"Bitwise{name.title()}Tensor" if others else "BitwiseNot"
    carrier = signed(x.dtype) if is_integer(x) else x.dtype
    return b.elementwise(operator, *(each.bitcast(carrier) for each in operands)).bitcast(x.dtype)


def extremum(b: Builder, x: View, y: Any, *, largest: bool) -> View:
    y = like(b, x, y)
    if x.dtype == BOOL:
        return logical(b, "or" if largest else "and", x, y)
    if x.dtype not in FLOATS:
        result = b.elementwise(
            "Maximum" if largest else "Minimum", to_ordered(b, x), to_ordered(b, y)
        )
        return from_ordered(b, result, x.dtype)
    if same := _without_identity(x, y, -np.inf if largest else np.inf):
        return same
    # CANN does not say what aclnnMaximum makes of NaN. A NaN in x fails this test and so is kept.
    # The test for one in y folds away if y is the constant.
    x, y = (y, x) if x.is_constant else (x, y)
    takes_y = logical(b, "or", compare(b, "LE" if largest else "GE", x, y), is_nan(b, y))
    return select(b, takes_y, y, x)


def clamp(b: Builder, low: Any, x: View, high: Any) -> View:
    return extremum(b, extremum(b, x, low, largest=True), high, largest=False)


def _abs(b: Builder, x: View) -> View:
    return x if x.dtype.kind == "u" else wrapping(b, "Abs", x)


def _sign(b: Builder, x: View) -> View:
    if x.dtype not in FLOATS:
        return wrapping(b, "Sign", x)
    # StableHLO's sign leaves NaN and -0 as they are.
    return select(b, compare(b, "GT", _abs(b, x), 0), b.elementwise("Sign", x), x)


def _round_half_away(b: Builder, x: View) -> View:
    floor = b.elementwise("Floor", _abs(b, x))
    goes_up = compare(b, "GE", subtract(b, _abs(b, x), floor), 0.5)
    return multiply(b, _sign(b, x), select(b, goes_up, add(b, floor, 1), floor))


def _shift(
    name: str, twin: Callable[[np.dtype], np.dtype], *, fills: bool = False
) -> Callable[..., View]:
    """A shift by the width or more, which CANN leaves undefined, shifts every bit out."""

    def shift(b: Builder, x: View, amount: View) -> View:
        if not is_integer(x):
            raise Unsupported(f"aclnn{name} does not take {x.dtype}")
        bits, dtype = 8 * x.dtype.itemsize, twin(x.dtype)
        in_range = compare(b, "LT", amount.bitcast(unsigned(dtype)), bits)
        amount = select(b, in_range, amount, like(b, amount, bits - 1))
        result = b.elementwise(name, x.bitcast(dtype), amount.bitcast(dtype)).bitcast(x.dtype)
        return result if fills else select(b, in_range, result, like(b, result, 0))

    return shift


def _in_float32(function: Callable[..., View]) -> Callable[..., View]:
    """For a formula of several steps: 16-bit operands are rounded once, at the end."""

    def widened(b: Builder, *operands: View) -> View:
        dtype = operands[0].dtype
        wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
        return convert(b, function(b, *(convert(b, x, wide) for x in operands)), dtype)

    return widened


def _direct(name: str) -> Callable[..., View]:
    return lambda b, *operands: b.elementwise(name, *operands)


def _logistic(b: Builder, x: View) -> View:
    return divide(b, like(b, x, 1), add(b, b.elementwise("Exp", wrapping(b, "Neg", x)), 1))


# By StableHLO's name. These have no attributes, and take (builder, *operands).
ELEMENTWISE: dict[str, Callable[..., View]] = {
    "abs": _abs,
    "add": add,
    "and": lambda b, x, y: logical(b, "and", x, y),
    "atan2": _direct("Atan2"),
    "ceil": _direct("Ceil"),
    "clamp": clamp,
    "cosine": _direct("Cos"),
    "divide": divide,
    "exponential": _direct("Exp"),
    "exponential_minus_one": _direct("Expm1"),
    "floor": _direct("Floor"),
    "is_finite": _direct("IsFinite"),
    "log": _direct("Log"),
    "log_plus_one": _direct("Log1p"),
    "logistic": _in_float32(_logistic),
    "maximum": lambda b, x, y: extremum(b, x, y, largest=True),
    "minimum": lambda b, x, y: extremum(b, x, y, largest=False),
    "multiply": multiply,
    "negate": lambda b, x: wrapping(b, "Neg", x),
    "not": lambda b, x: logical(b, "not", x),
    "or": lambda b, x, y: logical(b, "or", x, y),
    "power": _direct("PowTensorTensor"),
    "remainder": remainder,
    "round_nearest_afz": _round_half_away,
    "round_nearest_even": _direct("Round"),
    "rsqrt": _direct("Rsqrt"),
    "select": select,
    "shift_left": _shift("LeftShift", signed),
    "shift_right_arithmetic": _shift("RightShift", signed, fills=True),
    "shift_right_logical": _shift("RightShift", unsigned),
    "sign": _sign,
    "sine": _direct("Sin"),
    "sqrt": _direct("Sqrt"),
    "subtract": subtract,
    "tan": _in_float32(lambda b, x: divide(b, b.elementwise("Sin", x), b.elementwise("Cos", x))),
    "tanh": _direct("Tanh"),
    "xor": lambda b, x, y: logical(b, "xor", x, y),
    # Newer releases of StableHLO have these three.
    "exp2": lambda b, x: b.elementwise("PowTensorTensor", like(b, x, 2), x),
    "log2": _in_float32(lambda b, x: divide(b, b.elementwise("Log", x), like(b, x, np.log(2)))),
    "fma": _in_float32(lambda b, x, y, z: add(b, multiply(b, x, y), z)),
}
