"""Tells how a function would run, without running it."""

import collections
import dataclasses
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jax_cann import _compat, _device
from jax_cann._primitive import Operator
from jax_cann._route import UnavailableError


@dataclasses.dataclass(frozen=True)
class OperatorRoute:
    """One use of an operator.

    Attributes:
      route: "jnp", "staged" or "device", or "error" if compiling the function would fail.
    """

    name: str
    operands: str
    route: str
    reason: str


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` found. It prints as a report.

    Attributes:
      launches: on the `cann` device, the name of each launch. A loop's body counts once.
      host_fallbacks: on the `cann` device, the operations that would run on the CPU.
    """

    platform: str
    operators: tuple[OperatorRoute, ...]
    launches: tuple[str, ...] = ()
    host_fallbacks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        lines = []
        for use, count in collections.Counter(self.operators).items():
            times = f" x{count}" if count > 1 else ""
            lines.append(f"{use.name}({use.operands}){times}: {use.route}")
            lines.append(textwrap.indent(use.reason, "  "))
        if not lines:
            lines.append("no jax_cann operators")
        if self.launches or self.host_fallbacks:
            lines += [
                _tally("launches", self.launches),
                _tally("host fallbacks", self.host_fallbacks),
            ]
        return f"On {self.platform}:\n" + textwrap.indent("\n".join(lines), "  ")


def explain(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """Which route each operator in `fn(*args, **kwargs)` takes, and why. `fn` is only traced.

    Args:
      fn: anything that `jax.jit` takes, or a jitted function.
      args, kwargs: arrays or `jax.ShapeDtypeStruct`s. Where they live decides the platform.
    """
    jitted = fn if isinstance(fn, jax.stages.Wrapped) else jax.jit(fn)
    traced = jitted.trace(*args, **kwargs)
    plan = _device.Summary((), ())
    try:
        lowered = traced.lower()
    except UnavailableError as error:
        platforms = error.platforms
    else:
        platforms = _compat.lowered_platforms(lowered)
        if platforms == ("cann",):
            plan = _device.summarise(lowered.compiler_ir())
    uses = tuple(_route_of(equation, platforms) for equation in _operators(traced.jaxpr.jaxpr))
    return Explanation(platforms[0], uses, plan.launches, plan.host_fallbacks)


def _operators(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for equation in jaxpr.eqns:
        if isinstance(equation.primitive, Operator):
            yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _operators(inner)


def _route_of(equation: Any, platforms: tuple[str, ...]) -> OperatorRoute:
    avals = [operand.aval for operand in equation.invars]
    choice = equation.primitive.choose(avals, equation.params, platforms)
    name = equation.primitive.kernel(equation.params).name
    operands = ", ".join(f"{aval.dtype}[{','.join(map(str, aval.shape))}]" for aval in avals)
    return OperatorRoute(name, operands, choice.route, choice.reason)


def _tally(label: str, names: tuple[str, ...]) -> str:
    counts = ", ".join(f"{name} x{n}" for name, n in collections.Counter(names).most_common())
    return f"{label}: {len(names)}" + (f" ({counts})" if names else "")
