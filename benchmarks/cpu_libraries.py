"""One Optax step on a two-layer model, written in Flax NNX and in Equinox.

Each imports its library when it runs, so that the other sections need none of them.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from jax import Array

sys.path.append(str(Path(__file__).parent.parent / "tests"))

Function = Callable[..., Any]


def _flax(activation: Function, weights: Sequence[Array], x: Array) -> Array:
    from flax_nnx import nnx

    first, second = (
        nnx.Linear(*w.shape, use_bias=False, kernel_init=lambda *_, w=w: w, rngs=nnx.Rngs(0))
        for w in weights
    )
    return nnx.Sequential(first, activation, second)(x)


def _equinox(activation: Function, weights: Sequence[Array], x: Array) -> Array:
    import equinox as eqx

    blank = (eqx.nn.Linear(*w.shape, use_bias=False, key=jax.random.key(0)) for w in weights)
    first, second = (
        eqx.tree_at(lambda layer: layer.weight, layer, w.T)
        for layer, w in zip(blank, weights, strict=True)
    )
    return jax.vmap(eqx.nn.Sequential([first, eqx.nn.Lambda(activation), second]))(x)


MODELS = {"Flax": _flax, "Equinox": _equinox}


def adam_step(
    model: Function, activation: Function, loss: Function, x: Array, y: Array, *weights: Array
) -> Any:
    import optax

    def objective(weights: Sequence[Array]) -> Array:
        return loss(model(activation, [w * len(w) ** -0.5 for w in weights], x), y)

    optimiser = optax.adam(1e-3, eps=1e-4)  # float16 cannot hold the default.
    value, gradients = jax.value_and_grad(objective)(weights)
    updates, state = optimiser.update(gradients, optimiser.init(weights))
    return value, optax.apply_updates(weights, updates), state
