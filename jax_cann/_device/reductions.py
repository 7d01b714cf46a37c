"""The rules for reductions, running sums and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from jax_cann._device import arithmetic, movement, reader
from jax_cann._device.builder import Builder
from jax_cann._device.operators import MAX_RANK, Unsupported
from jax_cann._device.views import BOOL, FLOAT32, FLOAT64, FLOATS, Shape, View

_OF_NUMBERS = {"add": "ReduceSum", "multiply": "ProdDim", "maximum": "Amax", "minimum": "Amin"}
_OF_BOOLS = {
    "or": "Any",
    "add": "Any",
    "maximum": "Any",
    "and": "All",
    "multiply": "All",
    "minimum": "All",
}


def _combiner(op: ir.Operation) -> str | None:
    """The name of the one op by which a reduction's body joins its two arguments."""
    formulas = reader.formulas(reader.block_of(op))
    name, _, operands = formulas[0].partition("(")
    return name if len(formulas) == 1 and operands in ("0,1)", "1,0)") else None


def _identity(name: str, dtype: np.dtype) -> Any:
    if name not in ("Amax", "Amin"):
        return name in ("ProdDim", "All")
    low, high = (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    )
    return low if name == "Amax" else high


def accumulator(b: Builder, x: View) -> View:
    """`x` in the type that it is summed in. CANN does not say what 16-bit sums use."""
    return arithmetic.convert(b, x, FLOAT32) if x.dtype in FLOATS[:2] else arithmetic.widen(b, x)


def _launch(b: Builder, name: str, x: View, axes: Sequence[int]) -> View:
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    if x.ndim <= MAX_RANK and name != "ProdDim":
        return b.launch(name, x, tuple(axes), shape=shape, dtype=x.dtype)
    rows = math.prod(shape)
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    table = b.reshape(x.transpose(order), (rows, x.size // rows))
    result = b.launch(name, table, 1 if name == "ProdDim" else (1,), shape=(rows, 1), dtype=x.dtype)
    return b.reshape(result, shape)


def _reduced(b: Builder, name: str, x: View, axes: Sequence[int]) -> View:
    """The reduced axes stay, with size 1."""
    axes = sorted(axis for axis in axes if x.shape[axis] > 1)
    if not axes:
        return x
    if x.dtype == BOOL:
        return _launch(b, name, x, axes)
    if name in ("ReduceSum", "ProdDim"):
        return arithmetic.convert(b, _launch(b, name, accumulator(b, x), axes), x.dtype)
    result = arithmetic.from_ordered(
        b, _launch(b, name, arithmetic.to_ordered(b, x), axes), x.dtype
    )
    if x.dtype not in FLOATS:
        return result
    # CANN does not say what aclnnAmax and aclnnAmin make of NaN.
    has_nan = _reduced(b, "Any", arithmetic.is_nan(b, x), axes)
    return arithmetic.select(b, has_nan, arithmetic.like(b, result, np.nan), result)


def _reduce(b: Builder, op: ir.Operation, *operands: View) -> View | list[View]:
    axes, shape = reader.integers(op, "dimensions"), reader.shape_of(op)
    x, initials = operands[0], [each.broadcast(shape) for each in operands[len(operands) // 2 :]]
    if not x.size:
        return initials
    if len(initials) == 2:
        return [b.reshape(result, shape) for result in _arg_extremum(b, op, axes, *operands)]
    combiner = _combiner(op) or ""
    name = (_OF_BOOLS if x.dtype == BOOL else _OF_NUMBERS).get(combiner)
    if name is None or x.dtype != reader.dtype_of(op):
        raise Unsupported("aclnn has no reduction with this body")
    result = b.reshape(_reduced(b, name, x, axes), shape)
    if initials[0].splat() == _identity(name, x.dtype):
        return result
    return arithmetic.ELEMENTWISE[combiner](b, result, initials[0])


def _arg_extremum(
    b: Builder,
    op: ir.Operation,
    axes: list[int],
    x: View,
    index: View,
    initial: View,
    initial_index: View,
) -> list[View]:
    """JAX's argmax and argmin: the first extreme element or NaN. aclnnArgMax promises neither."""
    for name, direction in (("Amax", "GT"), ("Amin", "LT")):
        better = f"{direction}(0,2)"
        bodies = [
            [f"select({wins},0,2)", f"select(or({wins},and(EQ(0,2),LT(1,3))),1,3)"]
            for wins in (better, f"or({better},NE(0,0))")[x.dtype in FLOATS :]
        ]
        values = arithmetic.widen(b, x) if x.dtype == BOOL else x
        identity = name == "Amin" if x.dtype == BOOL else _identity(name, x.dtype)
        if (
            reader.formulas(reader.block_of(op)) in bodies
            and len(axes) == 1
            and (initial.splat(), initial_index.splat()) == (identity, 0)
            and index == movement.iota(b, x.shape, axes[0], index.dtype)
        ):
            best = _reduced(b, name, values, axes)
            hits = arithmetic.compare(b, "EQ", values, best.broadcast(x.shape))
            if x.dtype in FLOATS:
                hits = arithmetic.logical(b, "or", hits, arithmetic.is_nan(b, x))
            last = arithmetic.like(b, index, _identity("Amin", index.dtype))
            first = _reduced(b, "Amin", arithmetic.select(b, hits, index, last), axes)
            return [arithmetic.convert(b, best, x.dtype), first]
    raise Unsupported("aclnn has no reduction with this body")


def _running_axis(op: ir.Operation, shape: Shape) -> tuple[int, bool] | None:
    """The axis, if each window runs from one end of it, and whether that is the far end."""
    window = reader.integers(op, "window_dimensions")
    padding = np.array(reader.attribute(op, "padding", np.zeros((len(shape), 2)))).tolist()
    for name in ("window_strides", "base_dilations", "window_dilations"):
        if set(reader.integers(op, name)) - {1}:
            return None
    for axis, n in enumerate(shape):
        for reverses in (False, True):
            wanted = [[0, 0]] * len(shape)
            wanted[axis] = [0, n - 1] if reverses else [n - 1, 0]
            if math.prod(window) == window[axis] == n and padding == wanted:
                return axis, reverses
    return None


def _reduce_window(b: Builder, op: ir.Operation, x: View, *rest: View) -> View:
    is_sum = _combiner(op) == "add" and rest[0].splat() == 0
    running = _running_axis(op, x.shape)
    if not (is_sum and running and x.dtype == reader.dtype_of(op) != BOOL):
        raise Unsupported("only a running sum is mapped to aclnn")
    terms, axis = b.around(accumulator(b, x), running[0])
    flipped = [axis] if running[1] else []
    terms = movement.reverse(b, terms, flipped)
    sums = b.launch("Cumsum", terms, axis, shape=terms.shape, dtype=terms.dtype)
    return arithmetic.convert(b, b.reshape(movement.reverse(b, sums, flipped), x.shape), x.dtype)


def _dot_general(b: Builder, op: ir.Operation, x: View, y: View) -> View:
    shape, dtype = reader.type_of(op.results[0])
    if not x.size:
        return b.full(shape, 0, dtype)
    if not x.dtype == y.dtype == dtype:
        dtypes = (x.dtype, y.dtype, dtype)
        common = dtype if dtype not in FLOATS else FLOAT64 if FLOAT64 in dtypes else FLOAT32
        x, y = arithmetic.convert(b, x, common), arithmetic.convert(b, y, common)
    numbers = stablehlo.DotDimensionNumbers(reader.attribute(op, "dot_dimension_numbers"))
    x = _as_matrices(b, x, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions)
    y = _as_matrices(b, y, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions)
    y = y.transpose((0, 2, 1))
    (batch, rows, depth), columns = x.shape, y.shape[2]
    full = (batch, rows, columns)
    if depth == 1:
        product = arithmetic.multiply(b, x.broadcast(full), y.broadcast(full))
    elif batch == 1:
        x, y = b.reshape(x, x.shape[1:]), b.reshape(y, y.shape[1:])
        product = b.launch("Matmul", x, y, shape=full[1:], dtype=x.dtype)
    else:
        product = b.launch("BatchMatMul", x, y, shape=full, dtype=x.dtype)
    return arithmetic.convert(b, b.reshape(product, shape), dtype)


def _as_matrices(b: Builder, x: View, batch: list[int], contracted: list[int]) -> View:
    """Shaped (batch, free, contracted)."""
    free = [axis for axis in range(x.ndim) if axis not in batch + contracted]
    shape = [math.prod(x.shape[axis] for axis in group) for group in (batch, free, contracted)]
    return b.reshape(x.transpose(batch + free + contracted), shape)


RULES: dict[str, reader.Rule] = {
    "dot_general": _dot_general,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
}
