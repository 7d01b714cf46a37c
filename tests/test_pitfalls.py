"""CANN's worked examples, the kernels' traps, and faults that users of similar packages met."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jax_cann as jc
from cases import assert_close

X = [[1, 2], [3, 4]]
HALF = [jnp.float16, jnp.bfloat16]


def test_erfc_example(route):
    expected = [[1, 0.157299], [0.004678, 0.000022]]
    assert_allclose(route.erfc(route.array([[0, 1], [2, 3]])), expected, atol=1e-6)
    assert_allclose(route.inplace_erfc(route.array([[0, 1], [2, 3]])), expected, atol=1e-6)


def test_sigmoid_example(route):
    expected = [[0.5, 0.7310586], [0.8807971, 0.9525741]]
    assert_allclose(route.sigmoid(route.array([[0, 1], [2, 3]])), expected, atol=1e-6)
    assert_allclose(route.inplace_sigmoid(route.array([[0, 1], [2, 3]])), expected, atol=1e-6)


@pytest.mark.usefixtures("ascend950")
def test_fast_gelu_example(route):
    x = np.linspace(-5, 5, 16, dtype=np.float32).reshape(2, 8)
    expected = jc.testing.fast_gelu_v2(x)
    error = np.abs(np.asarray(route.fast_gelu_v2(route.put(x))) - expected)
    relative = error / (np.abs(expected) + 1e-7)
    assert relative.mean() < 2**-13
    assert relative.max() < 10 * 2**-13


@pytest.mark.parametrize(
    ("reduction", "expected"), [(0, [[1, 0], [1, 4]]), (1, [1, 2]), (2, [2, 4])]
)
def test_mse_example_with_canns_codes(route, reduction, expected):
    x, target = route.array([[0, 1], [2, 3]]), route.array(np.ones((2, 2)))
    assert_array_equal(route.mse_loss_out(x, target, reduction), expected)


def test_vmap_does_not_reduce_the_mapped_axis(route):
    assert_array_equal(
        jax.vmap(route.mse_loss_out, (0, None))(route.array(X), route.array([0, 0])), [2.5, 12.5]
    )


@pytest.mark.parametrize("inclusive", [True, False])
def test_mapped_threshold_is_one_launch(route, inclusive):
    gated = functools.partial(route.fatrelu_mul, route.array([[1, 2, 3, 4]]), inclusive=inclusive)
    with route.launching("aclnnFatreluMul", launches=1):
        actual = np.asarray(jax.vmap(gated)(route.array([0, 1.5, 2])))
    assert_array_equal(actual, [[[3, 8]], [[0, 8]], [[0, 8 * inclusive]]])


def test_forward_mode(route):
    one = route.array(1)
    assert_allclose(jax.jit(lambda x: jax.jvp(route.erfc, (x,), (x,))[1])(one), -0.4151075, 1e-6)


@pytest.mark.parametrize(
    ("outer", "inner"), [*itertools.product([jax.jacfwd, jax.jacrev], repeat=2)]
)
def test_second_derivatives(route, outer, inner):
    assert_allclose(outer(inner(route.erfc))(route.array(1)), 0.8302150, 1e-6)
    assert_allclose(outer(inner(route.sigmoid))(route.array(1)), -0.0908577, 1e-6)


@pytest.mark.parametrize("linear", [0, 1])
def test_a_second_derivative_transposes_in_either_tangent(route, linear):
    one = route.array(1)

    def second(*tangents):
        def first(x):
            return jax.jvp(route.erfc, (x,), (tangents[linear],))[1]

        return jax.jvp(first, (one,), (tangents[1 - linear],))[1]

    (result,) = jax.linear_transpose(lambda v: second(v, 3 * one), one)(2 * one)
    assert_allclose(result, 6 * 0.8302150, 1e-6)


def test_sigmoid_gradient_in_the_tails(route):
    slope = jax.vmap(jax.grad(route.sigmoid))
    assert_allclose(slope(route.array([20, -20])), 2.0611536e-9, 1e-6)
    assert_allclose(np.float32(slope(route.array([8], jnp.bfloat16))), 3.3524e-4, 2**-8)


def test_erfc_in_the_tail(route):
    expected = [1.5417258e-8, 1.5374598e-12, 4.1370317e-37]
    assert_allclose(route.erfc(route.array([4, 5, 9])), expected, 1e-6)


@pytest.mark.usefixtures("ascend950")
@pytest.mark.parametrize("name", ["erfc", "sigmoid", "fast_gelu_v2"])
def test_derivatives_of_high_order_vanish_far_out(route, name):
    derivative = jax.grad(getattr(route, name))
    for _ in range(3):
        derivative = jax.grad(derivative)
        far = route.array([200, -200, 3e38, -3e38, np.inf, -np.inf])
        assert_array_equal(jax.jit(jax.vmap(derivative))(far), 0)


@pytest.mark.usefixtures("ascend950")
class TestFastGelu:
    def test_negative_side(self, route):
        actual = route.fast_gelu_v2(route.array([1, -1, -2.4, -3, 3]))
        assert_allclose(actual, [0.83717, -0.16283, -0.00179457, 0, 3], 5e-5)

    def test_no_nan_but_from_nan(self, route):
        actual = route.fast_gelu_v2(route.array([-1e-12, 0, np.inf, -np.inf, np.nan]))
        assert_allclose(actual, [-5.4812e-13, 0, np.inf, 0, np.nan], 1e-5)

    def test_slope_at_zero_is_the_right_hand_one(self, route):
        slopes = jax.vmap(jax.grad(route.fast_gelu_v2))(route.array([0, -0.0, -1e-9]))
        assert_allclose(slopes, [0.5481, 0.5481, 0.4519], 1e-4)

    def test_bfloat16_is_rounded_once(self, route):
        x = np.linspace(-2.4, 3, 500).astype(jnp.bfloat16)
        actual = np.float64(route.fast_gelu_v2(route.put(x)))
        assert_allclose(actual, jc.testing.fast_gelu_v2(x), 2**-8 * 1.02)


def test_half_precision_mean_does_not_overflow_on_the_way(route):
    x = route.array([300, 0, 0, 0], jnp.float16)
    assert route.mse_loss_out(x, 0) == 22496
    assert route.mse_loss(x.reshape(2, 2), 0) == 22496


def test_true_overflow_is_not_hidden(route):
    x, target = route.array([300], jnp.float16), route.array([0], jnp.float16)
    assert_array_equal(route.mse_loss_out(x, target, "none"), [np.inf])


def test_empty_batch_is_written(route):
    empty = route.array(np.zeros((0, 3)))
    assert_array_equal(route.mse_loss_out(empty, empty, "mean"), [np.nan] * 3)
    assert_array_equal(route.mse_loss_out(empty, empty, "sum"), [0] * 3)


def test_both_operands_of_the_loss_broadcast(route):
    rng = np.random.default_rng(0)
    for shapes in [[(4, 1, 3), (5, 1)], [(2, 1) * 4 + (2,), (1, 2) * 4 + (2,)], [(1, 3), (6, 3)]]:
        x, target = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
        for reduction in ("none", "mean"):
            actual = route.mse_loss_out(*route.put([x, target]), reduction)
            assert_close(actual, jc.testing.mse_loss_out(x, target, reduction))


def test_ties_at_the_threshold(route):
    x = route.array([[0.5, 0.75, 2, 2]])
    assert_array_equal(route.fatrelu_mul(x, 0.5), [[1, 1.5]])
    assert_array_equal(route.fatrelu_mul(x, 0.5, inclusive=False), [[0, 1.5]])


@pytest.mark.parametrize("dtype", HALF)
@pytest.mark.parametrize("inclusive", [True, False])
def test_threshold_against_every_gate(route, dtype, inclusive):
    info = jnp.finfo(dtype)
    gates = np.arange(2**16, dtype=np.uint16).view(dtype)
    if dtype == jnp.bfloat16:  # XLA flushes these subnormals.
        gates = gates[~(np.abs(gates.astype(np.float32)) < float(info.tiny))]
    x = np.stack([gates, np.ones_like(gates)], -1)
    gated = jax.jit(functools.partial(route.fatrelu_mul, inclusive=inclusive))
    for threshold in [0, -0.0, 0.1, -0.1, 1, -2, info.tiny, -info.tiny, info.max, info.min]:
        expected = jc.testing.fatrelu_mul(x, threshold, inclusive=inclusive)
        traced = gated(route.put(x), route.array(float(threshold)))
        assert_array_equal(np.float64(traced), expected)


def test_threshold_is_rounded_to_the_input(route):
    for dtype in HALF:  # 0.1 rounds down in float16 and up in bfloat16.
        x = route.array([0.1, 1], dtype)
        for threshold in (0.1, np.float32(0.1), route.array([[0.1]])):
            assert route.fatrelu_mul(x, threshold)[0] == x[0]
            assert route.fatrelu_mul(x, threshold, inclusive=False)[0] == 0


def test_threshold_beyond_the_dtype(route):
    x = route.array([-np.inf, -6e4, 6e4, 1, 1, 1], jnp.float16)
    assert_array_equal(route.fatrelu_mul(x, -1e9), [0, -6e4, 6e4])
    assert_array_equal(route.fatrelu_mul(x, 1e9), [0, 0, 0])


def test_threshold_has_no_gradient(route):
    x = route.array([1, 2, 3, 4])
    assert jax.grad(lambda t: route.fatrelu_mul(x, t).sum())(route.array(1.5)) == 0


@pytest.mark.parametrize(
    ("shape", "launches"),
    [
        ((3, 1024), 1),
        ((3, 1026), 1),
        ((3, 22016), 1),
        ((2, 2, 27648), 1),
        ((2 * 7919,), 1),
        ((200_000, 2), 1),
        ((400_001, 6), 3),
    ],
)
def test_shapes_beyond_the_fatrelu_kernel(route, shape, launches):
    x = np.random.default_rng(0).normal(size=shape).astype(jnp.bfloat16)
    with route.launching("aclnnFatreluMul", launches):
        assert_close(
            route.fatrelu_mul(route.put(x), 0.01), jc.testing.fatrelu_mul(x, 0.01), x.dtype
        )


@pytest.mark.parametrize("name", ["erfc", "sigmoid"])
class TestInplace:
    def test_eager_call_takes_over_the_buffer(self, route, name):
        x = route.array(np.linspace(-2, 2, 64)) + 0
        expected, address = getattr(jc.testing, name)(np.array(x)), x.unsafe_buffer_pointer()
        y = getattr(route, f"inplace_{name}")(x)
        assert_close(y, expected)
        assert x.is_deleted()
        assert y.unsafe_buffer_pointer() == address

    def test_a_value_that_is_still_needed_survives(self, route, name):
        inplace, reference = getattr(route, f"inplace_{name}"), getattr(jc.testing, name)
        values = np.linspace(-2, 2, 64, dtype=np.float32)
        x = route.put(values)
        assert_close(jax.jit(lambda x: inplace(x) + x)(x), reference(values) + values)
        jax.grad(lambda x: inplace(x).sum())(x).block_until_ready()
        assert_array_equal(x, values)

    def test_numpy_input_is_left_alone(self, route, name):
        x = np.linspace(-2, 2, 4096, dtype=np.float32)
        with jax.default_device(route.device):
            assert_close(getattr(route, f"inplace_{name}")(x), getattr(jc.testing, name)(x))
        assert_array_equal(x, np.linspace(-2, 2, 4096, dtype=np.float32))
