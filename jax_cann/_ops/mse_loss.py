"""The squared error, reduced over axis 0 as in CANN or over every axis as in PyTorch."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.typing import ArrayLike

from jax_cann._aclnn.custom_call import call, call_elementwise
from jax_cann._aclnn.kernel import Kernel
from jax_cann._cpu import mse_loss as cpu
from jax_cann._cpu.loops import Program
from jax_cann._ops.arguments import as_array, compiled, promote, widen
from jax_cann._ops.broadcasting import spread
from jax_cann._primitive import Formula, Operator, terms_p
from jax_cann._route import Implementation

Reduction = Literal["none", "mean", "sum", 0, 1, 2]

_NAME = "mse_loss_out"
_REDUCTIONS = ("none", "mean", "sum")  # In the order of CANN's codes.
_MAX_RANK = 8


def mse_loss_out(
    x: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    implementation: Implementation = None,
) -> Array:
    """`(x - target)**2`, reduced over axis 0 alone. For a scalar loss, use `mse_loss`.

    Args:
      x, target: real arrays that broadcast together. `(N, 1)` against `(N,)` is refused, because
        it is nearly always a mistake.
      reduction: "none", "mean" or "sum", or CANN's codes for them: 0, 1, 2.
      implementation: "jnp", "aclnn", or None to follow the data.

    Returns:
      An array of the promoted floating-point dtype. It has the broadcast shape, less axis 0 if
      that is reduced. An empty batch gives NaN for "mean" and 0 for "sum".
    """
    return _over_batch(implementation, reduction)(as_array(_NAME, x), as_array(_NAME, target))


def mse_loss(
    x: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    implementation: Implementation = None,
) -> Array:
    """`(x - target)**2`, reduced over all elements to a scalar. Otherwise as `mse_loss_out`."""
    x, target = as_array("mse_loss", x), as_array("mse_loss", target)
    return _over_all(implementation, reduction)(x, target)


def _bind(name: str, implementation: Implementation, reduction: Any, *arrays: Array) -> Array:
    is_code = isinstance(reduction, (int, np.integer)) and not isinstance(reduction, bool)
    if is_code and 0 <= reduction < len(_REDUCTIONS):
        reduction = _REDUCTIONS[reduction]
    _check_reduction(name, reduction)
    shapes = [jnp.shape(array) for array in arrays]
    vector, column = sorted(shapes, key=len)
    if len(vector) == 1 and column == (*vector, 1) and vector[0] not in (0, 1):
        raise ValueError(
            f"{name}: shapes {shapes[0]} and {shapes[1]} would broadcast to {vector * 2}, which is"
            " nearly always a mistake. To pair them row by row, pass `vector[:, None]`. To compare"
            " all pairs, pass `vector[None, :]`."
        )
    rank = len(_broadcast_shape(name, *shapes))
    operands = [lax.expand_dims(x, range(rank - x.ndim)) for x in promote(name, *arrays)]
    axes = (0,) if name == _NAME else tuple(range(rank))
    return mse_loss_out_p.bind(
        *operands,
        reduction=reduction if axes else "none",
        axes=axes,
        implementation=implementation,
    )


_over_batch = compiled(functools.partial(_bind, _NAME), _NAME)
_over_all = compiled(functools.partial(_bind, "mse_loss"), "mse_loss")


def _check_reduction(name: str, reduction: Any) -> None:
    if not isinstance(reduction, str) or reduction not in _REDUCTIONS:
        raise ValueError(
            f"{name}: got reduction={reduction!r}. Pass 'none', 'mean' or 'sum' (or 0, 1, 2)."
        )


def _broadcast_shape(name: str, *shapes: tuple[Any, ...]) -> tuple[Any, ...]:
    try:
        return lax.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{name}: shapes {shapes[0]} and {shapes[1]} do not broadcast. Reshape one of them so"
            " that the trailing axes are equal or 1."
        ) from None


def _check(x: ShapedArray, target: ShapedArray, *, reduction: str, axes: tuple[int, ...]) -> None:
    _check_reduction(_NAME, reduction)
    _broadcast_shape(_NAME, x.shape, target.shape)
    if reduction != "none" and max(axes) >= x.ndim:
        raise ValueError(
            f"{_NAME}: got scalars, which have no axis 0 for reduction={reduction!r}. Pass"
            " reduction='none', or call mse_loss."
        )


def _summed(shape: tuple[Any, ...], reduction: str, axes: tuple[int, ...]) -> tuple[Any, Any]:
    """The axes that the loss sums over, and the number that it divides by."""
    if reduction == "none":
        return (), 1
    return axes, math.prod(shape[axis] for axis in axes) if reduction == "mean" else 1


def _reduce(terms: Array, reduction: str, axes: tuple[int, ...]) -> Array:
    axes, count = _summed(terms.shape, reduction, axes)
    return _divided_sum(terms, axes, count).squeeze(axes)


def _divided_sum(terms: Array, axes: tuple[int, ...], count: Any) -> Array:
    total = terms.sum(axes, keepdims=True) if axes else terms
    return total if count == 1 else total / jnp.asarray(count, dtype=terms.dtype)


def _square(x: Array, target: Array) -> Array:
    return jnp.square(x - target)


def _formula(x: Array, target: Array, *, reduction: str, axes: tuple[int, ...]) -> Array:
    return _reduce(_square(widen(x), widen(target)), reduction, axes).astype(x.dtype)


def _on_cpu(
    x: Array, target: Array, *, program: Program, reduction: str, axes: tuple[int, ...]
) -> Array | None:
    axes, count = _summed(lax.broadcast_shapes(x.shape, target.shape), reduction, axes)
    loss = cpu.loss(_square, x, target, axes, count, program)
    return None if loss is None else loss.squeeze(axes)


def _half_tangent(x: Array, target: Array, change: Array) -> Array:
    return (x - target) * change


def _tangent(x: Array, target: Array, change: Array, *, axes: tuple[int, ...], count: Any) -> Array:
    """The loss's derivative along a change of `x`, with the summed axes kept."""
    # The factor goes on the smaller array. With it among a sum's terms, a GPU would store them.
    terms = _half_tangent(widen(x), widen(target), widen(change) if axes else 2 * widen(change))
    total = _divided_sum(terms, axes, count)
    return (2 * total if axes else total).astype(x.dtype)


def _transpose_tangent(
    cotangent: Any, x: Array, target: Array, change: Any, **params: Any
) -> list[Array | None]:
    """The same primitive, summing instead over the axes along which `change` is broadcast."""
    if isinstance(cotangent, ad.Zero):
        return [None] * 3
    full = lax.broadcast_shapes(x.shape, target.shape, cotangent.shape)
    spread = tuple(axis for axis, n in enumerate(change.aval.shape) if n != full[axis])
    result = _tangent_p.bind(x, target, cotangent, **params | {"axes": spread})
    if jax.typeof(result).sharding.spec != change.aval.sharding.spec:  # Only `target` is sharded.
        result = jax.reshard(result, change.aval.sharding)
    return [None, None, result]


def _jvp(
    operands: Sequence[Array],
    tangents: Sequence[Any],
    *,
    reduction: str,
    axes: tuple[int, ...],
    order: int,
) -> Array:
    (x, target), (dx, d_target) = operands, tangents
    axes, count = _summed(lax.broadcast_shapes(x.shape, target.shape), reduction, axes)
    tangent = functools.partial(_tangent_p.bind, axes=axes, count=count, order=order)
    if d_target is None:
        change = tangent(x, target, dx)
    elif dx is None:
        change = tangent(target, x, d_target)
    else:  # Widened, so that the difference is not rounded.
        change = tangent(widen(x), widen(target), widen(dx) - widen(d_target)).astype(x.dtype)
    return change.squeeze(axes)


def _second_jvp(
    operands: Sequence[Array],
    tangents: Sequence[Any],
    *,
    axes: tuple[int, ...],
    count: Any,
    order: int,
) -> Array:
    """The product rule. The constants come before the broadcasts, or XLA would store them."""
    x, target, change = map(widen, operands)
    dx, d_target, d_change = (None if t is None else widen(_direction_p.bind(t)) for t in tangents)
    pairs = [] if d_change is None else [(x - target, 2 * d_change)]
    if dx is not None:
        pairs.append((dx if d_target is None else dx - d_target, 2 * change))
    elif d_target is not None:
        pairs.append((d_target, -2 * change))
    terms = functools.reduce(jnp.add, (spread(a, operands) * spread(b, operands) for a, b in pairs))
    total = _divided_sum(terms_p.bind(terms) if axes else terms, axes, count)
    return total.astype(operands[0].dtype)


def _squares(x: Array, target: Array, *, partitioned: bool) -> Array:
    shape = lax.broadcast_shapes(x.shape, target.shape)
    if x.shape != target.shape and x.ndim <= _MAX_RANK and not partitioned:
        return call(_NAME, x, target, shape=shape, reduction=0)
    return call_elementwise(_NAME, *jnp.broadcast_arrays(x, target), reduction=0)


def _aclnn(
    x: Array, target: Array, *, partitioned: bool, reduction: str, axes: tuple[int, ...]
) -> Array:
    if reduction == "none":
        return _squares(x, target, partitioned=partitioned)
    # The kernel rounds each square to its input's dtype, where a float16 one can overflow.
    dtype, operands = x.dtype, [widen(x), widen(target)]
    if partitioned:  # XLA cannot sum a custom call's results across devices, so it does the sum.
        return _reduce(_squares(*operands, partitioned=True), reduction, axes).astype(dtype)
    full = lax.broadcast_shapes(x.shape, target.shape)
    kept = [n for axis, n in enumerate(full) if axis not in axes]
    shape = kept
    if axes != (0,) or x.ndim > _MAX_RANK:
        shape = [math.prod(kept)]
        operands = [
            jnp.moveaxis(operand, axes, range(len(axes))).reshape(-1, *shape)
            for operand in jnp.broadcast_arrays(*operands)
        ]
    loss = call(_NAME, *operands, shape=shape, reduction=_REDUCTIONS.index(reduction))
    return loss.reshape(kept).astype(dtype)


# A primitive, so that its form for the CPU sees the size that `vmap` gives it.
_direction_p = Formula("mse_loss_out_direction", lambda dx: dx, cpu=cpu.direction)
_direction_p.def_jvp(lambda xs, dxs, order: dxs[0])
_direction_p.def_transpose(_direction_p)

_tangent_p = Formula(
    "mse_loss_out_tangent", _tangent, cpu=functools.partial(cpu.tangent, _half_tangent)
)
_tangent_p.def_jvp(_second_jvp)
ad.primitive_transposes[_tangent_p] = _transpose_tangent

mse_loss_out_p = Operator(
    Kernel(_NAME, operand_shapes=((16,), (16,))),
    _formula,
    cpu=_on_cpu,
    aclnn=_aclnn,
    check=_check,
    params={"reduction": "mean", "axes": (0,)},
)
mse_loss_out_p.def_jvp(_jvp)
