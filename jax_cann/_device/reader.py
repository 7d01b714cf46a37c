"""Reads types, attributes and constants out of StableHLO, through jaxlib's MLIR bindings."""

import re
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxlib.mlir import ir

from jax_cann._device.views import BOOL, Shape, View, unsigned

Type = tuple[Shape, np.dtype]

# How a StableHLO op becomes steps: (builder, op, *operands) to one view or a list of them.
Rule = Callable[..., View | list[View]]

_TOKEN = "!stablehlo.token"
_IRREGULAR = {
    "i1": "bool",
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}


def _dtype(element: str) -> np.dtype:
    name = _IRREGULAR.get(element)
    if name is None and (match := re.fullmatch(r"(f|i|ui)(\d+)(E\w+)?", element)):
        kind = {"f": "float", "i": "int", "ui": "uint"}[match[1]]
        name = kind + match[2] + (f"_{match[3].lower()}" if match[3] else "")
    if name is None or not hasattr(jnp, name):
        raise NotImplementedError(
            f"The cann device cannot hold arrays of {element}. Run this on the CPU."
        )
    return np.dtype(getattr(jnp, name))


_types: dict[str, Type] = {_TOKEN: ((0,), BOOL)}  # A token is an array of nothing.


def type_of(value: ir.Value) -> Type:
    text = str(value.type)
    if text not in _types:
        match = re.fullmatch(r"tensor<((?:\d+x)*)([a-z].*)>", text)
        if not match:
            raise NotImplementedError(
                f"The cann device takes arrays of static shape, but the program has a {text}."
            )
        _types[text] = tuple(map(int, match[1].split("x")[:-1])), _dtype(match[2])
    return _types[text]


def buffer_type_of(value: ir.Value) -> tuple[str, Shape]:
    """As the plugin reports it to JAX."""
    shape, dtype = type_of(value)
    return ("token", ()) if str(value.type) == _TOKEN else (dtype.name, shape)


def shape_of(op: ir.Operation) -> Shape:
    return type_of(op.results[0])[0]


def dtype_of(op: ir.Operation) -> np.dtype:
    return type_of(op.results[0])[1]


def attribute(op: ir.Operation, name: str, default: Any = None) -> Any:
    return op.attributes[name] if name in op.attributes else default  # noqa: SIM401 (not a dict)


def integer(op: ir.Operation, name: str) -> int:
    return attribute(op, name).value


def integers(op: ir.Operation, name: str) -> list[int]:
    return list(attribute(op, name, ()))


def block_of(op: ir.Operation, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def text_of(op: ir.Operation) -> str:
    return str(op.get_asm(use_local_scope=True, assume_verified=True))


def constant_value(op: ir.Operation) -> np.ndarray:
    """A constant's elements: only one, of rank 0, if they are all the same."""
    shape, dtype = type_of(op.results[0])
    # The bindings give NumPy its own real types. The rest can only be had as text.
    if dtype.kind == "c":
        text = text_of(op)
    else:
        elements = attribute(op, "value")
        if dtype.isbuiltin == 1 and not elements.is_splat:
            return np.array(elements).astype(dtype).reshape(shape)
        text = str(elements)
    literal = text[text.index("dense<") + len("dense<") : text.rindex("> : tensor")]
    if literal.startswith('"0x'):
        values = np.frombuffer(bytes.fromhex(literal[3:-1]), dtype)
    else:
        part = np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
        words = re.findall(r"[-+.\w]+", literal)
        values = np.frombuffer(b"".join(_number(word, part).tobytes() for word in words), dtype)
    return values.reshape(shape if values.size > 1 else ())


def _number(word: str, dtype: np.dtype) -> np.ndarray:
    if word.startswith("0x"):  # The bits of a NaN or an infinity.
        return np.array(int(word, 16), unsigned(dtype)).view(dtype)
    if dtype == BOOL:
        return np.array(word == "true")
    return np.array(float(word) if "." in word else int(word), dtype)


def direction(op: ir.Operation) -> str:
    """A comparison's EQ, NE, LT, LE, GT or GE."""
    return str(attribute(op, "comparison_direction"))[-3:-1]


def is_total_order(op: ir.Operation) -> bool:
    return "TOTALORDER" in str(attribute(op, "compare_type"))


def formulas(block: ir.Block) -> list[str]:
    """What a small block returns, in terms of its arguments: ["add(0,1)"], for example."""
    known: dict[ir.Value, str] = {value: str(i) for i, value in enumerate(block.arguments)}
    operands: list[str] = []
    for view in block:
        op = view.operation
        name = op.name.removeprefix("stablehlo.")
        if name == "compare" and not is_total_order(op):
            name = direction(op)
        operands = [known.get(value, "?") for value in op.operands]
        if len(op.results) == 1 and sum(map(len, operands)) < 200:
            known[op.results[0]] = f"{name}({','.join(operands)})"
    return operands


def backend_config(op: ir.Operation) -> Any:
    """The attributes of an FFI custom call, by name."""
    return attribute(op, "mhlo.backend_config") or attribute(op, "backend_config") or {}
