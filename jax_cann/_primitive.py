"""One factory that gives a formula every JAX transformation and every lowering.

The operands of these primitives have one floating-point dtype and one rank, and broadcast along
axes of size 1. A parameter named `axes` lists the axes that the primitive reduces, and one named
`axis` is the axis, counted from the end, along which it is not elementwise. All have the parameter
`order`, which counts up to two derivatives that the program takes. Only the CPU's forms see it.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jax_cann import _compat, _route
from jax_cann._aclnn.kernel import Kernel
from jax_cann._cpu.arithmetic import fence_products
from jax_cann._cpu.loops import Program

Form = Callable[..., Array]
Contract = Callable[[Sequence[Array], ShapedArray], Sequence[Array]]
FLOAT_DTYPES = tuple(map(jnp.dtype, ("float16", "bfloat16", "float32", "float64")))
KERNELS: list[Kernel] = []  # Of every `Operator`. Each has the name of its public function.


class Formula(Primitive):
    """A primitive that lowers to plain jnp, which XLA fuses with its neighbours.

    Args:
      formula: `(*operands, **params)`, for every back end. Tracing it gives the result's shape,
        sharding and varying axes.
      cpu: `(*operands, program, **params)`, a faster or more accurate form for the CPU. It returns
        None for operands that the formula serves as well.
      gpu: `(*operands, **params)`, likewise for NVIDIA GPUs.
      check: `(*avals, **params)`, raises for shapes or parameters that make no sense.
      params: the parameters, with their defaults.
    """

    settings: tuple[str, ...] = ("order",)  # The parameters that only choose how to compute.

    def __init__(
        self,
        name: str,
        formula: Form,
        *,
        cpu: Callable[..., Array | None] | None = None,
        gpu: Callable[..., Array | None] | None = None,
        check: Callable[..., None] | None = None,
        params: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(name)
        self.formula, self.cpu, self.gpu, self.check = formula, cpu, gpu, check
        self.defaults = {**(params or {}), "order": 0}
        self.def_impl(functools.partial(xla.apply_primitive, self))
        self.def_abstract_eval(self._abstract_eval)
        batching.primitive_batchers[self] = self._batch
        # JAX refuses a rule for a platform with no plugin, so the default rule serves `cann` too.
        for platform in None, "cpu", "cuda":
            mlir.register_lowering(self, self._lower, platform=platform)

    def bind(self, *operands: Any, **params: Any) -> Array:
        return super().bind(*_vary_alike(operands), **{**self.defaults, **params})

    def def_jvp(self, tangent: Callable[..., Array | None]) -> None:
        """Sets the derivative: `tangent(operands, tangents, **params)`.

        None stands for a tangent that is known to be zero, as an argument and as the result.
        `tangent` also gets `order`, to pass on to the primitives that it binds.
        """

        def rule(operands: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
            known = [None if isinstance(t, ad.Zero) else t for t in tangents]
            order = params["order"] = min(params["order"] + 1, 2)
            result = self.bind(*operands, **params)
            change = tangent(operands, known, order=order, **self.formula_params(params))
            if change is None:
                return result, ad.Zero(jax.typeof(result).to_tangent_aval())
            return result, change

        ad.primitive_jvps[self] = rule

    def def_transpose(self, transposed: "Formula", contract: Contract | None = None) -> None:
        """Sets the transpose: `transposed`, with the cotangent in the linear operand's place.

        That is summed along the axes on which the linear operand was broadcast. Given its type,
        `contract` may do some of those sums on the operands instead.
        """

        def rule(cotangent: Any, *operands: Any, **params: Any) -> list[Array | None]:
            if isinstance(cotangent, ad.Zero):
                return [None] * len(operands)
            (linear,) = filter(ad.is_undefined_primal, operands)
            known = [cotangent if x is linear else x for x in operands]
            contracted = contract(known, linear.aval) if contract else known
            result = transposed.bind(*contracted, **params)
            if result.shape != linear.aval.shape:
                result = terms_p.bind(result).sum(unit_axes(linear.aval), keepdims=True)
            return [result.astype(linear.aval.dtype) if x is linear else None for x in operands]

        ad.primitive_transposes[self] = rule

    def formula_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """The parameters that bear on the mathematics."""
        return {k: v for k, v in params.items() if k not in self.settings}

    def form(self, ctx: mlir.LoweringRuleContext, params: dict[str, Any]) -> Form:
        """The function of the operands that this equation lowers to."""
        program = Program(_compat.is_partitioned(ctx), _compat.is_exporting(ctx), params["order"])
        params = self.formula_params(params)
        forms: dict[tuple[str, ...], Any] = {
            ("cpu",): self.cpu and functools.partial(self.cpu, program=program),
            ("cuda",): self.gpu,
        }
        special = forms.get(_compat.platforms(ctx))

        def form(*operands: Array) -> Array:
            result = special and special(*operands, **params)
            return self.formula(*operands, **params) if result is None else result

        return form

    def _abstract_eval(self, *avals: ShapedArray, **params: Any) -> ShapedArray:
        first = avals[0]
        received = ", ".join(aval.str_short() for aval in avals)
        if first.dtype not in FLOAT_DTYPES or any(aval.dtype != first.dtype for aval in avals):
            raise TypeError(f"{self.name}: got {received}. Bind operands of one float dtype.")
        if any(aval.ndim != first.ndim for aval in avals):
            raise ValueError(f"{self.name}: got {received}. Bind operands of one rank.")
        params = self.formula_params(params)
        if self.check:
            self.check(*avals, **params)
        (result,) = jax.make_jaxpr(functools.partial(self.formula, **params))(*avals).out_avals
        return result.update(weak_type=all(aval.weak_type for aval in avals))

    def _batch(self, operands: Sequence[Array], dims: Sequence[Any], **params: Any) -> Any:
        # The largest mapped operand stays as it lies, since moving its axis would transpose it.
        mapped = [(x, dim) for x, dim in zip(operands, dims, strict=True) if dim is not None]
        largest, at = max(mapped, key=lambda pair: sum(n != 1 for n in pair[0].shape))
        reduced_before = sum(axis < at for axis in params.get("axes", ()))
        if "axes" in params:
            params["axes"] = tuple(axis + (axis >= at) for axis in params["axes"])
        if "axis" in params:
            params["axis"] -= at >= largest.ndim + params["axis"]
        aligned = [
            jnp.expand_dims(x, at) if dim is None else jnp.moveaxis(x, dim, at)
            for x, dim in zip(operands, dims, strict=True)
        ]
        result = self.bind(*aligned, **params)
        return result, at if result.ndim == largest.ndim else at - reduced_before

    def _lower(self, ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any) -> Any:
        form = self.form(ctx, params)
        # The abstract value has settled the sharding. The forms see bare shapes, and XLA
        # propagates the operands' shardings through them.
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            bare = [ShapedArray(aval.shape, aval.dtype) for aval in _compat.operand_avals(ctx)]
            rule = mlir.lower_fun(lambda *arrays: form(*arrays), multiple_results=False)
            return rule(ctx.replace(avals_in=bare), *operands)


class Operator(Formula):
    """A `Formula` that has an aclnn kernel too. Its parameter `implementation` picks the route.

    Args:
      aclnn: `(*operands, partitioned, **params)`, the formula in terms of `custom_call`.
        `partitioned` says that XLA may split the arrays over devices. It gets no empty operand.
      inplace: whether CANN has an in-place kernel, `inplace_<name>`. The parameter `inplace` then
        selects it, and is passed on to `aclnn`.
    """

    settings = (*Formula.settings, "implementation", "inplace")

    def __init__(
        self, kernel: Kernel, formula: Form, *, aclnn: Form, inplace: bool = False, **options: Any
    ) -> None:
        super().__init__(kernel.name, formula, **options)
        self.aclnn = aclnn
        self.kernels = [kernel]
        self.defaults["implementation"] = None
        if inplace:
            self.kernels.append(dataclasses.replace(kernel, name=f"inplace_{kernel.name}"))
            self.defaults["inplace"] = False
        KERNELS.extend(self.kernels)

    def kernel(self, params: dict[str, Any]) -> Kernel:
        return self.kernels[params.get("inplace", False)]

    def choose(
        self,
        avals: Sequence[ShapedArray],
        params: dict[str, Any],
        platforms: tuple[str, ...],
        exporting: bool = False,
    ) -> _route.Choice:
        _route.check_implementation(self.name, params["implementation"])
        return _route.choose(
            self.kernel(params),
            avals[0].dtype,
            params["implementation"],
            platforms,
            empty=any(0 in aval.shape for aval in avals),
            exporting=exporting,
        )

    def form(self, ctx: mlir.LoweringRuleContext, params: dict[str, Any]) -> Form:
        avals = _compat.operand_avals(ctx)
        choice = self.choose(avals, params, _compat.platforms(ctx), _compat.is_exporting(ctx))
        if choice.route == "error":
            error = _route.UnavailableError(
                f"{self.kernel(params).name}: implementation='aclnn' cannot run. {choice.reason}\n"
                "Leave `implementation` out to use the jnp lowering where there is no kernel."
                " `python -m jax_cann doctor` lists what can run."
            )
            error.platforms = _compat.platforms(ctx)
            raise error
        if choice.route == "jnp":
            return super().form(ctx, params)
        inplace = {"inplace": True} if params.get("inplace") else {}
        params = self.formula_params(params) | inplace
        return functools.partial(self.aclnn, partitioned=_compat.is_partitioned(ctx), **params)


def unit_axes(aval: ShapedArray) -> tuple[int, ...]:
    """The unsharded axes of size 1. XLA's library is slow on a sum that leaves out any of them."""
    sizes = zip(aval.shape, aval.sharding.spec, strict=True)
    return tuple(axis for axis, (n, mesh_axes) in enumerate(sizes) if n == 1 and mesh_axes is None)


def _vary_alike(operands: Sequence[Any]) -> Sequence[Any]:
    """Inside `shard_map`, makes all operands vary over the same mesh axes.

    The transpose of that cast is what sums a replicated operand's gradient across devices.
    """
    varying = [jax.typeof(x).mat.varying for x in operands]
    every = frozenset().union(*varying)
    return [
        lax.pcast(x, tuple(every - own), to="varying") if every - own else x
        for x, own in zip(operands, varying, strict=True)
    ]


# The identity, on products that are about to be summed. Its form sees the rank that `vmap` gives.
terms_p = Formula("terms", lambda x: x, cpu=lambda x, program: fence_products(x))
terms_p.def_jvp(lambda xs, dxs, order: terms_p.bind(*dxs))
terms_p.def_transpose(terms_p)
