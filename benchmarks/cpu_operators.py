"""Each operator as jax_cann has it, and as a user would type it in stock JAX and in torch."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jax_cann as jc

Shape = tuple[int, ...]
THRESHOLD = 0.01


@dataclasses.dataclass(frozen=True)
class Operator:
    name: str
    ours: Callable[..., Any]
    stock: Callable[..., Any]
    torch: Callable[..., Any]
    arity: int = 1

    def shapes(self, shape: Shape) -> list[Shape]:
        """Its operands' shapes. An odd last axis is made even for fatrelu_mul."""
        if self.name == "fatrelu_mul":
            shape = (*shape[:-1], shape[-1] + shape[-1] % 2)
        return [shape] * self.arity


def _fast_gelu_v2(x: Any) -> Any:
    """The published formula, in methods that JAX and torch both have."""
    sign = (x + 1e-12) / abs(x + 1e-12)
    return x * (sign * (-0.1444 * (abs(0.7071 * x).clip(max=1.769) - 1.769) ** 2 + 0.5) + 0.5)


def _stock_fatrelu_mul(x: Any) -> Any:
    gate, value = jnp.split(x, 2, axis=-1)
    return jnp.where(gate >= THRESHOLD, gate, 0) * value


def _torch_fatrelu_mul(x: Any) -> Any:
    gate, value = x.chunk(2, dim=-1)
    return gate.where(gate >= THRESHOLD, 0) * value


def _loss(name: str, ours: Callable[..., Any], typed: Callable[..., Any]) -> Operator:
    return Operator(name, ours, typed, typed, arity=2)


ERFC = Operator("erfc", jc.erfc, jax.scipy.special.erfc, lambda x: x.erfc())
SIGMOID = Operator("sigmoid", jc.sigmoid, jax.nn.sigmoid, lambda x: x.sigmoid())
GELU = Operator("fast_gelu_v2", jc.fast_gelu_v2, _fast_gelu_v2, _fast_gelu_v2)
FATRELU = Operator(
    "fatrelu_mul", lambda x: jc.fatrelu_mul(x, THRESHOLD), _stock_fatrelu_mul, _torch_fatrelu_mul
)
LOSS = _loss("mse_loss_out", jc.mse_loss_out, lambda x, y: ((x - y) ** 2).mean(0))
SCALAR_LOSS = _loss("mse_loss", jc.mse_loss, lambda x, y: ((x - y) ** 2).mean())
SQUARES = _loss(
    "mse_loss_out none", lambda x, y: jc.mse_loss_out(x, y, "none"), lambda x, y: (x - y) ** 2
)
OPERATORS = (ERFC, SIGMOID, GELU, FATRELU, LOSS)
