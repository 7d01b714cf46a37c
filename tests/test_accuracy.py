"""The accuracy table of docs/performance.md. Run with `-s -m ""` to print its figures."""

import dataclasses
import math
import re
from collections.abc import Callable
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.special

import jax_cann as jc

HALVES = ("bfloat16", "float16")
SMALL, MEDIUM = 256, 4096  # Arrays of these sizes may take other forms than a large one.

KNEE = float(Fraction("1.769") / Fraction("0.7071"))
CURVE = 0.1444 * 0.7071**2


def gelu(x):
    """The published formula with its constant terms cancelled, which float64 could not do."""
    q = CURVE * np.maximum(KNEE - np.abs(x), 0) ** 2
    return np.where(x < -1e-12, np.maximum(x, -KNEE) * q, x * (1 - q))


def gelu_slope(x):
    a = np.minimum(np.abs(x), KNEE)
    left = CURVE * (KNEE - a) * (KNEE - 3 * a)
    return np.where(x < -1e-12, left, 1 - left)


def derivative(f):
    return lambda x: jax.grad(lambda x: f(x).sum())(x)


def differentiated(f):
    """`f` itself, from a program that also takes its derivative."""
    return lambda x: jax.jvp(f, (x,), (x,))[0]


in_chunks = jax.jit(jax.lax.map, static_argnums=0)


@dataclasses.dataclass(frozen=True)
class Row:
    function: Callable
    reference: Callable
    float32_limit: float
    absolute: bool = False  # Whether that limit is an absolute error, not ULP.

    def error(self, x, chunk=None):
        """The largest error on `x`, computed `chunk` elements at a time."""
        got = in_chunks(self.function, x.reshape(-1, chunk)) if chunk else jax.jit(self.function)(x)
        got = np.asarray(got).ravel()
        with np.errstate(invalid="ignore", over="ignore"):
            expected = self.reference(x.astype(np.float64)).ravel()
        if self.absolute and x.dtype == np.float32:
            np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
            return np.nanmax(np.abs(got - expected))
        return ulp_error(got, expected)


TABLE = {
    "erfc": Row(jc.erfc, scipy.special.erfc, 3),
    "erfc'": Row(derivative(jc.erfc), lambda x: -2 / math.sqrt(math.pi) * np.exp(-x * x), 3),
    "sigmoid": Row(jc.sigmoid, scipy.special.expit, 2.5),
    "sigmoid'": Row(derivative(jc.sigmoid), lambda x: 0.25 / np.cosh(x / 2) ** 2, 3),
    "fast_gelu_v2": Row(jc.fast_gelu_v2, gelu, 5),
    "fast_gelu_v2'": Row(derivative(jc.fast_gelu_v2), gelu_slope, 1e-6, absolute=True),
}
TABLE |= {  # Beside a second derivative, sigmoid and its slope take other forms.
    f"{name} beside sigmoid''": dataclasses.replace(TABLE[name], function=differentiated(function))
    for name, function in [
        ("sigmoid", differentiated(jc.sigmoid)),
        ("sigmoid'", derivative(jc.sigmoid)),
    ]
}

SECOND = {
    "erfc": Row(
        derivative(derivative(jc.erfc)), lambda x: 4 / math.sqrt(math.pi) * x * np.exp(-x * x), 4
    ),
    "sigmoid": Row(
        derivative(derivative(jc.sigmoid)), lambda x: -np.tanh(x / 2) / 4 / np.cosh(x / 2) ** 2, 8
    ),
}


def ulp_error(got, expected):
    """The largest error in units in the last place. NaN and infinity must be met exactly."""
    info = jnp.finfo(got.dtype)
    with np.errstate(invalid="ignore"):
        got = np.asarray(got).astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    got, expected = got[finite], expected[finite]
    tiny = float(info.tiny)
    errors = np.abs(got - expected) / np.ldexp(
        1.0, np.frexp(np.maximum(np.abs(expected), tiny))[1] - 1 - info.nmant
    )
    if info.dtype != np.float16:  # XLA flushes the subnormal results of the other types.
        errors[(np.abs(expected) < tiny) & (np.abs(got) <= tiny)] = 0
    return errors.max()


def bits(x):
    return int(np.float32(x).view(np.uint32))


def check(label, error, limit):
    print(f"\n{label}: {error:.4g}", end=" ")
    assert error <= limit


@pytest.mark.parametrize("chunk", [SMALL, MEDIUM, None])
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", TABLE)
def test_every_16_bit_value(name, dtype, chunk):
    x = np.arange(2**16, dtype=np.uint16).view(jnp.dtype(dtype))
    check(f"{name}, {dtype}", TABLE[name].error(x, chunk), 0.51)


@pytest.mark.parametrize("chunk", [SMALL, MEDIUM, None])
@pytest.mark.parametrize("name", TABLE)
def test_float32_sample(name, chunk):
    rng = np.random.default_rng(0)
    edges = [0.0, np.inf, np.nan, 1e-12, KNEE, 9.1945, 9.3519, 16.6357, 87.3365, 88.7, 3e38]
    near_edges = np.array([bits(edge) for edge in edges])[:, None] + np.arange(-256, 256)
    patterns = np.concatenate(
        [
            np.maximum(near_edges.ravel(), 0),
            rng.integers(0, 2**31, 2**16 - near_edges.size),
            rng.integers(bits(2**-6), bits(128), 3 * 2**16),
        ]
    )
    x = np.concatenate([patterns, patterns + 2**31]).astype(np.uint32).view(np.float32)
    check(f"{name}, float32 sample", TABLE[name].error(x, chunk), TABLE[name].float32_limit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "chunk"), [*((name, None) for name in TABLE), ("sigmoid", SMALL), ("sigmoid'", SMALL)]
)
def test_every_float32_from_a_thousandth_to_128(name, chunk):
    block = np.arange(2**21, dtype=np.uint32)  # So long that sigmoid's slope takes its own form.
    error = max(
        TABLE[name].error((block + np.uint32(start + sign)).view(np.float32), chunk)
        for start in range(bits(2**-10), bits(128), block.size)
        for sign in (0, 2**31)
    )
    check(f"{name}, float32", error, TABLE[name].float32_limit)


@pytest.mark.parametrize("size", [SMALL, MEDIUM, 2**16, 2**18])
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ["erfc", "sigmoid", "fast_gelu_v2"])
def test_a_tangent_is_multiplied_in_before_rounding(name, dtype, size):
    x, dx = np.random.default_rng(1).normal(0, 2, (2, size)).astype(jnp.dtype(dtype))
    got = jax.jvp(TABLE[name].function, (x,), (dx,))[1]
    expected = TABLE[name + "'"].reference(x.astype(np.float64)) * dx.astype(np.float64)
    assert ulp_error(got, expected) <= 0.51


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
@pytest.mark.parametrize(
    "shape", [(70_001,), (23_003, 3), (150, 151, 3), (7001, 10), (11_001, 7), (1001, 10)], ids=str
)
@pytest.mark.parametrize("name", ["erfc", "sigmoid"])
def test_odd_lengths_and_short_rows(name, shape, dtype):
    """These are flattened, or cut in two."""
    x, dx = np.random.default_rng(4).normal(0, 2, (2, *shape)).astype(jnp.dtype(dtype))
    dx = np.sign(dx)  # Multiplying by it adds no error.
    results = jax.jit(lambda x, dx: jax.jvp(TABLE[name].function, (x,), (dx,)))(x, dx)
    for row, got, factor in zip((TABLE[name], TABLE[name + "'"]), results, (1, dx), strict=True):
        expected = row.reference(x.astype(np.float64)) * np.float64(factor)
        assert ulp_error(got, expected) <= (row.float32_limit if dtype == "float32" else 0.51)


def test_sigmoids_slope_on_an_array_too_large_for_the_cache():
    x = np.random.default_rng(7).uniform(-90, 90, 2**21).astype(np.float32)
    check("sigmoid', float32, large", TABLE["sigmoid'"].error(x), TABLE["sigmoid'"].float32_limit)


@pytest.mark.parametrize("row", [3, 4])
@pytest.mark.parametrize("name", TABLE)
def test_float32_rows_on_which_llvm_may_fuse_no_multiply_add(name, row):
    x = np.random.default_rng(6).uniform(-2, 2, (2**18, row)).astype(np.float32)
    error = TABLE[name].error(x)
    check(f"{name}, rows of {row}", error, 3.5 if name == "erfc" else TABLE[name].float32_limit)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *(((10**7,), dtype) for dtype in ("float32", *HALVES)),
        *(((100_003, 16), dtype) for dtype in ("float32", *HALVES)),
        *(((251, 16_411), dtype) for dtype in ("float32", *HALVES)),
        *(
            (shape, "float32")
            for shape in [(10**7, 1), (10**6, 3), (8191, 512), (1021, 1024), (63, 40_000)]
        ),
        *((shape, "float32") for shape in [(7, 20_000), (31, 100), (1000, 4), (4001,), (255, 255)]),
    ],
    ids=str,
)
def test_the_loss(shape, dtype):
    x, target = np.random.default_rng(2).standard_normal((2, *shape), np.float32)
    # Equal terms are the hard case for a sum, as its rounding errors all have one sign.
    for pair in (x, target), (np.full_like(x, 0.1), np.zeros_like(x)):
        a, b = (array.astype(jnp.dtype(dtype)) for array in pair)
        squares = np.square(a.astype(np.float64) - b.astype(np.float64))
        expected = np.ascontiguousarray(squares.T).mean(-1, keepdims=True).ravel()  # Pairwise.
        error = ulp_error(jc.mse_loss_out(a, b).ravel(), expected)
        check(f"mse_loss_out, {shape}, {dtype}", error, 4 if dtype == "float32" else 1)


@pytest.mark.parametrize(
    "shape", [(200, 10), (4457, 10), (60, 1000), (4679, 16), (35_366, 200), (564_297, 10)], ids=str
)
def test_no_constant_makes_the_loss_drift(shape):
    """How far equal terms drift depends on their last bits, so each column has its own."""
    for row in np.random.default_rng(5).uniform(1, 2, (10, shape[1])).astype(np.float32):
        got = jc.mse_loss_out(np.broadcast_to(row, shape), np.zeros(shape, np.float32))
        assert ulp_error(got, np.square(row.astype(np.float64))) <= 4


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("loss", [jc.mse_loss, jc.mse_loss_out])
def test_the_mapped_loss_does_not_drift(loss, axis):
    x = np.moveaxis(np.full((3, 30_011, 20), 0.1, np.float32), 0, axis)
    got = jax.vmap(loss, axis)(x, np.zeros_like(x))
    assert ulp_error(got, np.full(got.shape, np.float64(x.flat[0]) ** 2)) <= 4


def published_gelu(x, minimum, number=float):
    sign = 1 - 2 * (x < 0)
    clipped = minimum(abs(number("0.7071") * x), number("1.769"))
    return x * (sign * (number("-0.1444") * (clipped - number("1.769")) ** 2 + 0.5) + 0.5)


@pytest.mark.parametrize(
    ("ours", "stock", "exact", "reach"),
    [
        (jc.erfc, jax.scipy.special.erfc, mpmath.erfc, 26),
        (jc.sigmoid, jax.nn.sigmoid, mpmath.sigmoid, 700),
        (
            jc.fast_gelu_v2,
            lambda x: published_gelu(x, jnp.minimum),
            lambda x: published_gelu(x, min, mpmath.mpf),
            3,
        ),
    ],
    ids=["erfc", "sigmoid", "fast_gelu_v2"],
)
def test_float64_is_no_worse_than_stock_jax(ours, stock, exact, reach):
    x = np.random.default_rng(3).uniform(-1, 1, 500) ** 3 * reach
    with mpmath.workdps(40), jax.enable_x64():
        expected = np.array([float(exact(mpmath.mpf(v))) for v in x])
        assert ulp_error(ours(x), expected) <= ulp_error(jax.jit(stock)(x), expected)


@pytest.mark.parametrize("chunk", [SMALL, MEDIUM, None])
@pytest.mark.parametrize("dtype", ["float32", *HALVES])
@pytest.mark.parametrize(("name", "reach"), [("erfc", 9.3), ("sigmoid", 87)])
def test_second_derivatives_where_neither_x_nor_the_slope_is_flushed(name, reach, dtype, chunk):
    if dtype in HALVES:
        x, limit = np.arange(2**16, dtype=np.uint16).view(jnp.dtype(dtype)), 0.52
    else:
        patterns = np.random.default_rng(0).integers(bits(2**-14), bits(reach), 2**18, np.uint32)
        x = np.concatenate([patterns, patterns + 2**31]).view(np.float32)
        limit = SECOND[name].float32_limit
    with np.errstate(invalid="ignore"):
        flushed = (np.abs(x) > reach) | (np.abs(x) < np.finfo(np.float32).tiny)
    x[flushed] = 0
    check(f"{name}'', {dtype}", SECOND[name].error(x, chunk), limit)


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
@pytest.mark.parametrize("name", ["erfc", "sigmoid", "fast_gelu_v2"])
def test_higher_derivatives_vanish_far_out(name, dtype):
    far = np.array([200, 6e4, jnp.finfo(dtype).max, np.inf], np.float32)
    x = jnp.asarray(np.concatenate([far, -far]), dtype)
    f = derivative(TABLE[name].function)
    for _ in range(3):
        f = derivative(f)
        np.testing.assert_array_equal(np.asarray(jax.jit(f)(x), np.float32), 0)


@pytest.mark.parametrize("layout", [("a", None), (None, "a"), "symbolic"], ids=str)
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ["erfc", "erfc'", "sigmoid", "sigmoid'"])
def test_short_rows_that_cannot_be_flattened_are_looked_up(name, dtype, layout):
    x = np.resize(np.arange(2**16, dtype=np.uint16), (8192, 10)).view(jnp.dtype(dtype))
    function, operand = jax.jit(TABLE[name].function), x
    if layout == "symbolic":
        batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 10"), x.dtype)
        function = jax.jit(jax.export.export(function)(batch).call)
    else:
        mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "a")
        operand = jax.device_put(x, jax.NamedSharding(mesh, jax.P(*layout)))
    executable = function.lower(operand).compile()
    assert re.findall(r"= \S+ (\S*gather|all-to-all)\(", executable.as_text()) == ["gather"]
    with np.errstate(invalid="ignore", over="ignore"):
        expected = TABLE[name].reference(x.astype(np.float64))
    assert ulp_error(executable(operand), expected) <= 0.51
