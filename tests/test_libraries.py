"""The operators as activations and losses in Flax NNX, Equinox and Optax."""

import functools
import importlib.resources
import typing

import chex
import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import jax_cann as jc
from cases import PRIMITIVES, assert_close
from flax_nnx import nnx

activations = pytest.mark.parametrize(
    "case", [case for case in PRIMITIVES if case.function != "mse_loss_out"], ids=str
)
X, Y = np.random.default_rng(0).normal(size=(2, 16, 4)).astype(np.float32)
assert_same = functools.partial(chex.assert_trees_all_close, rtol=1e-4, atol=1e-6)


def plain_loss(x, target):
    return optax.squared_error(x, target).mean()


@activations
def test_flax(route, case):
    def gradients(activation, loss):
        rngs, width = nnx.Rngs(0), case.shapes((8,))[0][0]
        model = nnx.Sequential(
            nnx.Linear(4, width, rngs=rngs), activation, nnx.Linear(8, 4, rngs=rngs)
        )
        nnx.update(model, route.put(nnx.state(model)))
        step = nnx.jit(nnx.grad(lambda model, x, y: loss(model(x), y)))
        return jax.device_get(step(model, *route.put([X, Y])))

    with route.running(case):
        actual = gradients(case.operator(route.implementation), route.mse_loss)
    assert_same(actual, gradients(case.plain, plain_loss))


def test_a_flax_parameter_is_an_array():
    assert_close(jc.sigmoid(nnx.Param(jax.numpy.asarray(X))), jc.testing.sigmoid(X))


@activations
def test_equinox(route, case):
    def gradients(activation, loss):
        key = jax.random.key(0)
        if case.shapes(()):  # An MLP maps its activation over scalars.
            model = eqx.nn.MLP(4, 4, 8, 1, activation, key=key)
        else:
            model = eqx.nn.Sequential([eqx.nn.Linear(4, 8, key=key), eqx.nn.Lambda(activation)])
        step = eqx.filter_jit(eqx.filter_grad(lambda model, x, y: loss(jax.vmap(model)(x), y)))
        return jax.device_get(jax.tree.leaves(step(model, *route.put([X, Y]))))

    with route.running(case):
        actual = gradients(case.operator(route.implementation), route.mse_loss)
    assert_same(actual, gradients(case.plain, plain_loss))


def test_optax(route):
    def train(loss):
        optimiser = optax.adam(0.1)

        @jax.jit
        def step(weights, state):
            value, gradient = jax.value_and_grad(lambda w: loss(X @ w, Y))(weights)
            update, state = optimiser.update(gradient, state)
            return optax.apply_updates(weights, update), state, value

        weights = route.array(np.eye(4))
        state, curve = optimiser.init(weights), []
        for _ in range(10):
            weights, state, value = step(weights, state)
            curve.append(float(value))
        return curve

    with route.launching("aclnnMseLossOut", launches=10):
        curve = train(route.mse_loss)
    assert curve[-1] < curve[0] / 1.5
    assert_same(curve, train(plain_loss))


def test_the_package_is_typed():
    assert importlib.resources.files(jc).joinpath("py.typed").is_file()
    for case in PRIMITIVES:
        assert typing.get_type_hints(getattr(jc, case.function))["return"] is jax.Array
