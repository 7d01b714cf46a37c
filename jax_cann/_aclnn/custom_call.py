"""The XLA FFI custom calls, and how XLA may split them over devices."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_cann import _native

_PREFIX = "jax_cann_"
_HANDLERS = _native.staged_handlers()


def target(name: str) -> str:
    """The call target of a kernel in csrc/ops/kernels.cc."""
    return _PREFIX + name


def register() -> None:
    for name, handler in _HANDLERS.items():
        jax.ffi.register_ffi_target(name, handler, platform="cpu")
        jax.ffi.register_ffi_target_as_batch_partitionable(name)


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` that `jax.export.export` needs for a program with aclnn calls.

    JAX refuses to export a custom call whose stability it cannot vouch for. Ours are a stored
    format: a program that one release of jax_cann exported runs in every later one.
    """
    return [jax.export.DisabledSafetyCheck.custom_call(name) for name in _HANDLERS]


def call(
    name: str,
    *operands: Array,
    shape: Sequence[Any],
    rowwise: bool = False,
    inplace: bool = False,
    **attributes: int,
) -> Array:
    """Calls a kernel, for a result of `shape` and the first operand's dtype. Only for lowerings.

    With `rowwise`, all arrays share their leading axes and rows are independent, so that XLA may
    split any axis but the last over devices.
    """
    return _call_p.bind(
        *operands,
        name=name,
        shape=tuple(shape),
        rowwise=rowwise,
        inplace=inplace,
        attributes=tuple(attributes.items()),
    )


def call_elementwise(
    name: str, *operands: Array, inplace: bool = False, **attributes: int
) -> Array:
    """Calls a kernel on operands of one shape, any axis of which may be split over devices."""
    rows = [operand[..., None] for operand in operands]
    result = call(name, *rows, shape=rows[0].shape, rowwise=True, inplace=inplace, **attributes)
    return result.squeeze(-1)


def _rowwise_attributes(avals: Sequence[Any]) -> dict[str, mlir.ir.Attribute]:
    """Shardy propagates shardings by the rule, then XLA partitions by `num_batch_dims`."""
    batch = avals[0].shape[:-1]
    attributes = {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(len(batch))})
    }
    sizes = [*batch, *(aval.shape[-1] for aval in avals)]
    if any(jax.export.is_symbolic_dim(size) or size >= 2**31 for size in sizes):
        return attributes  # A rule spells out its sizes, and Shardy reads them as int32.
    # Shardy names its factors i, j, ..., z, z_1, z_2, ...
    factors = [chr(ord("i") + n) if n < 18 else f"z_{n - 17}" for n in range(len(sizes))]
    shared, own = factors[: len(batch)], factors[len(batch) :]
    *operands, result = (f"[{', '.join([*shared, last])}]" for last in own)
    extents = ", ".join(f"{factor}={size}" for factor, size in zip(factors, sizes, strict=True))
    attributes["sdy.sharding_rule"] = mlir.ir.Attribute.parse(
        f"#sdy.op_sharding_rule<({', '.join(operands)})->({result}) {{{extents}}}"
        f" need_replication={{{', '.join(own)}}}, custom>"
    )
    return attributes


def _lowering(
    ctx: mlir.LoweringRuleContext,
    *operands: mlir.ir.Value,
    name: str,
    shape: tuple[Any, ...],
    rowwise: bool,
    inplace: bool,
    attributes: tuple[tuple[str, int], ...],
) -> Any:
    rule = jax.ffi.ffi_lowering(
        target(name),
        operand_output_aliases={0: 0} if inplace else None,
        extra_attributes=_rowwise_attributes([*ctx.avals_in, *ctx.avals_out]) if rowwise else None,
    )
    return rule(ctx, *operands, **{key: np.int64(value) for key, value in attributes})


_call_p = Primitive("aclnn_call")
_call_p.def_abstract_eval(lambda x, *_, shape, **__: ShapedArray(shape, x.dtype))
mlir.register_lowering(_call_p, _lowering)
