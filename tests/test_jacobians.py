"""Jacobians of Jacobians of a small network, in which one `x` meets many tangents."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_cann as jc
from cases import PRIMITIVES

ACTIVATIONS = [case for case in PRIMITIVES if case.function != "mse_loss_out"]
MODES = {"f": jax.jacfwd, "r": jax.jacrev}
every_activation = pytest.mark.parametrize("case", ACTIVATIONS, ids=str)


def arguments(case, dtype=np.float32, batch=4, inputs=2, width=6):
    rng = np.random.default_rng(0)
    hidden = width // 2 if case.function == "fatrelu_mul" else width
    shapes = (inputs, width), (hidden, inputs), (batch, inputs)
    # Eighths, so that even bfloat16 has the activation's operand exactly.
    *weights, x = (rng.integers(-8, 9, shape) / 8 for shape in shapes)
    return [w.astype(jnp.dtype(dtype)) for w in weights], x.astype(jnp.dtype(dtype))


def penalty_gradient(activation, modes):
    """The gradient, in the weights, of a loss with a penalty on a derivative in the inputs."""

    def network(weights, x):
        return activation(x @ weights[0]) @ weights[1]

    derivative = network
    for mode in modes:
        derivative = MODES[mode](derivative, 1)

    def loss(*args):
        return sum(jnp.square(jax.vmap(f, (None, 0))(*args)).sum() for f in (network, derivative))

    return jax.grad(loss)


def assert_matches(actual, case, modes, args, tolerance=2e-5):
    with jax.enable_x64():
        wide = jax.tree.map(lambda x: x.astype(np.float64), args)
        expected = jax.device_get(jax.jit(penalty_gradient(case.plain, modes))(*wide))
    for got, exact in zip(jax.device_get(jax.block_until_ready(actual)), expected, strict=True):
        assert got.dtype == args[1].dtype
        np.testing.assert_allclose(np.float64(got), exact, 0, tolerance * np.abs(exact).max())


@every_activation
@pytest.mark.parametrize("modes", ["f", "r", *map("".join, itertools.product("fr", "fr")), "rfr"])
def test_up_to_the_fourth_derivative(route, case, modes):
    args = arguments(case)
    with route.running(case, launches=None):
        gradient = jax.jit(penalty_gradient(case.operator(route.implementation), modes))
        actual = jax.block_until_ready(gradient(route.put(args[0]), *route.put(args[1:])))
    assert_matches(actual, case, modes, args)


@every_activation
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("modes", ["f", "rr"])
def test_16_bits(case, modes, dtype):
    args = arguments(case, dtype, inputs=2, width=4)
    actual = jax.jit(penalty_gradient(case.operator("jnp"), modes))(*args)
    assert_matches(actual, case, modes, args, 4 * float(jnp.finfo(dtype).eps))


@every_activation
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_a_sharded_batch(case, kind):
    weights, x = args = arguments(case)
    mesh = jax.make_mesh((2,), ("rows",), (kind,), devices=jax.devices("cpu")[:2])
    with jax.set_mesh(mesh):
        gradient = jax.jit(penalty_gradient(case.operator("jnp"), "rr"))
        compiled = gradient.lower(weights, sharded := jax.device_put(x, P("rows"))).compile()
        actual = compiled(weights, sharded)
    assert "all-gather" not in compiled.as_text()
    assert_matches(actual, case, "rr", args)


def test_float16_tangents_whose_product_overflows():
    def total(x):
        push = jax.vmap(lambda dx: jax.jvp(jc.sigmoid, (x,), (dx,))[1])
        return (push(jnp.full((4, 1), 1024, x.dtype)) * 1024).astype(jnp.float32).sum()

    expected = 4 * 1024**2 * -np.tanh(5) / 4 / np.cosh(5) ** 2
    np.testing.assert_allclose(jax.grad(total)(jnp.float16([10])), expected, 2**-10)


@pytest.mark.parametrize("case", [c for c in ACTIVATIONS if c.function != "fatrelu_mul"], ids=str)
def test_tangents_are_summed_before_they_meet_the_batch(case):
    batch, inputs, width = 64, 8, 128
    weights, x = arguments(case, batch=batch, inputs=inputs, width=width)
    text = jax.jit(penalty_gradient(case.operator("jnp"), "rr")).lower(weights, x).as_text()
    assert f"<{batch}x{inputs**2}x1x{width}xf32>" in text
    assert f"<{batch}x{inputs**2}x{inputs}x{width}xf32>" not in text


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_sum_of_products_that_are_constant_along_a_kept_axis(dtype):
    """jaxlib 0.10.2's library of sums leaves part of such a result unwritten."""
    scales = jnp.array([0.5, -0.25], dtype)

    def pushed(f):
        push = lambda x, scale: jax.jvp(f, (x,), (jnp.full_like(x, scale),))[1]  # noqa: E731
        return lambda x: jnp.square(jax.vmap(push, (None, 0))(x, scales)).sum(0)

    def pulled(f):
        def pull(x, scale):
            y, pull_back = jax.vjp(f, x)
            return pull_back(jnp.full_like(y, scale))[0]

        return lambda x: jnp.square(jax.vmap(pull, (None, 0))(x, scales)).sum(0)

    x = np.random.default_rng(0).uniform(-2, 2, (2, 3000)).astype(dtype)
    actual = jax.jit(pushed(pulled(pushed(lambda x: jc.mse_loss_out(x, 0.5)))))(x)
    # The loss's slope along a constant is the sum of the differences, and each step squares it.
    total, weight = (np.float64(x) - 0.5).sum(0), 0.5**2 + 0.25**2
    expected = np.broadcast_to(weight * (16 * weight**3 * total) ** 2, x.shape)
    np.testing.assert_allclose(actual, expected, 0, 8 * jnp.finfo(dtype).eps * expected.max())


def test_the_second_derivative_of_the_float16_loss_is_summed_in_float32():
    x = np.ones((20_000, 3), np.float16)

    def slope(target):
        return jax.grad(lambda x: jc.mse_loss(x, target, "sum"))(x).astype(jnp.float32).sum()

    np.testing.assert_array_equal(jax.jit(jax.grad(slope))(x[:1] / 2), [[-40_000] * 3])


def test_the_second_derivative_of_float16_fatrelu_mul_is_summed_in_float32():
    dxs = np.ones((20_000, 2), np.float16)
    dxs[::2] = 2**-11  # Added to 1, this would be lost.

    def total(x):
        push = jax.vmap(lambda dx: jax.jvp(jc.fatrelu_mul, (x,), (dx,))[1])
        return push(dxs).astype(jnp.float32).sum()

    expected = np.float64(dxs).sum(0).astype(np.float16)
    np.testing.assert_array_equal(jax.jit(jax.grad(total))(jnp.ones(2, "float16")), expected)


def test_the_second_derivative_over_mapped_thresholds_is_summed_in_float32():
    thresholds = np.resize(np.float16([0, 2]), 6000)  # The gate is open for half of them.

    def total(x):
        slopes = jax.vmap(jax.grad(lambda x, t: jc.fatrelu_mul(x, t)[0]), (None, 0))(x, thresholds)
        return slopes.astype(jnp.float32).sum()

    np.testing.assert_array_equal(jax.jit(jax.grad(total))(jnp.ones(2, "float16")), [3000, 3000])


@pytest.mark.parametrize("rows", [3, 9, 10])
def test_a_sum_over_tangents_can_be_transposed_again(rows):
    rng = np.random.default_rng(1)
    x, dxs = (rng.standard_normal(shape, np.float32) for shape in [(50,), (rows, 50)])
    dx = rng.standard_normal(50, np.float32)

    def pushed(x):
        return jax.vmap(lambda dx: jax.jvp(jc.sigmoid, (x,), (dx,))[1])(dxs)

    def both_ways(dx):
        pull_back = jax.vjp(pushed, x)[1]
        return pull_back(dxs)[0], *jax.linear_transpose(pull_back, dxs)((dx,))

    pulled, transposed = jax.jit(both_ways)(dx)
    curvature = -np.tanh(np.float64(x) / 2) / 4 / np.cosh(np.float64(x) / 2) ** 2
    np.testing.assert_allclose(pulled, curvature * np.square(np.float64(dxs)).sum(0), 1e-5)
    np.testing.assert_allclose(transposed, curvature * dxs * dx, 1e-5)
