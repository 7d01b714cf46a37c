"""The derivatives of an elementwise function, as primitives of `x` and one tangent for each order.

The n-th derivative times its n tangents is rounded once, and only `x` is kept for the backward
pass. Left to JAX, each product would be transposed into a sum of its own.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray

from jax_cann._cpu import convert
from jax_cann._cpu.elementwise import Forms, Unary, evaluate
from jax_cann._cpu.loops import Program
from jax_cann._ops.arguments import widen
from jax_cann._ops.broadcasting import sum_p
from jax_cann._primitive import Formula, unit_axes

Curvature = Callable[[Array, Array], Array]


def tangent_primitive(
    name: str,
    slope: Unary,
    curvature: Curvature,
    cpu_slope: Forms | None,
    cpu_curvature: Forms | None,
    gpu: Callable[..., Array | None],
) -> Formula:
    """The primitive of `f'(x) * dx`, for the arguments of `Elementwise`."""

    def derivative(n: int, x: Array) -> Array:
        if n == 1:
            return slope(x)
        ones = jnp.ones_like(x)
        if n == 2:  # Differentiated, the formula of the slope could overflow. Its primitive cannot.
            return curvature(x, tangent_p.bind(x, ones, order=2))
        return jax.jvp(functools.partial(derivative, n - 1), (x,), (ones,))[1]

    def formula(x: Array, *factors: Array) -> Array:
        return _product(derivative(len(factors), widen(x)), *factors).astype(x.dtype)

    def plain(n: int) -> Forms:
        return Forms(lambda x: derivative(n, convert.widen(x)))

    first = cpu_slope or plain(1)
    second = cpu_curvature or Forms(lambda x: curvature(convert.widen(x), first.long(x)))

    def on_cpu(x: Array, *factors: Array, program: Program) -> Array | None:
        forms = {1: first, 2: second}.get(len(factors)) or plain(len(factors))
        return evaluate(forms, x, *factors, program=program)

    def product_rule(operands: Sequence[Array], tangents: Sequence[Any], order: int) -> Array:
        # A tangent of `x` joins the factors, and that of a factor takes its place.
        terms = (
            (*operands[:i], along, *operands[i + 1 :]) if i else (*operands, along)
            for i, along in enumerate(tangents)
            if along is not None
        )
        return functools.reduce(jnp.add, (tangent_p.bind(*term, order=order) for term in terms))

    tangent_p = Formula(f"{name}_tangent", formula, cpu=on_cpu, gpu=gpu)
    tangent_p.def_jvp(product_rule)
    tangent_p.def_transpose(tangent_p, _contract)
    return tangent_p


def _product(*factors: Array) -> Array:
    return functools.reduce(jnp.multiply, map(widen, factors))


def _contract(operands: Sequence[Array], linear: ShapedArray) -> Sequence[Array]:
    """Sums the factors along the axes where `x` is constant, such as a Jacobian's rows."""
    x, *factors = operands
    axes = [axis for axis in unit_axes(linear) if x.shape[axis] == 1]
    varying = [any(factor.shape[axis] != 1 for axis in axes) for factor in factors]
    if not any(varying):
        return operands
    product = _product(*itertools.compress(factors, varying))
    rest = [widen(factor) for factor, varies in zip(factors, varying, strict=True) if not varies]
    ones = [jnp.ones((1,) * x.ndim, product.dtype)] * (sum(varying) - 1)
    return widen(x), sum_p.bind(product, axes=tuple(axes)), *rest, *ones
