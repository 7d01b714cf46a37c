"""The rules for calls of every kind, and for the ops that mean nothing on one device."""

import contextlib
from typing import TYPE_CHECKING

from jaxlib.mlir import ir

from jax_cann import _native
from jax_cann._device import callbacks, reader
from jax_cann._device.operators import Unsupported
from jax_cann._device.steps import CustomCall
from jax_cann._device.views import BOOL, View

if TYPE_CHECKING:
    from jax_cann._device.translate import Translator

# For each of our targets: the names of its attributes, and whether it overwrites its first operand.
_KERNELS = _native.custom_call_signatures()

# Custom calls that only advise XLA on placement.
_ANNOTATIONS = {
    "LayoutConstraint",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
    "Sharding",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
    "xla.sdy.GlobalToLocalShape",
    "xla.sdy.LocalToGlobalShape",
}

# Pure custom calls that XLA's CPU client or jaxlib implements, by the start of their names.
_ON_HOST = (
    "ApproxTopK",
    "Eigh",
    "ProductOfElementaryHouseholderReflectors",
    "Qr",
    "lapack_",
    "mhlo.",
)

REFUSED = {"infeed", "outfeed", "recv", "send"}


def _custom_call(b: "Translator", op: ir.Operation, *operands: View) -> list[View]:
    target = reader.attribute(op, "call_target_name").value
    if target in _KERNELS:
        return [_kernel(b, op, target, operands)]
    if target in callbacks.TARGETS:
        return callbacks.rule(b, op, *operands)
    if target in _ANNOTATIONS:
        return list(operands)
    if target.startswith(_ON_HOST):
        return b.fall_back(op, f"the custom call {target}", "it is not mapped to aclnn")
    raise NotImplementedError(
        f"The cann device has no custom call {target!r}. It runs only those of jax_cann. Put the"
        " arguments of that part of the program on the CPU."
    )


def _kernel(b: "Translator", op: ir.Operation, target: str, operands: tuple[View, ...]) -> View:
    names, in_place = _KERNELS[target]
    config = reader.backend_config(op)
    if len(op.results) != 1 or not operands or not all(name in config for name in names):
        raise NotImplementedError(
            f"The custom call {target} is malformed. Call it through jax_cann."
        )
    shape, dtype = reader.type_of(op.results[0])
    attributes = tuple(config[name].value for name in names)

    def make() -> View:
        dense, out = [b.dense(x) for x in operands], View.new(dtype, shape)
        if in_place:
            dense[0] = b.owned(dense[0])
            out = out._replace(storage=dense[0].storage)
        reads = [x.storage for x in dense]
        b.steps.append(CustomCall(reads, [out.storage], target, dense, out, attributes))
        return out

    return b.once((target, operands, attributes, shape, dtype), make)


def _composite(b: "Translator", op: ir.Operation, *operands: View) -> list[View]:
    if reader.attribute(op, "name").value == "chlo.erf" and operands[0].size:
        with contextlib.suppress(Unsupported):
            return [b.elementwise("Erf", *operands)]
    return b.call(reader.attribute(op, "decomposition").value, operands)


def _unchanged(b: "Translator", op: ir.Operation, *operands: View) -> list[View]:
    return list(operands[: len(op.results)])


def _permute(b: "Translator", op: ir.Operation, x: View) -> View:
    """A device that no pair sends to receives zeros."""
    return x if len(reader.attribute(op, "source_target_pairs")) else b.full(x.shape, 0, x.dtype)


def _own_id(b: "Translator", op: ir.Operation) -> View:
    return b.full((), 0, reader.dtype_of(op))


def _token(b: "Translator", op: ir.Operation, *tokens: View) -> View:
    return b.full((0,), False, BOOL)


def _refuse(b: "Translator", op: ir.Operation, *operands: View) -> View:
    raise NotImplementedError(
        f"The cann device cannot run {op.name}, which talks to the host in the middle of a"
        " program. Return the value instead."
    )


RULES: dict[str, reader.Rule] = {
    "composite": _composite,
    "custom_call": _custom_call,
    "func.call": lambda b, op, *operands: b.call(reader.attribute(op, "callee").value, operands),
    "sdy.manual_computation": lambda b, op, *operands: b.inline(reader.block_of(op), operands),
    "sdy.named_computation": lambda b, op, *operands: b.inline(reader.block_of(op), operands),
    "collective_permute": _permute,
    **dict.fromkeys(["partition_id", "replica_id"], _own_id),
    **dict.fromkeys(["after_all", "create_token"], _token),
    **dict.fromkeys(REFUSED, _refuse),
    **dict.fromkeys(["all_gather", "all_reduce", "all_to_all", "reduce_scatter"], _unchanged),
    **dict.fromkeys(["optimization_barrier", "sdy.reshard", "sdy.sharding_constraint"], _unchanged),
    **dict.fromkeys(["builtin.unrealized_conversion_cast", "sdy.sharding_group"], _unchanged),
}
