"""StableHLO's ops on the cann device, against XLA's CPU back end."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from on_device import assert_agrees, npu, put, ramp

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def edges(dtype):
    """The values at which implementations part ways."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        values = [0, -0.0, 0.5, -0.5, 1, -1.5, 2.5, 7, -300, 6e4, np.inf, -np.inf, np.nan]
        return np.array(values).astype(jnp.dtype(dtype))
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 7, -1, -2, -7, info.bits - 1, info.bits]).astype(dtype)
    return np.append(small, np.array([info.min, info.max, info.max // 2 + 1], dtype))


def pairs(dtype):
    return np.meshgrid(edges(dtype), edges(dtype))


def each(*functions):
    return lambda *args: [function(*args) for function in functions]


COMPARISONS = (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min)
ARITHMETIC = (lax.add, lax.sub, lax.mul, lambda x, y: jnp.where(x > y, -x, abs(y)))
BITS = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lambda x, y: ~x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floating_point_arithmetic(dtype, x64):
    binary = each(*COMPARISONS, *ARITHMETIC, lax.div, lax.rem, lax.atan2, lax.pow)
    assert_agrees(binary, *pairs(dtype))
    unary = each(
        *(lax.sign, lax.floor, lax.ceil, lax.round, jnp.rint, lax.is_finite, lax.exp, lax.log),
        *(lax.log1p, lax.sqrt, lax.rsqrt, lax.sin, lax.cos, lax.tan, lax.erf, lax.logistic),
        *(jax.nn.relu, lambda x: jnp.clip(x, -1, 2), lambda x: x**3),
        *([] if dtype == "float64" else [lax.tanh, lax.expm1]),
    )
    assert_agrees(unary, edges(dtype))


def test_the_sign_of_zero_survives():
    fn = each(lax.sign, lax.round, lax.neg, lambda x: x * 1, lambda x: x.at[x.argmin() + 5].add(1))
    zero = np.array([-0.0], np.float32)
    signs = [bool(np.signbit(y)[0]) for y in jax.jit(fn)(put(zero))]
    assert signs == [True, True, False, True, True]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic(dtype, x64):
    shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    division = [] if dtype == "uint64" else [lax.div, lax.rem, jnp.floor_divide, jnp.mod]
    fn = each(*COMPARISONS, *ARITHMETIC, *BITS, *shifts, *division, lambda x, y: lax.sign(x))
    assert_agrees(fn, *pairs(dtype))


def test_boolean_arithmetic():
    assert_agrees(each(*COMPARISONS, *BITS, jnp.add, jnp.multiply), *pairs("bool"))


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_convert(dtype, x64):
    targets = [t for t in (*FLOATS, *INTEGERS, "bool") if t != "uint64" or dtype not in FLOATS]
    x = edges(dtype)
    if dtype in FLOATS[1:]:
        x = np.append(x, np.array([2.0**31, -(2.0**31), 2.0**32, 2.0**63, -1e30], x.dtype))
    assert_agrees(lambda x: [y.astype(t) for t in targets for y in (x, x[::2])], x, tolerance=0)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_reductions(dtype, x64):
    def fn(x, y):
        extremes = [
            f(x, axis) for f in (jnp.max, jnp.min, jnp.argmax, jnp.argmin) for axis in (0, 1)
        ]
        sums = [y.sum((0, 2), y.dtype), y[:2].prod((0, 1), y.dtype), y.all(1), y.any(), y.T.sum(0)]
        return extremes, sums, jnp.cumsum(y, 1), jnp.max(y, 1, initial=True)

    x, y = pairs(dtype)
    assert_agrees(
        fn, np.where(np.tri(len(x), dtype=bool), x, y[::-1]), ramp(3, 2, 5).astype(x.dtype)
    )


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "uint32", "bfloat16", "complex64", "float8_e5m2", "int4"]
)
def test_any_dtype_can_be_moved(dtype):
    def fn(x, i):
        moved = [x.T, x[::-1], x[i], x.at[i].set(x[:2]), jnp.concatenate([x, x[1:]])]
        return moved, lax.pad(x, x[0, 0], [(1, 0, 1), (0, 1, 0)]), jnp.where(i[0] > 0, x, x[::-1])

    assert_agrees(fn, ramp(3, 4).astype(jnp.dtype(dtype)), np.int32([2, 0]), tolerance=0)


@pytest.mark.parametrize("dtype", [*FLOATS, "bool", "int4", "uint64", "complex64", "float8_e4m3fn"])
@pytest.mark.parametrize("size", [1, 5, 300])
def test_constants_keep_their_values(dtype, size, x64):
    values = np.resize(np.float32([np.nan, -0.3, 5, 1e-2, 0]), size)
    values = np.nan_to_num(values, nan=1) if "int" in dtype else values
    constant = (values * (1 - 2j) if dtype == "complex64" else values).astype(jnp.dtype(dtype))
    assert_agrees(lambda: constant, tolerance=0)


def window_gather(x, starts, mode):
    numbers = lax.GatherDimensionNumbers((0, 2, 3), (), (2, 0))
    return lax.gather(x, starts, numbers, (2, 3, 2), mode=mode)


def window_scatter(x, starts):
    numbers = lax.ScatterDimensionNumbers((0, 2), (1,), (2, 0))
    return lax.scatter_add(x, starts, ramp(2, len(starts), 3), numbers)


def hand_over(x, i):
    def body(state):
        n, first, second = state
        return n + 1, second, first.at[n].add(1)

    return lax.while_loop(lambda state: state[0] < i[0], body, (0, x, x))


def nested_loops(x, i):
    def row(total, y):
        inner = lax.fori_loop(0, i[0], lambda n, z: z + n * y + x[0], total)
        return lax.cond(y.sum() > 0, jnp.negative, lambda z: z, inner), inner.T

    return lax.scan(row, x[1], x, reverse=True), x


# Functions of x = float32[4, 5, 6] and i = int32[5], whose values are partly out of range.
PROGRAMS = {
    "views of views": lambda x, i: (
        x[1:, ::2].transpose(2, 0, 1)[1::2, None].reshape(3, 9)[:, 2:] + 1
    ),
    "broadcasts": lambda x, i: jnp.broadcast_to(x[:, :1], (2, 4, 3, 6)).reshape(8, 18) * 2,
    "results that alias": lambda x, i: (
        x,
        x,
        x.reshape(-1),
        x + 1,
        x + 1,
        np.float32(2),
        np.float32(2),
    ),
    "pad": lambda x, i: [
        lax.pad(x, 9.0, [(low, high, gap), (0, 0, 0), (gap, low, 1)])
        for low, high, gap in itertools.product((-3, 0, 2), (-1, 1), (0, 2))
    ],
    "pad away everything": lambda x, i: (lax.pad(i, i[0], [(-5, 2, 0)]), jnp.pad(i[:0], 2)),
    "iota": lambda x, i: [lax.broadcasted_iota(t, (3, 4), 1) for t in ("uint8", "bfloat16")],
    "bitcast": lambda x, i: (
        x.T.view("uint8"),
        x.T.view("int32"),
        i[1:].view("int16").view("uint32"),
    ),
    "dot": lambda x, i: [
        jnp.einsum(spec, x, x + 1)
        for spec in ("abc,abc->", "abc,abd->acd", "abc,dbc->ad", "abc,adc->cbda", "abc,dbe->bcead")
    ],
    "dot of vectors": lambda x, i: (x[0] @ x[0, 0], x[0, 0] @ x[0].T, jnp.outer(x[0, 0], x[1, 1])),
    "dot of 16 bits": lambda x, i: [
        jnp.dot(x[0].astype(t), x[1].T.astype(t), preferred_element_type=result)
        for t in FLOATS[:2]
        for result in (t, "float32")
    ],
    "empty": lambda x, i: (
        *(x[:0].sum(0), x[:, :0].max(1, initial=-3), x[0, :0].T @ x[1, :0], x[:0] + 1, x[i[:0]]),
        *(
            jnp.concatenate([x[:0], x]),
            x.at[i[:0]].add(1),
            lax.dynamic_update_slice(i, i[:0], i[:1]),
        ),
    ),
    "running sums": lambda x, i: (lax.cumsum(x, 1, reverse=True), jnp.cumsum(x[:1], 0)),
    "dynamic slice": lambda x, i: [
        lax.dynamic_slice(x, (i[n], i[n + 1], 1), sizes)
        for n in range(4)
        for sizes in ((2, 5, 6), (1, 2, 3), (4, 1, 6))
    ],
    "dynamic update": lambda x, i: [
        lax.dynamic_update_slice(x, -x[:a, :b, :c], starts)
        for starts in ((i[0], 0, i[1]), (i[2], i[3], i[4]), (3, 1, 9))
        for a, b, c in ((2, 5, 6), (1, 2, 3), (4, 5, 1), (4, 5, 6))
    ],
    "gather": lambda x, i: (
        x[i],
        x[:, i],
        x[i, :, i],
        x[1, i, 2:4],
        x[i[:, None], i],
        jnp.take(x, i, 2),
    ),
    "gather with narrow indices": lambda x, i: [
        x[i.astype(t)] for t in ("int8", "uint8", "uint32")
    ],
    "gather of windows": lambda x, i: [
        window_gather(x, i[1:].reshape(2, 2), m) for m in ("clip", "fill")
    ],
    "batched gather": lambda x, i: jax.vmap(lambda rows, n: rows[n], (1, 0))(x, i),
    "scatter": lambda x, i: (
        x.at[i].add(1),
        x.at[:, i].add(x),
        x.at[i, :, i].add(x[0, :, :5]),
        i.at[i].add(i),
    ),
    "scatter to set": lambda x, i: (x.at[i].set(7), x.at[1, i, 2:].set(3), x.at[:, 1].set(x[:, 0])),
    "scatter of windows": lambda x, i: window_scatter(x, jnp.stack([i, i[::-1] - 1], 1)),
    "batched scatter": lambda x, i: jax.vmap(lambda rows, n: rows.at[n].add(2), (1, 0))(x, i),
    "gradient of a lookup": lambda x, i: jax.grad(lambda x: (x[i] ** 2).sum())(x),
    "while": hand_over,
    "nested loops": nested_loops,
    "a loop that never runs": lambda x, i: lax.while_loop(
        lambda n: n[0] < 3, lambda n: (n[0] + 1, -n[1]), (5, x)
    ),
    "a loop in twos": lambda x, i: lax.while_loop(lambda n: n < 7, lambda n: n + 2, 0),
    "gradient of a scan": lambda x, i: jax.grad(
        lambda x: lax.scan(lambda c, y: (c * y, c), x[0], x)[1].sum()
    )(x),
    "switch": lambda x, i: [lax.switch(n, [jnp.abs, lambda y: y, jnp.zeros_like], x) for n in i],
    "checkpoint": lambda x, i: jax.grad(jax.checkpoint(lambda x: (x * x).sum()))(x),
    "barrier": lambda x, i: lax.optimization_barrier((x.T, i)),
    "random bits": lambda x, i: (
        jax.random.randint(jax.random.key(i[0]), (9,), -5, 1000),
        jax.random.uniform(jax.random.split(jax.random.key(i[1]))[1], (3, 3)),
    ),
}
INDICES = np.int32([3, -1, 7, 0, -9])


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    assert_agrees(PROGRAMS[name], ramp(4, 5, 6), INDICES, tolerance=0)


def test_tokens_pass_through():
    fn = jax.jit(lambda x, token: (-x, lax.after_all(token, lax.create_token())))
    with jax.default_device(npu()):
        y, token = fn(*fn(put(ramp(3)), lax.create_token()))
    token.block_until_ready()
    np.testing.assert_array_equal(y, ramp(3))


def test_shard_map_over_one_device():
    def body(y):
        moved = lax.ppermute(lax.all_gather(y, "d", tiled=True), "d", [(0, 0)])
        return lax.psum(y, "d") + moved + lax.axis_index("d")

    x, mesh = ramp(4, 5), jax.sharding.Mesh([npu()], "d")
    fn = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=P("d"), out_specs=P("d")))
    np.testing.assert_array_equal(fn(put(x)), 2 * x)


def test_rank_above_eight():
    def fn(x):
        reduced = x.sum((0, 1, 9)), x.max(range(0, 10, 2)), x.argmax(4), x.cumsum(3)
        moved = (
            x.T,
            x[::-1, :, ::-1],
            jnp.concatenate([x, x.T], 5),
            lax.pad(x, 7.0, [(0, 0, 1)] * 10),
        )
        return x * x[:, :1], x.T + x, x @ x.T, x[x[(0,) * 9].astype(int)], reduced, moved

    assert_agrees(fn, ramp(*[2] * 10))


def positive_definite(x):
    return x[0] @ x[0].T + 9 * jnp.eye(5)


ON_THE_HOST = {
    "sort": lambda x, i: (jnp.sort(x, 1), jnp.argsort(x.T), lax.top_k(x, 2), jnp.median(x)),
    "approximate top k": lambda x, i: lax.approx_max_k(x.ravel().cumsum(), 3)[0],
    "convolution": lambda x, i: jax.grad(lambda w: lax.conv(x[None], w, (1, 1), "SAME").sum())(
        x[None, :, :2, :2]
    ),
    "pooling": lambda x, i: jax.value_and_grad(
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2), (1, 2, 2), "VALID").sum()
    )(x),
    "complex": lambda x, i: (jnp.fft.fft(x), abs(x + 2j)),
    "scatter of a maximum": lambda x, i: x.at[i].max(1),
    "a reduction of one's own": lambda x, i: lax.reduce(
        i, 16, lambda a, b: jax.jit(lax.bitwise_xor)(a, b) | 16, [0]
    ),
    "integer dot": lambda x, i: i @ i,
    "in a loop": lambda x, i: lax.scan(lambda c, y: (jnp.sort(c + y), c), x[0], x),
    "float8": lambda x, i: x.astype(jnp.float8_e4m3fn).astype("float32"),
    "bits": lambda x, i: (lax.clz(i), lax.population_count(i), lax.reduce_precision(x / 3, 5, 3)),
    "factorisations": lambda x, i: (
        jnp.linalg.cholesky(a := positive_definite(x)),
        jnp.linalg.inv(a),
        abs(jnp.linalg.qr(a)[1]),
    ),
    "eigenvalues": lambda x, i: jnp.linalg.eigvalsh(positive_definite(x)),
    "singular values": lambda x, i: jnp.linalg.svd(x[0], compute_uv=False),
    "special functions": lambda x, i: (
        lax.cbrt(x),
        lax.erfc(x),
        lax.lgamma(abs(x) + 1),
        lax.erf_inv(x / 5),
        jnp.exp2(x),
    ),
}


@pytest.mark.parametrize("name", ON_THE_HOST)
def test_program_with_host_fallbacks(name):
    assert_agrees(ON_THE_HOST[name], ramp(4, 5, 6), INDICES, fallback="allow", tolerance=2e-5)
