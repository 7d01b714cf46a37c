"""Everything that depends on JAX's version or on its private modules."""

import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import jaxlib.version
from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_cann import _build

# A handler built on newer FFI headers would stop JAX's CPU back end from starting at all.
if jaxlib.version.__version_info__ < _build.JAXLIB:
    _needed = ".".join(map(str, _build.JAXLIB))
    raise ImportError(
        f"This build of jax_cann needs jaxlib {_needed} or newer, but found"
        f" {jaxlib.version.__version__}. Run `pip install --upgrade 'jax>={_needed}'`."
    )

# The value of `jit(inline=...)` that inlines while tracing, so that a jaxpr shows our primitives.
INLINE_WHILE_TRACING: Any = getattr(getattr(jax, "Inline", None), "JAX_EARLY", True)


def platforms(ctx: mlir.LoweringRuleContext) -> tuple[str, ...]:
    """The platforms that this lowering serves. Only `jax.export` asks for several."""
    return tuple(ctx.platforms or ctx.module_context.platforms)


def is_exporting(ctx: mlir.LoweringRuleContext) -> bool:
    return ctx.module_context.lowering_parameters.for_export


def is_partitioned(ctx: mlir.LoweringRuleContext) -> bool:
    """Whether XLA may split these arrays over devices. Inside a full `shard_map` it may not."""
    axes = ctx.module_context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        return (
            math.prod(n for name, n in axes.mesh.shape.items() if name not in axes.manual_axes) > 1
        )
    return axes.num_devices > 1


def operand_avals(ctx: mlir.LoweringRuleContext) -> Sequence[ShapedArray]:
    return cast(Sequence[ShapedArray], ctx.avals_in)
