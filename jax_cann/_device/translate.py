"""Walks a StableHLO module, inlining its calls, and hands each op to its rule or to the host."""

import functools
from collections.abc import Sequence

from jaxlib.mlir import ir

from jax_cann import _compat
from jax_cann._device import (
    calls,
    control,
    elementwise,
    host,
    indexing,
    movement,
    reader,
    reductions,
)
from jax_cann._device.builder import Builder
from jax_cann._device.operators import Unsupported
from jax_cann._device.views import View

# By StableHLO's name. An op without a rule runs on the host.
ARRAY_RULES = {**elementwise.RULES, **movement.RULES, **reductions.RULES, **indexing.RULES}
STRUCTURE_RULES = {**control.RULES, **calls.RULES}


class Translator(Builder):
    """A builder that knows the module, for the rules that contain or call other ops."""

    def __init__(self, module: ir.Module, ordinal: int) -> None:
        super().__init__(ordinal)
        ops = (view.operation for view in module.body)
        self.functions = {
            reader.attribute(op, "sym_name").value: op for op in ops if op.name == "func.func"
        }
        self._values: dict[ir.Value, View] = {}

    def call(self, function: str, arguments: Sequence[View]) -> list[View]:
        return self.inline(reader.block_of(self.functions[function]), arguments)

    def inline(self, block: ir.Block, arguments: Sequence[View]) -> list[View]:
        """Appends the block's steps, and gives what it returns."""
        values = self._values
        values.update(zip(block.arguments, arguments, strict=True))
        *ops, end = (view.operation for view in block)
        for op in ops:
            results = self._translate(op, [values[value] for value in op.operands])
            values.update(
                zip(op.results, [results] if isinstance(results, View) else results, strict=True)
            )
        return [values[value] for value in end.operands]

    def _translate(self, op: ir.Operation, operands: list[View]) -> View | list[View]:
        self.origin = op.name
        name = self.origin.removeprefix("stablehlo.")
        if name in STRUCTURE_RULES:
            return STRUCTURE_RULES[name](self, op, *operands)
        types = [reader.type_of(result) for result in op.results]
        if all(0 in shape for shape, _ in types):
            return [self.full(shape, 0, dtype) for shape, dtype in types]
        if name not in ARRAY_RULES:
            return self.fall_back(op, op.name, "it is not mapped to aclnn")
        try:
            return ARRAY_RULES[name](self, op, *operands)
        except Unsupported as reason:  # The steps that the rule had appended are now dead.
            return self.fall_back(op, op.name, str(reason))

    def fall_back(self, op: ir.Operation, name: str, reason: str) -> list[View]:
        text, parameters = host.isolate(op, self._values, self.functions)
        operands = tuple(self._values[value] for value in parameters)
        types = [reader.type_of(result) for result in op.results]
        description = f"{name} of {operands[0].dtype if operands else types[0][1]} ({reason})"
        build = functools.partial(_compat.compile_for_host, text)
        return self.once(
            (text, operands), lambda: self.on_host(description, operands, types, build)
        )
