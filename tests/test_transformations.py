"""Every primitive under JAX's transformations and settings, against the plain formulas."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_cann as jc
from cases import CASES, PRIMITIVES, assert_close

every_primitive = pytest.mark.parametrize("case", PRIMITIVES, ids=str)


# Each transformation takes a function of some arrays to one array, and returns another.
def scalar(f):
    return lambda *args: jnp.sin(f(*args)).sum()


def grad(f, argument=0):
    return lambda *args: jax.grad(scalar(f), argument % len(args))(*args)


def jvp(f, argument=0):
    def pushed(*args):
        i = argument % len(args)
        of_one = lambda x: f(*args[:i], x, *args[i + 1 :])  # noqa: E731
        value, change = jax.jvp(of_one, (args[i],), (jnp.cos(args[i]),))
        return value + change

    return pushed


def vjp(f):
    def pulled(*args):
        value, pull = jax.vjp(f, *args)
        return value + sum(gradient.mean() for gradient in pull(jnp.cos(value)))

    return pulled


def linearize(f):
    def pushed(*args):
        value, push = jax.linearize(f, *args)
        return value + push(*map(jnp.cos, args))

    return pushed


def hessian(f):
    return lambda *args: jax.hessian(scalar(f))(*args).reshape(args[0].size, -1).sum(0)


def vmap(f, axis=0, argument=None):
    def mapped(*args):
        axes = [
            axis if argument is None or i == argument % len(args) else None
            for i in range(len(args))
        ]
        stacked = [
            x if a is None else jnp.stack([x, -x, 0.7 * x], a)
            for x, a in zip(args, axes, strict=True)
        ]
        return jnp.tensordot(jnp.array([0.5, 0.3, -0.2]), jax.vmap(f, axes)(*stacked), 1)

    return mapped


def scan(f):
    def scanned(x, *rest):
        return lax.scan(lambda x, _: (0.8 * x, f(x, *rest)), x, length=2)[1].mean(0)

    return scanned


def cond(f):
    return lambda *args: lax.cond(args[0].sum() < 1e3, f, lambda *args: -f(*args), *args)


def while_loop(f):
    def looped(*args):
        body = lambda state: (state[0] + 1, 0.5 * state[1] + f(*args))  # noqa: E731
        return lax.while_loop(lambda state: state[0] < 2, body, (0, f(*args)))[1]

    return looped


REVERSE = [grad, vjp, hessian]
OTHERS = [jax.jit, jax.checkpoint, jvp, linearize, vmap, scan, cond]


def compare(route, case, stack, shape=(3, 2), seed=0):
    """`stack` lists the transformations from the inside out."""
    ours, plain = case.operator(route.implementation), case.plain
    for transform in stack:
        ours, plain = transform(ours), transform(plain)
    args = case.operands(shape, seed=seed)
    with jax.enable_x64(True):
        expected = np.asarray(jax.jit(plain)(*(x.astype(np.float64) for x in args)))
    with route.running(case, launches=None):
        actual = np.asarray(jax.jit(ours)(*route.put(args)))
    np.testing.assert_allclose(actual, expected, 2e-4, 2e-5 * max(1, np.abs(expected).max()))


@every_primitive
@pytest.mark.parametrize("transform", [*REVERSE, *OTHERS, while_loop], ids=lambda t: t.__name__)
def test_each_transformation_and_its_derivative(route, case, transform):
    compare(route, case, [transform, jvp if transform is while_loop else grad])


@pytest.mark.parametrize("seed", range(40))
def test_random_stacks_of_transformations(route, seed):
    rng = np.random.default_rng(seed)
    case = CASES[seed % len(CASES)]
    shape = tuple(rng.integers(2, 4, rng.integers(1, 4)).tolist())
    stack = []
    for transform in rng.choice([grad, vjp, *OTHERS], rng.integers(2, 4)):
        options = {}
        if transform in (grad, jvp, vmap):
            options["argument"] = int(rng.integers(2))
        if transform is vmap:
            options["axis"] = int(rng.choice([0, -1]))
        stack.append(functools.partial(transform, **options))
    compare(route, case, stack + [while_loop] * (seed % 5 == 0), shape, seed)


@pytest.mark.parametrize("seed", range(33))
def test_random_shapes_dtypes_and_mapped_axes(route, seed):
    rng = np.random.default_rng(seed)
    case = CASES[seed % len(CASES)]
    dtype = rng.choice([jnp.float16, jnp.bfloat16, jnp.float32])
    shape = tuple(rng.choice([1, 2, 3, 7, 33], rng.integers(1, 4)).tolist())
    members = [case.operands(shape, dtype, seed=member) for member in range(3)]
    axes = [int(rng.integers(x.ndim + 1)) for x in members[0]]
    args = [np.stack(c, axis) for c, axis in zip(zip(*members, strict=True), axes, strict=True)]

    def value_and_gradient(*args):
        value, pull = jax.vjp(case.operator(route.implementation), *args)
        return value, pull(jnp.ones_like(value))[0]

    with route.running(case):
        value, gradient = jax.jit(jax.vmap(value_and_gradient, axes))(*route.put(args))
        assert_close(value, np.stack([case.reference(*m) for m in members]), dtype)
        assert_close(gradient, np.stack([case.gradients(1.0, *m)[0] for m in members]), dtype)


@every_primitive
def test_transposing_a_tangent_that_vmap_broadcast(route, case):
    def through(f):
        def pushed(x, *rest):
            push = lambda dx, x: sum(jax.jvp(lambda x: f(x, *rest), (x,), (dx,)))  # noqa: E731
            return jax.vmap(push, (None, 0))(jnp.cos(x), jnp.stack([x, 2 * x]))

        return pushed

    compare(route, case, [through, grad])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("case", [c for c in PRIMITIVES if c.function != "mse_loss_out"], ids=str)
def test_vmap_leaves_its_axis_where_it_is(case, axis):
    """Equinox maps over the last axis of a product, so a moved axis would cost a transpose."""
    members = [case.operands((260, 64), seed=seed) for seed in range(5)]
    x = np.stack([x for (x,) in members], axis)

    def value_and_gradient(x):
        value, pull = jax.vjp(jax.vmap(case.operator(None), axis, axis), x)
        return value, *pull(jnp.ones_like(value))

    assert "transpose[" not in str(jax.make_jaxpr(value_and_gradient)(x))
    value, gradient = jax.jit(value_and_gradient)(x)
    assert_close(value, np.stack([case.reference(*m) for m in members], axis))
    assert_close(gradient, np.stack([case.gradients(1.0, *m)[0] for m in members], axis))


def test_gradient_under_a_mapped_threshold(route):
    x, thresholds = route.array([1, 2, 3, 4]), route.array([0, 1.5])
    total = lambda x: jax.vmap(route.fatrelu_mul, (None, 0))(x, thresholds).sum()  # noqa: E731
    assert_close(jax.grad(total)(x), [3, 8, 1, 4])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_eval_shape_needs_no_kernel(case):
    args = case.operands((3, 2), jnp.float64)
    with jax.enable_x64(True):
        result = jax.eval_shape(case.operator("aclnn"), *args)
    assert (result.shape, result.dtype) == (np.shape(case.reference(*args)), np.float64)


@every_primitive
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32])
@pytest.mark.parametrize(
    "setting",
    [
        jax.disable_jit,
        lambda: jax.enable_x64(True),
        lambda: jax.debug_nans(True),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.numpy_rank_promotion("raise"),
    ],
    ids=["disable_jit", "x64", "debug_nans", "strict_dtypes", "strict_ranks"],
)
def test_settings(route, case, dtype, setting):
    args = case.operands((5, 3), dtype)
    operator = case.operator(route.implementation)
    with setting(), route.running(case, launches=None):
        value, pull = jax.vjp(operator, *route.put(args))
        assert_close(value, case.reference(*args), dtype)
        assert_close(pull(jnp.ones_like(value))[0], case.gradients(1.0, *args)[0], dtype)
        first = jax.grad(lambda *args: operator(*args).sum())
        second = jax.grad(lambda *args: first(*args).sum())(*route.put(args))
        chex.assert_tree_all_finite(second)


def test_debug_nans_finds_a_true_nan(route):
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="mse_loss_out"):
        route.mse_loss_out(route.array([np.inf]), route.array([np.inf]))


def test_the_loss_obeys_strict_promotion():
    x = jnp.ones((3, 2))
    with jax.numpy_rank_promotion("raise"):
        assert jc.mse_loss(x, 0.0) == jc.mse_loss(x, 2 * x[:1]) == 1
        with pytest.raises(ValueError, match=r"mse_loss_out: .*rank_promotion"):
            jc.mse_loss_out(x, x[0])
    half = x.astype(jnp.float16)
    with (
        jax.numpy_dtype_promotion("strict"),
        pytest.raises(ValueError, match=r"mse_loss: .*promotion"),
    ):
        jc.mse_loss(x, half)
