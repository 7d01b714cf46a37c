"""What the operators of one elementwise argument share."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_cann import _gpu
from jax_cann._aclnn.custom_call import call_elementwise
from jax_cann._aclnn.kernel import Kernel
from jax_cann._compat import ConcreteArray
from jax_cann._cpu import convert
from jax_cann._cpu.elementwise import Forms, Unary, evaluate
from jax_cann._ops.arguments import as_array, compiled, promote, widen
from jax_cann._ops.derivatives import Curvature, tangent_primitive
from jax_cann._primitive import Operator
from jax_cann._route import Implementation


class Elementwise:
    """The primitive of `f`, with its derivatives of every order, and the calls that bind it.

    Args:
      value, slope: f and f', on float32 or float64.
      curvature: `(x, f'(x))` to `f''(x)`. Higher derivatives differentiate it, so it must stay
        finite for every x but NaN.
      cpu_value, cpu_slope, cpu_curvature: f, f' and f'' for the CPU.
      gpu: f or some of its derivatives for NVIDIA GPUs, by their order.
      aclnn: f in terms of the kernel, where that is more than one plain call.
      inplace: whether CANN has an in-place kernel too.
    """

    def __init__(
        self,
        kernel: Kernel,
        value: Unary,
        slope: Unary,
        curvature: Curvature,
        *,
        cpu_value: Forms | None = None,
        cpu_slope: Forms | None = None,
        cpu_curvature: Forms | None = None,
        gpu: dict[int, Unary] | None = None,
        aclnn: Unary | None = None,
        inplace: bool = False,
    ) -> None:
        def launch(x: Array, *, partitioned: bool, inplace: bool = False) -> Array:
            if aclnn:
                return aclnn(x)
            return call_elementwise(primitive.kernels[inplace].name, x, inplace=inplace)

        on_gpu = functools.partial(_gpu.evaluate, gpu or {})
        cpu_value = cpu_value or Forms(lambda x: value(convert.widen(x)))
        tangent_p = tangent_primitive(
            kernel.name, slope, curvature, cpu_slope, cpu_curvature, on_gpu
        )
        primitive = self.primitive = Operator(
            kernel,
            lambda x: value(widen(x)).astype(x.dtype),
            cpu=functools.partial(evaluate, cpu_value),
            gpu=on_gpu,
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
