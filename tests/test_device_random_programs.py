"""Seeded random programs on the cann device, against the CPU back end.

Values stay small whole numbers, so the two must agree exactly.
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_cann import _device
from on_device import assert_same, npu, put

DTYPES = ["float32", "float32", "int32", "float16", "int8"]


def any_shape(rng):
    return tuple(rng.choices([0, 1, 2, 3, 4], [1, 4, 8, 8, 8], k=rng.randrange(4)))


def shaped_like(x, y):
    return jnp.resize(y, x.shape).astype(x.dtype) if y.size else jnp.ones_like(x)


def bounded(x):
    return jnp.clip(x, -9, 9)


def index_from(y):
    return y.ravel()[0].astype("int32") if y.size else 1


def strided_slice(rng, x, y):
    return x[tuple(slice(rng.randrange(2), None, rng.choice([1, 1, 2, -1])) for _ in x.shape)]


def reshape(rng, x, y):
    factor = rng.choice([n for n in (1, 2, 3, 4) if x.size % n == 0])
    return x.reshape(rng.sample([factor, x.size // factor, 1], 3))


def broadcast(rng, x, y):
    axis = rng.randrange(x.ndim + 1)
    return jnp.broadcast_to(jnp.expand_dims(x, axis), (*x.shape[:axis], 2, *x.shape[axis:]))


def arithmetic(rng, x, y):
    return bounded(
        rng.choice([jnp.add, jnp.subtract, jnp.multiply, jnp.maximum])(x, shaped_like(x, y))
    )


def reduce(rng, x, y):
    axes = tuple(rng.sample(range(x.ndim), rng.randrange(x.ndim + 1)))
    return bounded(rng.choice([x.astype("int32").sum(axes), x.max(axes, initial=-9)]))


def pad(rng, x, y):
    return lax.pad(
        x, x.dtype.type(5), [(rng.randrange(2), -(n > 0), rng.randrange(2)) for n in x.shape]
    )


def dot(rng, x, y):
    x = jnp.atleast_2d(x).astype("float32")
    return bounded(x @ shaped_like(x, y).mT)


def window(rng, x, y):
    sizes = [rng.randint(min(1, n), n) for n in x.shape]
    starts = [rng.choice([index_from(y), 1]) for _ in x.shape]
    piece = lax.dynamic_slice(x, starts, sizes)
    return rng.choice([piece, lax.dynamic_update_slice(x, -piece, starts[::-1])])


def rows(rng, x, y):
    if not x.size or not x.ndim:
        return x
    at = (slice(None),) * rng.randrange(x.ndim) + (y.ravel()[:3].astype("int32"),)
    return rng.choice([x[at], bounded(x.at[at].add(1)), x.at[at].set(3)])


def loop(rng, x, y):
    def swap(n, pair):
        return pair[1], bounded(pair[0] + x)

    steps = rng.choice([2, index_from(y) % 3])
    return lax.fori_loop(0, steps, swap, (x, shaped_like(x, y)))[rng.randrange(2)]


OPERATIONS = [
    *(
        strided_slice,
        reshape,
        broadcast,
        arithmetic,
        arithmetic,
        reduce,
        pad,
        dot,
        window,
        rows,
        loop,
    ),
    lambda rng, x, y: x.transpose(rng.sample(range(x.ndim), x.ndim)),
    lambda rng, x, y: x.astype(rng.choice(DTYPES)),
    lambda rng, x, y: -x,
    lambda rng, x, y: jnp.where(x > 0, x, shaped_like(x, y)),
    lambda rng, x, y: jnp.stack([x, shaped_like(x, y)], rng.randrange(x.ndim + 1)),
    lambda rng, x, y: lax.cond(index_from(y) > 0, lambda: x, lambda: shaped_like(x, y)),
]


def program(seed):
    def fn(*arguments):
        rng, values = random.Random(seed), [*arguments, jnp.arange(3.0)]
        for _ in range(12):
            small = [value for value in values if value.size < 200 and value.ndim < 5]
            x = rng.choice(small[-3:] if rng.random() < 0.6 else small)
            values.append(rng.choice(OPERATIONS)(rng, x, rng.choice(small)))
        # Each argument has a result of its shape, so that JAX can donate it.
        updated = [rng.choice([x, x - shaped_like(x, rng.choice(values))]) for x in arguments]
        return rng.sample(updated, len(updated)), values[-2:], rng.choices(values, k=3)

    return fn


def run(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    arrays = [numbers.integers(-4, 5, any_shape(rng)).astype(rng.choice(DTYPES)) for _ in range(3)]
    donated = [i for i in (0, 1) if rng.random() < 0.5]
    arrays.append(arrays[2])
    expected = jax.jit(program(seed))(*arrays)

    inputs = put(arrays[:3])
    inputs.append(inputs[2])  # The same buffer twice.
    fn = jax.jit(program(seed), donate_argnums=donated, keep_unused=True)
    with _device.host_fallback("error"), jax.default_device(npu()):
        first = fn(*inputs)
        # A second run finds what the first did to a constant, and overwrites what it let go.
        second = fn(*put(arrays))
    assert_same([first, second], [expected, expected], 0)
    for i, (x, original) in enumerate(zip(inputs, arrays, strict=True)):
        assert x.is_deleted() if i in donated else np.array_equal(x, original)


@pytest.mark.parametrize("seed", range(25))
def test_random_program(seed):
    run(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25, 400))
def test_more_random_programs(seed):
    run(seed)
