"""Trains a small classifier of handwritten digits that uses all five operators.

    python examples/train_digits.py
    python -m jax_cann simulate -- python examples/train_digits.py --route aclnn
    python -m jax_cann simulate -- python examples/train_digits.py --route device

The data is the UCI set of 8 x 8 digits by E. Alpaydin and C. Kaynak, as scikit-learn ships it.
"""

import argparse
import functools
import math
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jax_cann as jc

LAYERS = {"embed": (64, 64), "expand": (64, 128), "gate": (64, 64), "classify": (64, 10)}
BATCH = 64


def operators(route):
    """The five operators, each bound to its implementation on this route."""
    x = jax.ShapeDtypeStruct((2, 2), jnp.float32)
    arguments = {"erfc": [x], "sigmoid": [x], "fast_gelu_v2": [x], "fatrelu_mul": [x]}
    arguments["mse_loss_out"] = [x, x]
    plain = {name: getattr(jc, name) for name in arguments}
    if route != "aclnn":
        return types.SimpleNamespace(**plain)  # The default follows the data.

    # No chip has all five kernels, and "aclnn" is a demand. So ask before demanding.
    demanded, reasons = {}, {}
    for name, operator in plain.items():
        strict = functools.partial(operator, implementation="aclnn")
        (found,) = jc.explain(strict, *arguments[name]).operators
        if found.route == "staged":
            demanded[name] = strict
        else:
            reasons[name] = found.reason
    if not demanded:
        sys.exit(f"No aclnn kernel can run here. {reasons['erfc']}")
    print("on aclnn:", ", ".join(demanded))
    for name, reason in reasons.items():
        print(f"on jnp: {name}. {reason.splitlines()[0]}")
    return types.SimpleNamespace(**plain | demanded)


def predict(ops, params, image):
    """The ten class scores of one image."""

    def dense(name, h):
        weights, bias = params[name]
        return h @ weights + bias

    h = ops.fast_gelu_v2(dense("embed", image))
    gate = 0.5 * ops.erfc(-dense("gate", h) / math.sqrt(2))  # The normal distribution function.
    h = h + gate * ops.fatrelu_mul(dense("expand", h), 0.01)
    return ops.sigmoid(dense("classify", h) - math.log(9))  # Scores start near one in ten.


def initial_state(rng):
    """The parameters, Adam's two moments and its step count."""
    params = {
        name: (rng.normal(0, n**-0.5, (n, m)).astype(np.float32), np.zeros(m, np.float32))
        for name, (n, m) in LAYERS.items()
    }
    zeros = functools.partial(jax.tree.map, np.zeros_like, params)
    return params, zeros(), zeros(), np.float32(0)


def train_step(ops, state, images, labels):
    params, mean, square, count = state

    def loss_of(params):
        scores = jax.vmap(functools.partial(predict, ops, params))(images)
        return ops.mse_loss_out(scores, jax.nn.one_hot(labels, 10)).sum()

    loss, grads = jax.value_and_grad(loss_of)(params)
    count += 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, grads)
    rate = 3e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    params = jax.tree.map(lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-6), params, mean, square)
    return (params, mean, square, count), loss


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--route",
        choices=["jnp", "aclnn", "device"],
        default="jnp",
        help="jnp on the CPU, aclnn kernels staged from the CPU, or everything on the NPU",
    )
    parser.add_argument("--epochs", type=int, default=15)
    args = parser.parse_args()

    try:
        device = jax.devices("cann" if args.route == "device" else "cpu")[0]
    except RuntimeError as error:
        sys.exit(f"{error}\nRun `python -m jax_cann doctor` to see why there is no NPU.")
    put = functools.partial(jax.device_put, device=device)
    with jax.default_device(device):
        ops = operators(args.route)

    digits = load_digits()
    images, test_images, labels, test_labels = train_test_split(
        (digits.data / 16).astype(np.float32), digits.target.astype(np.int32), random_state=0
    )
    rng = np.random.default_rng(0)
    state = put(initial_state(rng))
    step = jax.jit(functools.partial(train_step, ops), donate_argnums=0)
    for epoch in range(1, args.epochs + 1):
        losses = []
        order = rng.permutation(len(images))
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            state, loss = step(state, put(images[batch]), put(labels[batch]))
            losses.append(loss)
        print(
            f"epoch {epoch:2}/{args.epochs}  loss {np.mean(jax.device_get(losses)):.6f}", flush=True
        )

    classify = jax.jit(jax.vmap(functools.partial(predict, ops), (None, 0)))
    guesses = np.asarray(classify(state[0], put(test_images))).argmax(1)
    baseline = np.mean(test_labels == np.bincount(labels).argmax())
    print(f"held-out accuracy {np.mean(guesses == test_labels):.1%}", end=" ")
    print(f"(always guessing the commonest digit: {baseline:.1%})")


if __name__ == "__main__":
    main()
