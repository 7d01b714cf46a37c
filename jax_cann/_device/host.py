"""The host fallback: cutting one op out of a program, and the setting that may forbid that."""

import contextlib
import os
import re
import warnings
from collections.abc import Container, Iterator, Mapping

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from jax_cann._device import reader

_VARIABLE = "JAX_CANN_HOST_FALLBACK"
_MODES = ("warn", "error", "allow")
_overrides: list[str] = []  # Not per thread, because JAX may compile on a thread of its own.


class HostFallbackWarning(UserWarning):
    """An op on the cann device runs on the host, and its arrays are copied there and back."""


@contextlib.contextmanager
def host_fallback(mode: str) -> Iterator[None]:
    """Sets, for the whole process, what happens to an op that the cann device cannot run on aclnn.

    Outside this context the mode is that of the environment variable `JAX_CANN_HOST_FALLBACK`.

    Args:
      mode: "warn" (the default) runs it on the host and warns when the program is compiled,
        "allow" does so in silence, and "error" refuses.
    """
    _overrides.append(_checked(mode, "host_fallback"))
    try:
        yield
    finally:
        _overrides.pop()


def _checked(mode: str, source: str) -> str:
    if mode not in _MODES:
        raise ValueError(f"{source}: got {mode!r}. Use 'warn', 'error' or 'allow'.")
    return mode


def check_allowed(description: str) -> str:
    """Gives the mode, unless that forbids the fallback."""
    mode = (
        _overrides[-1] if _overrides else _checked(os.environ.get(_VARIABLE) or "warn", _VARIABLE)
    )
    if mode == "error":
        raise RuntimeError(
            f"{description} would run on the host, but the host fallback is set to 'error'."
            f" Avoid the op, or set {_VARIABLE}=warn."
        )
    return mode


def announce(description: str) -> None:
    if check_allowed(description) == "warn":
        warnings.warn(
            f"On the cann device, {description} runs on the host, which is slow. Set"
            f" {_VARIABLE} to 'allow' to hide this, or to 'error' to forbid it.",
            HostFallbackWarning,
            stacklevel=1,  # One place, so that Python shows each message once.
        )


def isolate(
    op: ir.Operation, outer: Container[ir.Value], functions: Mapping[str, ir.Operation]
) -> tuple[str, list[ir.Value]]:
    """The text of a module that runs `op` alone, and the values of `outer` that it takes."""
    used = [value for inner in _nested(op) for value in inner.operands if value in outer]
    # XLA lets the body of a sort or a reduction use a constant from outside, but nothing else.
    constants = {
        value: value.owner
        for value in used
        if isinstance(value.owner, ir.OpView) and value.owner.name == "stablehlo.constant"
    }
    parameters = list(dict.fromkeys([*op.operands, *(v for v in used if v not in constants)]))
    with ir.Location.unknown(op.context):
        module = ir.Module.create()
        signature = ([value.type for value in parameters], [value.type for value in op.results])
        main = func.FuncOp("main", signature, ip=ir.InsertionPoint(module.body))
        entry = main.body.blocks.append(*signature[0])
        with ir.InsertionPoint(entry):
            replacements: dict[ir.Value, ir.Value] = dict(
                zip(parameters, entry.arguments, strict=True)
            )
            replacements |= {value: owner.clone().result for value, owner in constants.items()}
            clone = op.clone().operation
            func.ReturnOp(list(clone.results))
    for inner in (clone, *_nested(clone)):
        for i, value in enumerate(inner.operands):
            if value in replacements:
                inner.operands[i] = replacements[value]
    texts, called = [reader.text_of(main.operation)], {"main"}
    for text in texts:  # It grows, until every function that is called is there.
        for name in re.findall(r'@("[^"]*"|[\w.$]+)', text):
            if (name := name.strip('"')) in functions and name not in called:
                called.add(name)
                texts.append(reader.text_of(functions[name]))
    return "module {\n" + "\n".join(texts) + "\n}", parameters


def _nested(op: ir.Operation) -> Iterator[ir.Operation]:
    for region in op.regions:
        for block in region:
            for inner in block:
                yield inner.operation
                yield from _nested(inner.operation)
