"""The rules for ops that create or rearrange elements. Most give a view, and launch nothing."""

import math
from collections.abc import Sequence

import numpy as np
from jaxlib.mlir import ir

from jax_cann._device import arithmetic, reader
from jax_cann._device.builder import FOLD_LIMIT, Builder
from jax_cann._device.operators import MAX_RANK
from jax_cann._device.views import INT32, INT64, View, merge_axes


def index_dtype(count: int) -> np.dtype:
    return INT32 if count <= np.iinfo(INT32).max else INT64


def iota(b: Builder, shape: Sequence[int], axis: int, dtype: np.dtype) -> View:
    count = shape[axis]
    index = index_dtype(count)
    if count <= FOLD_LIMIT:
        line = b.constant(np.arange(count, dtype=index))
    else:
        line = b.launch("Arange", index.type(count), shape=[count], dtype=index)
    return arithmetic.convert(b, line, dtype).broadcast(shape, [axis])


def concatenate(b: Builder, parts: Sequence[View], axis: int) -> View:
    parts = [part for part in parts if part.size]
    first = parts[0]
    if len(parts) == 1:
        return first
    shape = list(first.shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    if math.prod(shape) <= FOLD_LIMIT and all(part.is_constant for part in parts):
        return b.constant(np.concatenate([part.array() for part in parts], axis))
    if first.ndim > MAX_RANK:
        return b.reshape(concatenate(b, [b.around(part, axis)[0] for part in parts], 1), shape)
    carrier = b.carrier("Cat", first.dtype)
    given = tuple(part.bitcast(carrier) for part in parts)
    return b.launch("Cat", given, axis, shape=shape, dtype=carrier).bitcast(first.dtype)


def reverse(b: Builder, x: View, axes: Sequence[int]) -> View:
    axes = tuple(axis for axis in axes if x.strides[axis])
    if not axes:
        return x
    if x.ndim > MAX_RANK:
        merged, axis = b.around(x, axes[0])
        return reverse(b, b.reshape(reverse(b, merged, [axis]), x.shape), axes[1:])
    carrier = b.carrier("Flip", x.dtype)
    return b.launch("Flip", x.bitcast(carrier), axes, shape=x.shape, dtype=carrier).bitcast(x.dtype)


def overwrite(
    b: Builder, base: View, source: View, starts: Sequence[int], steps: Sequence[int] | None = None
) -> View:
    """`base`, with `source` in the window that begins at `starts`."""
    if source.shape == base.shape:
        return source
    carrier = b.carrier("InplaceCopy", base.dtype)
    part = View.new(carrier, base.shape).window(starts, source.shape, steps)
    part, source = merge_axes([part, source.bitcast(carrier)])
    return b.updated(base, "InplaceCopy", source.unbroadcast(), part=part)


def _constant(b: Builder, op: ir.Operation) -> View:
    return b.constant(reader.constant_value(op)).broadcast(reader.shape_of(op))


def _slice(b: Builder, op: ir.Operation, x: View) -> View:
    return x.window(
        reader.integers(op, "start_indices"), reader.shape_of(op), reader.integers(op, "strides")
    )


def _pad(b: Builder, op: ir.Operation, x: View, fill: View) -> View:
    shape = reader.shape_of(op)
    steps = [gap + 1 for gap in reader.integers(op, "interior_padding")]
    firsts, counts, starts = [], [], []
    for n, size, low, step in zip(
        x.shape, shape, reader.integers(op, "edge_padding_low"), steps, strict=True
    ):
        # Element i lands at low + i * step. Negative padding pushes some outside.
        first = max(0, -(low // step))
        firsts.append(first)
        counts.append(min(n, (size - 1 - low) // step + 1) - first)
        starts.append(low + first * step)
    background = fill.broadcast(shape)
    if any(count <= 0 for count in counts):
        return background
    return overwrite(b, background, x.window(firsts, counts), starts, steps)


RULES: dict[str, reader.Rule] = {
    "broadcast_in_dim": lambda b, op, x: x.broadcast(
        reader.shape_of(op), reader.integers(op, "broadcast_dimensions")
    ),
    "concatenate": lambda b, op, *parts: concatenate(b, parts, reader.integer(op, "dimension")),
    "constant": _constant,
    "iota": lambda b, op: iota(
        b, reader.shape_of(op), reader.integer(op, "iota_dimension"), reader.dtype_of(op)
    ),
    "pad": _pad,
    "reshape": lambda b, op, x: b.reshape(x, reader.shape_of(op)),
    "reverse": lambda b, op, x: reverse(b, x, reader.integers(op, "dimensions")),
    "slice": _slice,
    "transpose": lambda b, op, x: x.transpose(reader.integers(op, "permutation")),
}
