"""Trains a small transformer on the cann device and on the CPU, and compares the loss curves.

The feed-forward layers are gated by `fatrelu_mul`. The task is to repeat a sequence of random
tokens after a separator, which only attention can learn. Without an NPU:

    python -m jax_cann simulate -- python examples/transformer.py
"""

import argparse
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_cann as jc

VOCABULARY, SPAN, WIDTH, HEADS, HIDDEN = 12, 6, 32, 4, 64
SEPARATOR = VOCABULARY - 1
Tree = Any


def initial_state(layers: int) -> Tree:
    """Parameters and Adam's moments, made on the host so that every device starts alike."""
    rng = np.random.default_rng(0)

    def matrix(rows: int, columns: int) -> np.ndarray:
        return (rng.standard_normal((rows, columns)) / np.sqrt(rows)).astype(np.float32)

    params = {
        "tokens": matrix(VOCABULARY, WIDTH),
        "positions": matrix(2 * SPAN, WIDTH),
        "layers": [
            {
                "qkv": matrix(WIDTH, 3 * WIDTH),
                "out": matrix(WIDTH, WIDTH),
                "up": matrix(WIDTH, 2 * HIDDEN),
                "down": matrix(HIDDEN, WIDTH),
            }
            for _ in range(layers)
        ],
        "head": matrix(WIDTH, VOCABULARY),
    }
    zeros = jax.tree.map(np.zeros_like, params)
    return params, zeros, zeros, np.float32(0)


def batch(rng: np.random.Generator, size: int = 16) -> np.ndarray:
    span = rng.integers(SEPARATOR, size=(size, SPAN))
    return np.hstack([span, np.full((size, 1), SEPARATOR), span]).astype(np.int32)


def normalise(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def attend(layer: Tree, x: jax.Array) -> jax.Array:
    size, length, _ = x.shape
    q, k, v = jnp.unstack((x @ layer["qkv"]).reshape(size, length, 3, HEADS, -1), axis=2)
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -1e9))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ layer["out"]


def loss_of(params: Tree, tokens: jax.Array) -> jax.Array:
    """The cross-entropy of the repeated half."""
    x = params["tokens"][tokens[:, :-1]] + params["positions"][None]
    for layer in params["layers"]:
        x += attend(layer, normalise(x))
        x += jc.fatrelu_mul(normalise(x) @ layer["up"]) @ layer["down"]
    log_p = jax.nn.log_softmax(normalise(x[:, SPAN:]) @ params["head"])
    return -jnp.take_along_axis(log_p, tokens[:, SPAN + 1 :, None], axis=-1).mean()


@functools.partial(jax.jit, donate_argnums=0)
def train_step(state: Tree, tokens: jax.Array) -> tuple[Tree, jax.Array]:
    params, mean, square, step = state
    loss, grads = jax.value_and_grad(loss_of)(params, tokens)
    step += 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
    square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, grads)
    rate = 5e-3 * jnp.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    params = jax.tree.map(lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-6), params, mean, square)
    return (params, mean, square, step), loss


def train(device: jax.Device, steps: int, layers: int = 2) -> np.ndarray:
    rng = np.random.default_rng(1)
    state, losses = jax.device_put(initial_state(layers), device), []
    for step in range(steps):
        state, loss = train_step(state, jax.device_put(batch(rng), device))
        losses.append(loss)
        if step % 10 == 0 or step == steps - 1:
            print(f"{device}  step {step:3}  loss {loss:.4f}", flush=True)
    return np.array(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=60)
    steps = parser.parse_args().steps
    on_npu = train(jax.devices("cann")[0], steps)
    on_cpu = train(jax.devices("cpu")[0], steps)
    print(f"Guessing would score {np.log(SEPARATOR):.4f}.")
    print(f"The two curves differ by at most {np.abs(on_npu - on_cpu).max():.1e}.")


if __name__ == "__main__":
    main()
