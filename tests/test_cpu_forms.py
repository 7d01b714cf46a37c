"""Every branch of the CPU forms gives the right answer."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_cann as jc
from cpu_programs import DTYPES, ELEMENTWISE, LARGE, plain_fatrelu_mul, with_gradient
from jax_cann._cpu.convert import narrow, widen


def small_integers(seed, shape, dtype):
    """Their sums are exact in float32, so one term lost or counted twice changes the result."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(jnp.dtype(dtype))


def assert_rounds_to(got, exact):
    assert got.shape == exact.shape
    expected = exact.astype(np.float32).astype(got.dtype)
    np.testing.assert_array_equal(np.asarray(got, np.float32), expected.astype(np.float32))


def test_bfloat16_conversions_match_numpy():
    high = np.arange(2**16, dtype=np.uint32) << 16
    low = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    y = (high[:, None] | low).view(np.float32)
    every = (high >> 16).astype(np.uint16).view(jnp.bfloat16)
    np.testing.assert_array_equal(np.asarray(jax.jit(widen)(every)).view(np.uint32), high)
    y = y[~np.isnan(y)]
    got = np.asarray(jax.jit(lambda y: narrow(y, every.dtype))(y))
    np.testing.assert_array_equal(got.view(np.uint16), y.astype(jnp.bfloat16).view(np.uint16))


@pytest.mark.parametrize(
    "function",
    [
        *ELEMENTWISE,
        jc.fatrelu_mul,
        lambda x: jc.mse_loss_out(x, 0.0),
        lambda x: jc.mse_loss_out(x, 0.0, "none"),
        lambda x: jc.mse_loss(x, 0.0),
    ],
)
def test_a_float32_nan_survives_a_fused_cast_to_bfloat16(function):
    """Rounding 0x7fffffff by addition would carry into the sign and give -0."""
    nans = np.resize(np.uint32([0x7FFF_FFFF, 0xFFFF_FFFF, 0x7F80_0001]), LARGE).view(np.float32)
    assert np.isnan(jax.jit(lambda x: function(x.astype(jnp.bfloat16)))(nans)).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [
        *(LARGE, (3, 7, 2 * 1031), (2**15, 2), (2 * 40_001,), (1, 8192), (600, 512)),
        *((1, 2 * 270_001), (40_009, 4), (1, 17_011, 8), (7001, 20)),  # Unequal shares.
    ],
    ids=str,
)
def test_fatrelu_mul_and_its_derivatives_are_correctly_rounded(shape, dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape).astype(jnp.dtype(dtype))
    x.flat[::101] = np.resize([0.25, np.nan, np.inf, -np.inf, -0.0], x.flat[::101].size)
    dy = rng.standard_normal((*shape[:-1], shape[-1] // 2)).astype(x.dtype)
    y, dx = jax.jit(with_gradient(lambda x: jc.fatrelu_mul(x, 0.25)))(x, dy)

    (gate, value), dy = np.split(x.astype(np.float64), 2, -1), dy.astype(np.float64)
    with np.errstate(invalid="ignore"):
        gated = np.where(gate >= 0.25, gate, 0)
        assert_rounds_to(y, gated * value)
        assert_rounds_to(
            dx, np.concatenate([np.where(gate >= 0.25, dy * value, 0), gated * dy], -1)
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2 * 270_001, 1), (1, None)),
        ((2 * 40_009, 2), (1, 0)),  # The long axis is that of the halves,
        ((2, 70_001), (1, 0)),  # follows it,
        ((70_001, 2), (0, 0)),  # or comes first.
        ((4,), (None, 0)),
    ],
    ids=str,
)
def test_a_mapped_fatrelu_mul_keeps_its_pairs_when_it_is_cut(shape, axes, dtype):
    count = 40_009 if axes[0] is None else shape[axes[0]]
    x, dx = (small_integers(seed, shape, dtype) for seed in range(2))
    threshold = small_integers(2, () if axes[1] is None else count, dtype)

    def derivatives(function, x, threshold, dx):
        y, pull_back = jax.vjp(lambda x: function(x, threshold), x)
        return y, jax.jvp(lambda x: function(x, threshold), (x,), (dx,))[1], *pull_back(y)

    def mapped(function):
        return jax.jit(jax.vmap(functools.partial(derivatives, function), (*axes, axes[0])))

    with jax.enable_x64():
        exact = mapped(plain_fatrelu_mul)(*(a.astype(np.float64) for a in (x, threshold, dx)))
    for got, expected in zip(mapped(jc.fatrelu_mul)(x, threshold, dx), exact, strict=True):
        assert_rounds_to(got, np.asarray(expected))


@pytest.mark.parametrize("inclusive", [True, False])
@pytest.mark.parametrize("threshold", [0.0, 2.0**-24, -1.0, 65504.0, 1e6, -1e6])
def test_every_float16_gate_falls_on_its_side_of_the_threshold(threshold, inclusive):
    gates = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = np.concatenate([gates, np.ones_like(gates)])
    with np.errstate(over="ignore", invalid="ignore"):
        limit = max(np.float16(threshold), -65504) if inclusive else np.float16(threshold)
        expected = np.where(gates >= limit if inclusive else gates > limit, gates, 0)
    for given in threshold, jnp.float32(threshold):  # Compiled in, and traced.
        got = jc.fatrelu_mul(x, given, inclusive=inclusive)
        np.testing.assert_array_equal(got, expected)


LOSS_SHAPES = [
    ((33, 5), (33, 5)),  # Small, with more rows than one chain of additions.
    ((1000,), (1000,)),
    ((64, 64), (64, 64)),
    ((7, 10_000), (7, 10_000)),  # One slab for each row.
    ((7, 10_001), (7, 10_001)),
    ((9, 8000), (9, 8000)),  # A few rows left, with no window.
    ((9, 70_001), (9, 70_001)),  # Those in two pieces.
    ((31, 2200), (31, 2200)),
    ((211, 2051), (211, 2051)),  # One window,
    ((4099, 17), (4099, 17)),  # and several.
    ((49, 1400), (49, 1400)),  # The largest overlap.
    ((96, 1024), (96, 1024)),  # No overlap.
    ((7001, 10), (7001, 10)),  # Flattened.
    ((70_001, 1), (70_001, 1)),
    ((70_001,), (70_001,)),
    ((13, 1801, 3), (13, 1801, 3)),
    ((7001, 1, 3), (7001, 1, 3)),
    ((23_003, 3), (1, 3)),  # A gradient in unequal shares.
    ((7001, 10), (1, 10)),  # Broadcast, in each direction.
    ((7001, 3), (7001, 1)),
    ((1, 1), (7001, 3)),
    ((13, 601, 3), (1, 1, 1)),
    ((2003, 10), (2003, 10)),  # Few enough for one thread.
    ((2003, 10), (1, 10)),
    ((20_001,), (20_001,)),
    ((301, 1), (1, 301)),
    ((1, 1, 40), (37, 53, 40)),
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shapes", LOSS_SHAPES, ids=str)
def test_the_loss_counts_each_term_once(shapes, dtype):
    scale = 1 if dtype == "float32" else 2**-4  # So that the sums fit.
    x, target = (small_integers(i, shape, dtype) * scale for i, shape in enumerate(shapes))
    difference = x.astype(np.float64) - target.astype(np.float64)

    @jax.jit
    def losses(x, target):
        total, gradient = jax.value_and_grad(jc.mse_loss)(x, target, "sum")
        return jc.mse_loss_out(x, target, "sum"), total, gradient

    over_rows, total, gradient = losses(x, target)
    assert_rounds_to(over_rows, np.square(difference).sum(0))
    assert_rounds_to(total, np.square(difference).sum())
    spread = tuple(axis for axis, n in enumerate(x.shape) if n == 1)
    assert_rounds_to(gradient, 2 * difference.sum(spread, keepdims=True))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    "shape",
    [(3, 211, 130), (2, 41, 2051), (5, 1501, 10), (7001, 10), (1001, 5), (601, 200)],
    ids=str,
)
def test_the_mapped_loss_and_its_tangent(shape, dtype):
    x, target, dx = (small_integers(seed, shape, dtype) for seed in range(3))
    loss = jax.vmap(lambda x, target: jc.mse_loss_out(x, target, "sum"))
    y, dy = jax.jit(lambda x, t, dx: jax.jvp(lambda x: loss(x, t), (x,), (dx,)))(x, target, dx)
    difference = x.astype(np.float64) - target.astype(np.float64)
    assert_rounds_to(y, np.square(difference).sum(1))
    assert_rounds_to(dy, (2 * difference * dx.astype(np.float64)).sum(1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((45, 4, 1019, 1), 1),
        ((134, 2, 16, 10), 1),
        ((255, 10, 95, 1), 2),
        ((120, 7, 250), 1),
        ((100, 90, 30), 2),
        ((70_001, 1), 0),
    ],
    ids=str,
)
def test_the_scalar_loss_is_mapped_over_any_axis_without_a_transposition(shape, axis, dtype):
    x, target = (small_integers(seed, shape, dtype) / 16 for seed in range(2))
    x, target = x.astype(jnp.dtype(dtype)), target.astype(jnp.dtype(dtype))
    losses = jax.jit(jax.vmap(lambda x, target: jc.mse_loss(x, target, "sum"), axis))
    squares = np.square(np.moveaxis(x.astype(np.float64) - target.astype(np.float64), axis, 0))
    assert_rounds_to(losses(x, target), squares.reshape(shape[axis], -1).sum(1))
    assert "stablehlo.transpose" not in losses.lower(x, target).as_text()


@pytest.mark.parametrize("dtype", DTYPES)
def test_infinity_and_nan_stay_in_their_columns_of_the_loss(dtype):
    x = np.ones((301, 256), jnp.dtype(dtype))
    x[250, 0], x[250, 1] = np.inf, np.nan  # Row 250 is in two slabs.
    assert_rounds_to(jc.mse_loss_out(x, 0.0), np.array([np.inf, np.nan] + [1.0] * 254))


@pytest.mark.parametrize("argument", [0, 1])
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_a_large_hessian_of_the_float16_loss(outer, argument):
    x, target = (small_integers(seed, 512, "float16") for seed in range(2))
    hessian = jax.jit(outer(jax.grad(jc.mse_loss), argument))(x, target)
    assert_rounds_to(hessian, (-1) ** argument * np.eye(512) / 256)


@pytest.mark.parametrize("row", [8, 10, 31, 32])
def test_the_float16_loss_of_sharded_short_rows(row):
    x, target = (small_integers(seed, (4000, row), "float16") for seed in range(2))
    rows = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
    loss = jc.mse_loss_out(*jax.device_put((x, target), rows), "sum")
    assert_rounds_to(loss, np.square(x.astype(np.float64) - target).sum(0))


def test_the_gradient_of_a_replicated_operand_is_replicated():
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        x = jax.device_put(np.ones(LARGE, np.float32), jax.P("rows"))
        gradient = jax.grad(lambda target: jc.mse_loss(x, target, "sum"))(jnp.zeros(LARGE))
    assert gradient.sharding.is_fully_replicated
    np.testing.assert_array_equal(gradient, -2)
