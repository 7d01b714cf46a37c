"""XLA compiles the CPU forms into the loops that they intend."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_cann as jc
from cpu_programs import DTYPES, ELEMENTWISE, LARGE, plain_fatrelu_mul, with_gradient
from jax_cann._cpu.loops import THREADS

SHARED_LOOP = r'"outer_dimension_partitions":\["'


def compile_for(function, dtype, *shapes):
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(s, dtype) for s in shapes)).compile()


def count_loops(executable):
    return len(re.findall(r" fusion\(", executable.as_text().partition("ENTRY")[2]))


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
    shape = (640, 512) if function is jc.fatrelu_mul else LARGE
    if (function, dtype) == (jc.sigmoid, "float32"):
        shape = (2048, 1024)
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
@pytest.mark.parametrize("shape", [LARGE, (512, 1024)], ids=str)
def test_a_16_bit_result_with_two_uses_is_stored_in_16_bits(function, dtype, shape):
    def gated(x, a, b):
        y = function(x)
        return y * a, y * b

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


@pytest.mark.parametrize("shape", [LARGE, (1024, 1024)], ids=str)
def test_a_float32_sigmoid_in_the_cache_shares_one_quotient_with_its_gradient(shape):
    text = compile_for(with_gradient(jc.sigmoid), "float32", shape, shape).as_text()
    assert text.count(" divide(") == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_sigmoid_and_two_of_its_derivatives_share_one_quotient(dtype):
    gradient = jax.grad(lambda x: jnp.square(jc.sigmoid(x)).sum())
    product = compile_for(lambda x, dx: jax.jvp(gradient, (x,), (dx,)), dtype, LARGE, LARGE)
    assert product.as_text().count(" divide(") == 1


@pytest.mark.parametrize("function", ELEMENTWISE)
def test_a_slope_that_serves_many_tangents_is_stored(function):
    pushed = jax.vmap(lambda x, dx: jax.jvp(function, (x,), (dx,))[1], (None, 0))
    executable = compile_for(pushed, "float32", LARGE, (8, *LARGE))
    assert executable.memory_analysis().temp_size_in_bytes >= 4 * np.prod(LARGE)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gradient_of_fatrelu_muls_gradient_pads_no_half(dtype):
    gradient = jax.grad(lambda x: jc.fatrelu_mul(x).sum())
    penalty = jax.grad(lambda x: jnp.square(gradient(x)).sum())
    assert " pad(" not in compile_for(penalty, dtype, LARGE).as_text()


def test_the_gradient_of_a_function_of_the_loss_does_not_finish_the_sum_for_each_row():
    gradient = jax.grad(lambda x, target: jnp.square(jc.mse_loss_out(x, target)).sum())
    entry = compile_for(gradient, "float32", LARGE, LARGE).as_text().partition("ENTRY")[2]
    assert re.search(rf"= \w32\[(1,)?{LARGE[1]}\]\S* fusion\(", entry)


@pytest.mark.parametrize("dtype", DTYPES)
def test_what_follows_fatrelu_muls_gradient_reads_whole_rows(dtype):
    """Reading the stacked halves, it would divide every index by their length."""
    function = with_gradient(lambda x: jc.fatrelu_mul(x * x))
    entry = compile_for(function, dtype, (2000, 202), (2000, 101)).as_text().partition("ENTRY")[2]
    assert re.search(r"\[2000,202\]\S* call\(", entry)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_large_result_on_short_rows_takes_one_loop(dtype):
    assert count_loops(compile_for(jc.erfc, dtype, (30_000 * THREADS, 10))) == 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_step_after_the_flat_loop_of_rows_of_five_is_not_too_cheap_for_vectors(dtype):
    shape = (60_000 * THREADS, 5)
    text = compile_for(lambda x, total: total + jc.erfc(x), dtype, shape, shape).as_text()
    assert re.search(rf"u16\[{shape[0]},5\]\S* divide\(", text)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_second_derivative_on_rows_of_ten_takes_no_flat_loop(dtype):
    gradient = jax.grad(lambda x: jnp.square(jc.erfc(x)).sum())
    product = compile_for(lambda x: jax.jvp(gradient, (x,), (x,)), dtype, (30_000, 10))
    assert "[300000]" not in product.as_text()


@pytest.mark.parametrize(("rows", "arrays"), [(3, 0), (20, 21)])
def test_a_sum_over_tangents_stores_nothing_of_the_derivative(rows, arrays):
    """A short sum stores nothing at all, and a long one its terms and its result."""

    def pushed(x, dxs):
        return jax.vmap(lambda dx: jax.jvp(jc.erfc, (x,), (dx,))[1])(dxs)

    def pulled(x, dxs, dys):
        return jax.vjp(lambda x: pushed(x, dxs), x)[1](dys)

    executable = compile_for(pulled, "float32", LARGE, (rows, *LARGE), (rows, *LARGE))
    assert executable.memory_analysis().temp_size_in_bytes < (arrays + 0.5) * 4 * np.prod(LARGE)


@pytest.mark.parametrize(
    ("dtype", "row", "stored"),
    [("bfloat16", 2, True), ("bfloat16", 16, True), ("float32", 3, True), ("bfloat16", 64, False)],
)
def test_the_sharded_loss_stores_its_terms_only_on_short_rows(dtype, row, stored):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "rows")
    pair = np.random.default_rng(0).standard_normal((2, 10_000, row)).astype(jnp.dtype(dtype))
    sharded = jax.device_put(list(pair), jax.NamedSharding(mesh, jax.P("rows")))
    executable = jax.jit(jc.mse_loss_out).lower(*sharded).compile()
    assert (executable.memory_analysis().temp_size_in_bytes >= 4 * 5000 * row) == stored
    expected = np.square(np.subtract(*np.float64(pair))).mean(0)
    tolerance = 1e-5 if dtype == "float32" else 2**-8
    np.testing.assert_allclose(np.float64(executable(*sharded)), expected, tolerance)
