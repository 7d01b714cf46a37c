"""The rules for gather, scatter and dynamic slices.

All four address windows of an operand by where they start. The axes along which a window can move
are merged into one, so that each is one of aclnn's operators on rows. aclnn faults on an index out
of range, so every start is clamped first. The indices never leave the NPU.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from jax_cann._device import arithmetic, movement, reader, reductions
from jax_cann._device.builder import Builder
from jax_cann._device.operators import Unsupported
from jax_cann._device.views import BOOL, Shape, View


@dataclasses.dataclass
class _Windows:
    """A batch of windows of one size, in an operand of `shape`.

    Attributes:
      starts: by axis, views of the batch's shape, already in range. On other axes they start at 0.
    """

    shape: Shape
    sizes: Sequence[int]
    batch: Shape
    starts: dict[int, View]

    def __post_init__(self) -> None:
        axes = range(len(self.shape))
        self.moving = [axis for axis in axes if self.sizes[axis] < self.shape[axis]]
        self.outer = list(axes[: min(self.moving, default=0)])
        self.inner = [axis for axis in axes if axis not in self.outer + self.moving]
        self.order = self.outer + self.moving + self.inner
        self.rows = math.prod(self.shape[axis] for axis in self.moving)
        self.count = math.prod([*self.batch, *(self.sizes[axis] for axis in self.moving)])
        # The windows are held as (*batch, *sizes). aclnn has the batch after the outer axes.
        skip = len(self.batch)
        self.window_order = [skip + axis for axis in self.order]
        self.window_order[len(self.outer) : len(self.outer)] = range(skip)

    def table_shape(self, rows: int) -> list[int]:
        """The rows are on the last axis but one. CANN is fastest if that is the first."""
        outer, inner = (math.prod(self.shape[a] for a in axes) for axes in (self.outer, self.inner))
        return [rows, inner] if outer == 1 else [outer, rows, inner]

    def row_numbers(self, b: Builder, valid: View | None = None) -> View:
        """Flat. A window that is not valid gets the row after the last."""
        dtype = movement.index_dtype(self.rows)
        shape = (*self.batch, *(self.sizes[axis] for axis in self.moving))
        base, within, stride = b.full(self.batch, 0, dtype), b.full(shape, 0, dtype), self.rows
        for position, axis in enumerate(self.moving, len(self.batch)):
            stride //= self.shape[axis]
            if axis in self.starts:
                start = arithmetic.convert(b, self.starts[axis], dtype)
                base = arithmetic.add(b, base, arithmetic.multiply(b, start, stride))
            steps = arithmetic.multiply(b, movement.iota(b, shape, position, dtype), stride)
            within = arithmetic.add(b, within, steps)
        numbers = arithmetic.add(b, base.broadcast(shape), within)
        if valid:
            spare = arithmetic.like(b, numbers, self.rows)
            numbers = arithmetic.select(b, valid.broadcast(shape), numbers, spare)
        return b.reshape(numbers, [self.count])


def _clamped(b: Builder, start: View, limit: int) -> View:
    if limit == 0:
        return arithmetic.like(b, start, 0)
    if not arithmetic.is_integer(start):
        raise Unsupported(f"aclnn takes no indices of {start.dtype}")
    return arithmetic.clamp(b, 0, start, min(limit, np.iinfo(start.dtype).max))


def _clamp_all(
    b: Builder, x: View, sizes: Sequence[int], starts: dict[int, View]
) -> dict[int, View]:
    return {axis: _clamped(b, start, x.shape[axis] - sizes[axis]) for axis, start in starts.items()}


def _read(b: Builder, x: View, sizes: Sequence[int], batch: Shape, starts: dict[int, View]) -> View:
    """The windows, shaped (*batch, *sizes). Starts that are known become a view."""
    fixed = [starts[axis].splat() if axis in starts else 0 for axis in range(x.ndim)]
    shape = [
        n if start is None else size for n, size, start in zip(x.shape, sizes, fixed, strict=True)
    ]
    x = x.window([int(start or 0) for start in fixed], shape)
    windows, full = _Windows(x.shape, sizes, batch, starts), (*batch, *sizes)
    if not windows.moving:
        return x.broadcast(full, range(len(batch), len(full)))
    carrier = b.carrier("IndexSelect", x.dtype)
    table = b.reshape(x.transpose(windows.order), windows.table_shape(windows.rows))
    given = (table.bitcast(carrier), table.ndim - 2, windows.row_numbers(b))
    rows = b.launch("IndexSelect", *given, shape=windows.table_shape(windows.count), dtype=carrier)
    rows = b.reshape(rows.bitcast(x.dtype), [full[axis] for axis in windows.window_order])
    return rows.untranspose(windows.window_order)


def _write(
    b: Builder,
    x: View,
    windows: _Windows,
    updates: View,
    valid: View | None = None,
    *,
    adds: bool = False,
) -> View:
    """`x` with `updates`, shaped (*batch, *sizes), put in or added to its valid windows."""
    dtype = x.dtype
    if adds:
        x, updates = reductions.accumulator(b, x), reductions.accumulator(b, updates)
        if valid:  # Adding -0 changes nothing.
            updates = arithmetic.select(
                b, valid.broadcast(updates.shape), updates, arithmetic.like(b, updates, -0.0)
            )
            valid = None
    else:
        if valid and valid.size == 1:  # Writing back what is there saves a copy with a spare row.
            present = _read(b, x, windows.sizes, windows.batch, windows.starts)
            updates = arithmetic.select(b, valid.broadcast(updates.shape), updates, present)
            valid = None
        carrier = b.carrier("InplaceIndexCopy", dtype)
        x, updates = x.bitcast(carrier), updates.bitcast(carrier)
    x = x.transpose(windows.order)
    shape = windows.table_shape(windows.rows)
    table, axis = b.reshape(x, shape), len(shape) - 2
    source = b.reshape(updates.transpose(windows.window_order), windows.table_shape(windows.count))
    if valid:
        table = movement.concatenate(b, [table, b.full(windows.table_shape(1), 0, x.dtype)], axis)
    name = "IndexAdd" if adds else "InplaceIndexCopy"
    table = b.updated(table, name, axis, windows.row_numbers(b, valid), source)
    result = b.reshape(table.window([0] * len(shape), shape), x.shape).untranspose(windows.order)
    return arithmetic.convert(b, result, dtype) if adds else result.bitcast(dtype)


def _dynamic_slice(b: Builder, op: ir.Operation, x: View, *starts: View) -> View:
    sizes = reader.shape_of(op)
    return _read(b, x, sizes, (), _clamp_all(b, x, sizes, dict(enumerate(starts))))


def _dynamic_update_slice(
    b: Builder, op: ir.Operation, x: View, update: View, *starts: View
) -> View:
    if not update.size:
        return x
    clamped = _clamp_all(b, x, update.shape, dict(enumerate(starts)))
    if all(start.is_constant for start in clamped.values()):
        return movement.overwrite(b, x, update, [int(start.splat()) for start in clamped.values()])
    return _write(b, x, _Windows(x.shape, update.shape, (), clamped), update)


def _unpack(
    b: Builder, indices: View, vector_axis: int, axes: list[int], batching: dict[int, int]
) -> tuple[Shape, dict[int, View], dict[int, View]]:
    """The batch's shape, and by operand axis the starts that are given and that are implied."""
    if vector_axis == indices.ndim:
        indices = indices.broadcast((*indices.shape, 1))
    others = [axis for axis in range(indices.ndim) if axis != vector_axis]
    batch = tuple(indices.shape[axis] for axis in others)
    given = {axis: indices.at(vector_axis, i) for i, axis in enumerate(axes)}
    implied = {
        axis: movement.iota(b, batch, others.index(own), movement.index_dtype(indices.shape[own]))
        for axis, own in batching.items()
    }
    return batch, given, implied


def _gather(b: Builder, op: ir.Operation, x: View, indices: View) -> View:
    if not x.size:
        raise Unsupported("the operand is empty")
    numbers = stablehlo.GatherDimensionNumbers(reader.attribute(op, "dimension_numbers"))
    sizes, shape = reader.integers(op, "slice_sizes"), reader.shape_of(op)
    batching = dict(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )
    batch, given, implied = _unpack(
        b, indices, numbers.index_vector_dim, numbers.start_index_map, batching
    )
    windows = _read(b, x, sizes, batch, _clamp_all(b, x, sizes, given) | implied)
    order = [
        axis for axis in range(len(shape)) if axis not in numbers.offset_dims
    ] + numbers.offset_dims
    return b.reshape(windows, [shape[axis] for axis in order]).untranspose(order)


def _scatter(b: Builder, op: ir.Operation, x: View, indices: View, *rest: View) -> View:
    body = reader.formulas(reader.block_of(op))
    adds = body in (["add(0,1)"], ["add(1,0)"]) and x.dtype != BOOL
    if not (adds or body == ["1"]) or x.dtype != reader.dtype_of(op):
        raise Unsupported("only `set` and `add` are mapped to aclnn")
    (updates,) = rest
    if not updates.size:
        return x
    numbers = stablehlo.ScatterDimensionNumbers(reader.attribute(op, "scatter_dimension_numbers"))
    batching = dict(
        zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    )
    batch, given, implied = _unpack(
        b, indices, numbers.index_vector_dim, numbers.scattered_dims_to_operand_dims, batching
    )
    window_axes, absent = numbers.update_window_dims, [*numbers.inserted_window_dims, *batching]
    extents = (updates.shape[axis] for axis in window_axes)
    sizes = [1 if axis in absent else next(extents) for axis in range(x.ndim)]
    order = [axis for axis in range(updates.ndim) if axis not in window_axes] + window_axes
    updates = b.reshape(updates.transpose(order), (*batch, *sizes))
    # As in XLA, a window that is not wholly inside the operand is dropped.
    clamped = _clamp_all(b, x, sizes, given)
    inside = (arithmetic.compare(b, "EQ", given[axis], clamped[axis]) for axis in given)
    valid = functools.reduce(
        functools.partial(arithmetic.logical, b, "and"), inside, b.full(batch, True, BOOL)
    )
    windows = _Windows(x.shape, sizes, batch, clamped | implied)
    return _write(b, x, windows, updates, None if valid.splat() else valid, adds=adds)


RULES: dict[str, reader.Rule] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter,
}
