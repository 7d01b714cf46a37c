"""The rules for StableHLO's elementwise ops."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxlib.mlir import ir

from jax_cann._device import arithmetic, reader
from jax_cann._device.builder import Builder
from jax_cann._device.operators import Unsupported
from jax_cann._device.views import FLOATS, View


def _plain(function: Callable[..., View]) -> reader.Rule:
    def rule(b: Builder, op: ir.Operation, *operands: View) -> View:
        # The bounds of a clamp and the mask of a select may be scalars.
        shape = reader.shape_of(op)
        return function(b, *(x if x.shape == shape else x.broadcast(shape) for x in operands))

    return rule


def _compare(b: Builder, op: ir.Operation, x: View, y: View) -> View:
    if reader.is_total_order(op):
        raise Unsupported("aclnn has no comparison that orders NaN")
    return arithmetic.compare(b, reader.direction(op), x, y)


def _bitcast_convert(b: Builder, op: ir.Operation, x: View) -> View:
    shape, dtype = reader.type_of(op.results[0])
    if any(each.itemsize == 1 and each.kind not in "iu" for each in (x.dtype, dtype)):
        raise Unsupported("a type that may be narrower than a byte is not packed on this device")
    if dtype.itemsize == x.dtype.itemsize:
        return x.bitcast(dtype)
    return View.of(b.dense(x).storage, dtype, shape)


def _reduce_precision(b: Builder, op: ir.Operation, x: View) -> View:
    """`jax.checkpoint` emits the kind that keeps every bit."""
    info = jnp.finfo(x.dtype)
    exponent, mantissa = reader.integer(op, "exponent_bits"), reader.integer(op, "mantissa_bits")
    if x.dtype not in FLOATS or exponent < info.nexp or mantissa < info.nmant:
        raise Unsupported("aclnn cannot round to another format")
    return x


RULES: dict[str, reader.Rule] = {
    **{name: _plain(function) for name, function in arithmetic.ELEMENTWISE.items()},
    "bitcast_convert": _bitcast_convert,
    "compare": _compare,
    "convert": lambda b, op, x: arithmetic.convert(b, x, reader.dtype_of(op)),
    "reduce_precision": _reduce_precision,
}
