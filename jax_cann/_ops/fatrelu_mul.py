"""FATReLU on one half of the last axis, times the other half."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.typing import ArrayLike

from jax_cann._aclnn.custom_call import call
from jax_cann._aclnn.kernel import Kernel
from jax_cann._cpu.fatrelu_mul import concatenated, widened
from jax_cann._ops.arguments import as_array, check_real, compiled, promote, widen
from jax_cann._ops.broadcasting import spread
from jax_cann._primitive import Form, Formula, Operator
from jax_cann._route import Implementation

_NAME = "fatrelu_mul"
_MAX_HALF = 512  # The widest half that the kernel takes.


def fatrelu_mul(
    x: ArrayLike,
    threshold: ArrayLike = 0.0,
    *,
    inclusive: bool = True,
    implementation: Implementation = None,
) -> Array:
    """`where(x1 >= threshold, x1, 0) * x2`, where x1 and x2 are the halves of the last axis.

    Args:
      x: a real array of shape `[..., 2 * d]`. A NaN in x1 counts as below the threshold.
      threshold: one finite element, which is rounded to `x`'s dtype. Its gradient is 0. A number
        is compiled into the program; pass a JAX array for one that keeps changing.
      inclusive: False compares with `>`, as vLLM and torch do.
      implementation: "jnp", "aclnn", or None to follow the data.

    Returns:
      An array of shape `[..., d]` and `x`'s floating-point dtype.
    """
    x = as_array(_NAME, x)
    if isinstance(threshold, (float, int)):
        return _compiled(implementation, inclusive, threshold)(x)
    threshold = as_array(_NAME, threshold)
    _check_finite(threshold)
    return _compiled(implementation, inclusive)(threshold, x)


def _check_finite(threshold: Any) -> None:
    if not isinstance(threshold, jax.core.Tracer) and not np.isfinite(threshold).all():
        raise ValueError(f"{_NAME}: got threshold={threshold}. Pass a finite number.")


def _bind(implementation: Implementation, inclusive: bool, threshold: Any, x: Array) -> Array:
    (x,) = promote(_NAME, x)
    if isinstance(threshold, (float, int)):
        _check_finite(float(threshold))
        with np.errstate(over="ignore"):
            threshold = np.asarray(float(threshold)).astype(x.dtype)
    check_real(_NAME, threshold)
    if threshold.size != 1:
        raise ValueError(
            f"{_NAME}: got a threshold of shape {threshold.shape}. Pass one element, and use"
            " jax.vmap for several."
        )
    threshold = jnp.asarray(threshold, x.dtype).reshape((1,) * x.ndim)
    if not isinstance(inclusive, (bool, np.bool_)):
        raise TypeError(f"{_NAME}: got inclusive={inclusive!r}. Pass True or False.")
    if inclusive:  # Rounding may have made it -inf, and no gate of -inf reaches a finite number.
        threshold = jnp.maximum(threshold, jnp.finfo(x.dtype).min)
    return fatrelu_mul_p.bind(x, threshold, inclusive=inclusive, implementation=implementation)


_compiled = compiled(_bind, _NAME)


def _check(x: ShapedArray, threshold: ShapedArray, *, inclusive: bool, axis: int) -> None:
    if x.ndim == 0 or x.shape[axis] % 2 != 0:
        raise ValueError(
            f"{_NAME}: got shape {x.shape}. Pass an array whose last axis has an even length:"
            " the gates, then the values."
        )
    if threshold.shape[axis] != 1:
        raise ValueError(f"{_NAME}: got a threshold of shape {threshold.shape}. End it in 1.")
    if x.sharding.spec[axis] is not None:
        raise ValueError(
            f"{_NAME}: got {x.str_short()}, whose last axis is sharded, so a gate and its value"
            " are on different devices. Use jax.reshard to shard the other axes only."
        )


def _halves(x: Array, axis: int) -> Sequence[Array]:
    """A split transposes to a concatenation. Slices would be padded and added in a scalar loop."""
    return lax.split(x, [x.shape[axis] // 2] * 2, axis % x.ndim)


def _is_open(gate: Array, threshold: Array, inclusive: bool) -> Array:
    return gate >= threshold if inclusive else gate > threshold


def _formula(x: Array, threshold: Array, *, inclusive: bool, axis: int) -> Array:
    gate, value = _halves(x, axis)
    return jnp.where(_is_open(gate, threshold, inclusive), gate, 0) * value


def _tangent(
    x: Array, threshold: Array, dx: Array, *, inclusive: bool, axis: int, times: Form = jnp.multiply
) -> Array:
    (gate, value), (d_gate, d_value) = _halves(x, axis), _halves(widen(dx), axis)
    is_open = _is_open(gate, threshold, inclusive)
    through_gate = jnp.where(is_open, times(d_gate, widen(value)), 0)
    return (through_gate + times(widen(jnp.where(is_open, gate, 0)), d_value)).astype(x.dtype)


def _cotangent_halves(
    x: Array, threshold: Array, dy: Array, inclusive: bool, axis: int, times: Form = jnp.multiply
) -> list[Array]:
    gate, value = _halves(x, axis)
    is_open = _is_open(gate, threshold, inclusive)
    return [jnp.where(is_open, times(dy, value), 0), times(jnp.where(is_open, gate, 0), dy)]


def _cotangent(x: Array, threshold: Array, dy: Array, **params: Any) -> Array:
    return jnp.concatenate(_cotangent_halves(x, threshold, dy, **params), params["axis"])


def _jvp(operands: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Array | None:
    dx = tangents[0]
    return None if dx is None else _tangent_p.bind(*operands, dx, **params)


def _second_jvp(
    formula: Form, operands: Sequence[Array], tangents: Sequence[Any], order: int, **params: Any
) -> Array:
    """JAX's own derivative of `formula`, which is that of the tangent or of the cotangent.

    Only the factors of a product are broadcast, so the transpose sums halves before it joins them.
    """
    x, threshold, change = operands
    moving = [i for i, tangent in enumerate(tangents) if tangent is not None]

    def rows(array: Array) -> list[int]:
        return [n for i, n in enumerate(array.shape, -array.ndim) if i != params["axis"]]

    def times(a: Array, b: Array) -> Array:
        return spread(a, [b]) * spread(b, [a])

    def of_moving(moved: dict[int, Array]) -> Array:
        arrays = [moved.get(i, operand) for i, operand in enumerate(operands)]
        if rows(x) == rows(change) and threshold.size == 1:  # The transpose has no sum.
            return formula(*arrays, **params)
        return formula(*map(widen, arrays), times=times, **params).astype(x.dtype)

    at, along = ({i: values[i] for i in moving} for values in (operands, tangents))
    return jax.jvp(of_moving, (at,), (along,))[1]


def _next_below(x: Array) -> Array:
    """The neighbour towards -inf. It counts in integers, since XLA flushes subnormal floats."""
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    below_zero = jnp.iinfo(bits.dtype).min + 1
    bits = jnp.where(bits > 0, bits - 1, jnp.where(bits == 0, below_zero, bits + 1))
    return jnp.where(x > -math.inf, lax.bitcast_convert_type(bits, x.dtype), x)


def _aclnn(x: Array, threshold: Array, *, partitioned: bool, inclusive: bool, axis: int) -> Array:
    if axis != -1:  # `vmap` has put an axis after the halves.
        moved = (jnp.moveaxis(operand, axis, -1) for operand in (x, threshold))
        y = _aclnn(*moved, partitioned=partitioned, inclusive=inclusive, axis=-1)
        return jnp.moveaxis(y, -1, axis)
    if threshold.size != 1:
        # The kernel takes one threshold. So close the gates first, and let it pass them all.
        gate, value = _halves(x, -1)
        gate = jnp.where(_is_open(gate, threshold, inclusive), gate, 0)
        x = jnp.concatenate(jnp.broadcast_arrays(gate, value), -1)
        threshold = jnp.full((), -math.inf, x.dtype)
    elif inclusive:
        threshold = _next_below(threshold)  # The kernel compares with `>`.

    def launch(x: Array) -> Array:
        *rows, width = x.shape
        # XLA splits a custom call only if all of its operands have the same leading axes.
        repeated = jnp.broadcast_to(threshold.reshape(()), (*rows, 1) if partitioned else (1,))
        return call(_NAME, x, repeated, shape=(*rows, width // 2), rowwise=partitioned)

    *rows, half = *x.shape[:-1], x.shape[-1] // 2
    if not jax.export.is_symbolic_dim(half) and half <= _MAX_HALF:
        return launch(x)
    # Regroup a long row into short ones, each a run of gates followed by their values.
    run = next((n for n in range(_MAX_HALF, 63, -16) if half % n == 0), _MAX_HALF)
    runs = (half + run - 1) // run
    pairs = x.reshape(*rows, 2, half)
    if runs * run != half:
        pairs = jnp.pad(pairs, [(0, 0)] * (len(rows) + 1) + [(0, runs * run - half)])
    pairs = pairs.reshape(*rows, 2, runs, run).swapaxes(-3, -2)
    y = launch(pairs.reshape(*rows, runs, 2 * run)).reshape(*rows, runs * run)
    return lax.slice_in_dim(y, 0, half, axis=-1)


_tangent_p = Formula("fatrelu_mul_tangent", _tangent, cpu=partial(widened, _tangent))
_cotangent_p = Formula(
    "fatrelu_mul_cotangent", _cotangent, cpu=partial(concatenated, _cotangent_halves)
)
_tangent_p.def_jvp(partial(_second_jvp, _tangent))
_tangent_p.def_transpose(_cotangent_p)
_cotangent_p.def_jvp(partial(_second_jvp, _cotangent))
_cotangent_p.def_transpose(_tangent_p)

_KERNEL = Kernel(
    _NAME,
    operand_shapes=((1, 32), (1,)),
    result_shape=(1, 16),
    advice="CANN has it for the Atlas A2 and A3, and for the Ascend 950 only in recent releases.",
)
fatrelu_mul_p = Operator(
    _KERNEL,
    _formula,
    cpu=partial(widened, _formula),
    aclnn=_aclnn,
    check=_check,
    params={"inclusive": True, "axis": -1},
)
fatrelu_mul_p.def_jvp(_jvp)
