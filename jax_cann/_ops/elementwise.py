"""What the operators of one elementwise argument share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_cann._aclnn.custom_call import call_elementwise
from jax_cann._aclnn.kernel import Kernel
from jax_cann._compat import ConcreteArray
from jax_cann._cpu import convert
from jax_cann._cpu.elementwise import Forms, Unary, evaluate
from jax_cann._ops.arguments import as_array, compiled, promote, widen
from jax_cann._primitive import Formula, Operator
from jax_cann._route import Implementation


class Elementwise:
    """The primitive of `f`, with its derivatives of every order, and the calls that bind it.

    Args:
      value, slope: f and f', on float32 or float64.
      curvature: `(x, f'(x))` to `f''(x)`. Higher derivatives differentiate it, so it must stay
        finite for every x but NaN.
      cpu_value, cpu_slope, cpu_curvature: f, f' and f'' for the CPU.
      aclnn: f in terms of the kernel, where that is more than one plain call.
      inplace: whether CANN has an in-place kernel too.
    """

    def __init__(
        self,
        kernel: Kernel,
        value: Unary,
        slope: Unary,
        curvature: Callable[[Array, Array], Array],
        *,
        cpu_value: Forms | None = None,
        cpu_slope: Forms | None = None,
        cpu_curvature: Forms | None = None,
        aclnn: Unary | None = None,
        inplace: bool = False,
    ) -> None:
        def launch(x: Array, *, partitioned: bool, inplace: bool = False) -> Array:
            if aclnn:
                return aclnn(x)
            return call_elementwise(primitive.kernels[inplace].name, x, inplace=inplace)

        cpu_value = cpu_value or Forms(lambda x: value(convert.widen(x)))
        cpu_slope = cpu_slope or Forms(lambda x: slope(convert.widen(x)))
        cpu_curvature = cpu_curvature or Forms(
            lambda x: curvature(convert.widen(x), cpu_slope.long(x))
        )

        def bend(x: Array) -> Array:
            # Differentiated, the formula of the slope could overflow. Its primitive cannot.
            return curvature(x, tangent_p.bind(x, jnp.ones_like(x), order=2))

        def twist(x: Array) -> Array:
            return jax.jvp(bend, (x,), (jnp.ones_like(x),))[1]

        third_p = _derivative(f"{kernel.name}_third_tangent", twist)
        second_p = _derivative(f"{kernel.name}_second_tangent", bend, cpu_curvature, third_p)
        tangent_p = _derivative(f"{kernel.name}_tangent", slope, cpu_slope, second_p)

        primitive = self.primitive = Operator(
            kernel,
            lambda x: value(widen(x)).astype(x.dtype),
            cpu=functools.partial(evaluate, cpu_value),
            aclnn=launch,
            inplace=inplace,
        )
        primitive.def_jvp(lambda xs, dxs, order: tangent_p.bind(*xs, *dxs, order=order))

        self._name, self._inplace_name = kernel.name, f"inplace_{kernel.name}"
        self._plain = compiled(self._bind, self._name)
        self._default = self._plain(None)
        self._aliasing = compiled(self._bind_inplace, self._inplace_name)
        self._donating = compiled(self._bind_inplace, self._inplace_name, donate_argnums=0)

    def __call__(self, x: Any, implementation: Implementation) -> Array:
        if implementation is None and type(x) is ConcreteArray:  # Saves a tenth of a tiny call.
            return self._default(x)
        return self._plain(implementation)(as_array(self._name, x))

    def inplace(self, x: Any, implementation: Implementation) -> Array:
        x = as_array(self._inplace_name, x)
        # A NumPy array is not ours to overwrite, and an eager `grad` still needs a tracer's value.
        owned = isinstance(x, Array) and not isinstance(x, jax.core.Tracer)
        return (self._donating if owned else self._aliasing)(implementation)(x)

    def _bind(self, implementation: Implementation, x: Array) -> Array:
        return self.primitive.bind(*promote(self._name, x), implementation=implementation)

    def _bind_inplace(self, implementation: Implementation, x: Array) -> Array:
        (operand,) = promote(self._inplace_name, x)
        if not jnp.issubdtype(jnp.result_type(x), jnp.floating):
            raise TypeError(
                f"{self._inplace_name}: got dtype {jnp.result_type(x)}, which cannot hold the"
                f" result. Pass a floating-point array, or call {self._name}."
            )
        return self.primitive.bind(operand, implementation=implementation, inplace=True)


def _derivative(
    name: str, function: Unary, cpu: Forms | None = None, next_p: Formula | None = None
) -> Formula:
    """`function(x)` times some tangents, as one primitive. `next_p` is that of the next derivative.

    It is rounded once, and only `x` is kept for the backward pass.
    """

    def formula(x: Array, *factors: Array) -> Array:
        return functools.reduce(jnp.multiply, map(widen, factors), function(widen(x))).astype(
            x.dtype
        )

    def product_rule(operands: Sequence[Array], tangents: Sequence[Any], order: int) -> Array:
        assert next_p
        terms = [
            primitive.bind(*operands[:i], along, *operands[i + 1 :], order=order)
            if i
            else next_p.bind(*operands, along, order=order)
            for i, along in enumerate(tangents)
            if along is not None
        ]
        return functools.reduce(jnp.add, terms)

    primitive = Formula(name, formula, cpu=cpu and functools.partial(evaluate, cpu))
    primitive.def_jvp(product_rule if next_p else None)
    primitive.def_transpose(primitive)
    return primitive
