"""The table of cases on every route, jitted and not, against float64."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

from cases import CASES, PRIMITIVES, assert_close
from routes import ROUTES

DTYPES = [jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64]
RANKS = [(3, 2, 1, 2, 1, 2, 2, 1, 3)[:rank] for rank in range(10)]
EMPTY = [(0,), (0, 3), (3, 0), (2, 0, 2)]
SPECIAL = [np.inf, -np.inf, np.nan, 0.0, -0.0, -1e-12, 0.25, -0.5, 6e4, -6e4]


def rows(*columns):
    def label(value):
        return getattr(value, "__name__", str(value))

    return parameterized.named_parameters(
        ("-".join(map(label, row)), *row) for row in itertools.product(*columns)
    )


def typed(cases):
    """Every route, case and dtype, less float64 where a demand for the kernel would fail."""
    return parameterized.named_parameters(
        (f"{route}-{case}-{dtype.__name__}", route, case, dtype)
        for route, case, dtype in itertools.product(ROUTES, cases, DTYPES)
        if dtype != jnp.float64 or case.float64_kernel or route.name == "jnp"
    )


class OperatorTest(chex.TestCase):
    def check_value(self, route, case, args):
        with route.running(case, launches=int(all(a.size for a in args))):
            actual = self.variant(case.operator(route.implementation))(*route.put(args))
            assert_close(actual, case.reference(*args), args[0].dtype)
            assert actual.devices() == {route.device}

    @chex.variants(with_jit=True, without_jit=True)
    @typed(CASES)
    def test_values(self, route, case, dtype):
        with jax.enable_x64(dtype == jnp.float64):
            self.check_value(route, case, case.operands((37, 19), dtype))

    @chex.variants(with_jit=True, without_jit=True)
    @typed(CASES)
    def test_inf_nan_and_ties(self, route, case, dtype):
        pairs = np.array(list(itertools.product(SPECIAL, repeat=2))).astype(dtype)
        args = [pairs] if len(case.shapes((1,))) == 1 else [pairs[None, :, 0], pairs[None, :, 1]]
        with jax.enable_x64(dtype == jnp.float64):
            self.check_value(route, case, args)

    @chex.variants(with_jit=True, without_jit=True)
    @rows(ROUTES, CASES)
    def test_every_rank_and_empty(self, route, case):
        for shape in RANKS + EMPTY:
            if case.shapes(shape):
                self.check_value(route, case, case.operands(shape))

    @chex.variants(with_jit=True, without_jit=True)
    @typed(CASES)
    def test_gradients(self, route, case, dtype):
        args = case.operands((37, 19), dtype)
        cotangent = np.random.default_rng(1).normal(size=case.reference(*args).shape).astype(dtype)

        def pull_back(cotangent, *args):
            value, vjp = jax.vjp(case.operator(route.implementation), *args)
            return value, vjp(cotangent)

        with jax.enable_x64(dtype == jnp.float64), route.running(case):
            value, gradients = self.variant(pull_back)(*route.put([cotangent, *args]))
            assert_close(value, case.reference(*args), dtype)
            for actual, expected in zip(gradients, case.gradients(cotangent, *args), strict=True):
                assert_close(actual, expected, dtype)

    @chex.variants(with_jit=True, without_jit=True)
    @rows(ROUTES, CASES)
    def test_vmap_of_any_arguments_and_axis(self, route, case):
        members = [case.operands((4, 3), seed=seed) for seed in range(5)]
        for axes in itertools.product([None, 0, 1, -1], repeat=len(members[0])):
            if set(axes) in ({None}, {1, -1}, {0, -1}):
                continue
            columns = zip(zip(*members, strict=True), axes, strict=True)
            args = [c[0] if axis is None else np.stack(c, axis) for c, axis in columns]
            expected = [
                case.reference(
                    *(m if a is not None else x for m, x, a in zip(member, args, axes, strict=True))
                )
                for member in members
            ]
            with route.running(case, launches=1):
                mapped = self.variant(jax.vmap(case.operator(route.implementation), axes))
                assert_close(mapped(*route.put(args)), np.stack(expected))

    @chex.variants(with_jit=True, without_jit=True)
    @rows(ROUTES, PRIMITIVES)
    def test_nested_vmap_is_one_launch(self, route, case):
        core = () if case.shapes(()) else (3,)
        members = [case.operands(core, seed=seed) for seed in range(6)]
        args = [np.reshape(c, (2, 3, *c[0].shape)) for c in zip(*members, strict=True)]
        expected = np.stack([case.reference(*member) for member in members])
        with route.running(case, launches=1):
            mapped = self.variant(jax.vmap(jax.vmap(case.operator(route.implementation))))
            assert_close(mapped(*route.put(args)), expected.reshape(2, 3, *expected.shape[1:]))
