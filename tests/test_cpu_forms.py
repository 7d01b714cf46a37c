"""Every branch of the CPU forms gives the right answer, and XLA compiles them as they intend."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_cann as jc
from jax_cann._cpu.convert import narrow, widen
from jax_cann._cpu.loops import THREADS

DTYPES = ("float32", "bfloat16", "float16")
ELEMENTWISE = (jc.erfc, jc.sigmoid, jc.fast_gelu_v2)
LARGE = (256, 512)  # Past the size below which some forms give way to the plain formula.
SHARED_LOOP = r'"outer_dimension_partitions":\["'


def small_integers(seed, shape, dtype):
    """Their sums are exact in float32, so one term lost or counted twice changes the result."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(jnp.dtype(dtype))


def assert_rounds_to(got, exact):
    assert got.shape == exact.shape
    expected = exact.astype(np.float32).astype(got.dtype)
    np.testing.assert_array_equal(np.asarray(got, np.float32), expected.astype(np.float32))


def compile_for(function, dtype, *shapes):
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(s, dtype) for s in shapes)).compile()


def count_loops(executable):
    return len(re.findall(r" fusion\(", executable.as_text().partition("ENTRY")[2]))


def with_gradient(function):
    def both(x, *rest):
        y, pull_back = jax.vjp(lambda x: function(x, *rest[:-1]), x)
        return y, *pull_back(rest[-1])

    return both


def plain_fatrelu_mul(x, threshold=0.0):
    gate, value = jnp.split(x, 2, -1)
    return jnp.where(gate >= threshold, gate, 0) * value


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


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(2048, 2048), (16, 2**18), (400_003, 10), (32, 224, 224, 3), (2**22,)], ids=str
)
def test_the_loss_stores_nothing_the_size_of_its_input(shape, dtype):
    executable = compile_for(with_gradient(jc.mse_loss_out), dtype, shape, shape, shape[1:])
    memory = executable.memory_analysis()
    assert memory.temp_size_in_bytes <= memory.argument_size_in_bytes / 4


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [*ELEMENTWISE, jc.fatrelu_mul])
def test_a_value_and_its_gradient_take_one_loop_each(function, dtype):
    # On fewer elements, these two are faster in three loops.
    later = function is jc.fatrelu_mul or (function, dtype) == (jc.sigmoid, "float32")
    shape = (640, 512) if later else LARGE
    result = jax.eval_shape(function, jax.ShapeDtypeStruct(shape, dtype))
    executable = compile_for(with_gradient(function), dtype, shape, result.shape)
    assert count_loops(executable) == 2
    assert executable.memory_analysis().temp_size_in_bytes < 1024


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "function", [*ELEMENTWISE, jc.fatrelu_mul, lambda x: jc.mse_loss_out(x, 1.0, "none")]
)
def test_a_small_value_and_its_gradient_wake_no_thread(function, dtype):
    shape = (16, 768)
    result = jax.eval_shape(function, jax.ShapeDtypeStruct(shape, dtype))
    text = compile_for(with_gradient(function), dtype, shape, result.shape).as_text()
    assert not re.search(SHARED_LOOP, text)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("function", ELEMENTWISE)
def test_a_small_value_and_its_gradient_take_few_enough_steps_to_run_in_turn(function, dtype):
    text = compile_for(with_gradient(function), dtype, (32, 128), (32, 128)).as_text()
    assert 2 <= len(re.findall(r" (fusion|call|copy)\(", text.partition("ENTRY")[2])) <= 8


@pytest.mark.parametrize(
    ("function", "plain", "dtype", "shape"),
    [
        (jc.sigmoid, jax.nn.sigmoid, "float32", (56, 1024)),
        (jc.fatrelu_mul, plain_fatrelu_mul, "float16", (120, 1024)),
    ],
)
def test_a_gradient_wakes_no_thread_sooner_than_stock_jax(function, plain, dtype, shape):
    result = jax.eval_shape(function, jax.ShapeDtypeStruct(shape, dtype))
    ours = compile_for(with_gradient(function), dtype, shape, result.shape).as_text()
    stock = compile_for(with_gradient(plain), dtype, shape, result.shape).as_text()
    assert re.search(SHARED_LOOP, stock) or not re.search(SHARED_LOOP, ours)


@pytest.mark.skipif(THREADS == 1, reason="XLA shares no loop on one core.")
def test_a_large_loop_is_shared_among_threads():
    assert re.search(SHARED_LOOP, compile_for(jc.erfc, "float32", LARGE).as_text())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("function", ELEMENTWISE)
def test_a_16_bit_result_with_two_uses_is_stored_in_16_bits(function, dtype):
    def gated(x, a, b):
        y = function(x)
        return y * a, y * b

    shape = (512, 1024)
    executable = compile_for(gated, dtype, shape, shape, shape)
    assert count_loops(executable) == 3
    assert executable.memory_analysis().temp_size_in_bytes <= 2 * np.prod(shape)


@pytest.mark.parametrize("function", [*ELEMENTWISE, jc.fatrelu_mul])
@pytest.mark.parametrize("shape", [LARGE, (2**15 * THREADS, 4)], ids=str)
def test_an_operator_fuses_with_its_neighbours(function, shape):
    chain = compile_for(lambda x, b: function(x + b) * 3, "float32", shape, (1, shape[1]))
    assert count_loops(chain) == 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [jc.erfc, jc.sigmoid])
def test_short_rows_take_a_flat_loop_that_no_neighbour_joins(function, dtype):
    rows = 6000 * THREADS
    chain = compile_for(lambda x, b: function(x + b) * b, dtype, (2, rows, 6), (1, 1, 6))
    assert count_loops(chain) == 3
    assert re.search(rf"\[{12 * rows}\]\S* fusion\(", chain.as_text())


def test_the_float16_loss_in_a_scan_reads_a_stored_step():
    """Fused with the scan's own slices, the slabs would be scalar."""
    shape = (4, 256, 1024)
    losses = compile_for(
        lambda *a: jax.lax.map(lambda step: jc.mse_loss(*step), a), "float16", shape, shape
    )
    assert len(re.findall(r"= f16\[256,1024\]\S* fusion\(", losses.as_text())) == 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_bias_stays_out_of_the_flat_loop_of_the_scalar_loss(dtype):
    """There it would cost a division for each index."""
    shapes = (30_000, 10), (10,), (30_000, 10)
    text = compile_for(lambda x, b, y: jc.mse_loss(x + b, y), dtype, *shapes).as_text()
    assert re.search(r"\[30000,10\]\S* fusion\(", text.partition("ENTRY")[2])


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(jc.fatrelu_mul, "float32"), (jc.fatrelu_mul, "float16"), (jc.fast_gelu_v2, "float32")],
)
def test_one_odd_row_is_not_copied(function, dtype):
    length = 270_001 * (2 if function is jc.fatrelu_mul else 1)
    executable = compile_for(function, dtype, (1, length))
    assert executable.memory_analysis().temp_size_in_bytes == 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_small_mean_is_divided_in_the_loop_that_sums_it(dtype):
    assert count_loops(compile_for(jc.mse_loss_out, dtype, (10, 100), (10, 100))) == 1


@pytest.mark.parametrize("shape", [LARGE, (160, 256)], ids=str)
@pytest.mark.parametrize("function", ELEMENTWISE)
def test_a_sum_does_not_take_an_operator_apart(function, shape):
    executable = compile_for(lambda x: function(x).sum(), "float32", shape)
    assert count_loops(executable) == 2
    assert executable.memory_analysis().temp_size_in_bytes <= 4 * np.prod(shape) + 1024


def test_a_float32_sigmoid_in_the_cache_shares_one_quotient_with_its_gradient():
    text = compile_for(with_gradient(jc.sigmoid), "float32", LARGE, LARGE).as_text()
    assert text.count(" divide(") == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_sigmoid_and_two_of_its_derivatives_share_one_quotient(dtype):
    gradient = jax.grad(lambda x: jnp.square(jc.sigmoid(x)).sum())
    product = compile_for(lambda x, dx: jax.jvp(gradient, (x,), (dx,)), dtype, LARGE, LARGE)
    assert product.as_text().count(" divide(") == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gradient_of_fatrelu_muls_gradient_pads_no_half(dtype):
    gradient = jax.grad(lambda x: jc.fatrelu_mul(x).sum())
    penalty = jax.grad(lambda x: jnp.square(gradient(x)).sum())
    assert " pad(" not in compile_for(penalty, dtype, LARGE).as_text()


def test_the_gradient_of_a_function_of_the_loss_does_not_finish_the_sum_for_each_row():
    gradient = jax.grad(lambda x, target: jnp.square(jc.mse_loss_out(x, target)).sum())
    entry = compile_for(gradient, "float32", LARGE, LARGE).as_text().partition("ENTRY")[2]
    assert re.search(rf"= \w32\[(1,)?{LARGE[1]}\]\S* fusion\(", entry)


@pytest.mark.parametrize("argument", [0, 1])
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_a_large_hessian_of_the_float16_loss(outer, argument):
    x, target = (small_integers(seed, 512, "float16") for seed in range(2))
    hessian = jax.jit(outer(jax.grad(jc.mse_loss), argument))(x, target)
    assert_rounds_to(hessian, (-1) ** argument * np.eye(512) / 256)


@pytest.mark.parametrize("dtype", DTYPES)
def test_what_follows_fatrelu_muls_gradient_reads_whole_rows(dtype):
    """Reading the stacked halves, it would divide every index by their length."""
    function = with_gradient(lambda x: jc.fatrelu_mul(x * x))
    entry = compile_for(function, dtype, (2000, 202), (2000, 101)).as_text().partition("ENTRY")[2]
    assert re.search(r"\[2000,202\]\S* call\(", entry)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_large_result_on_short_rows_takes_one_loop(dtype):
    assert count_loops(compile_for(jc.erfc, dtype, (30_000 * THREADS, 10))) == 1


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_second_derivative_on_rows_of_ten_takes_no_flat_loop(dtype):
    gradient = jax.grad(lambda x: jnp.square(jc.erfc(x)).sum())
    product = compile_for(lambda x: jax.jvp(gradient, (x,), (x,)), dtype, (30_000, 10))
    assert "[300000]" not in product.as_text()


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
