"""The seven entry points are right where CANN's are, and have each of their traps."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simulator
from simulator import A2, A3, ASCEND_310P, ASCEND_910, ASCEND_950, CHIPS
from simulator_abi import FAULT, INVALID, NO_KERNEL, TILING, bfloat16, fails, is_poison, misuse
from simulator_abi import npu as npu

f16, f32 = np.float16, np.float32
NONE, MEAN, SUM = range(3)
FORMULAS = {"Erfc": np.vectorize(math.erfc), "Sigmoid": lambda x: 1 / (1 + np.exp(-x))}


@pytest.fixture
def on_950(npu):
    with simulator.chip(ASCEND_950):
        yield npu


@pytest.mark.parametrize("op", FORMULAS)
@pytest.mark.parametrize("dtype", [f16, bfloat16, f32, np.float64])
def test_elementwise_values_in_and_out_of_place(npu, op, dtype):
    x = np.linspace(-9, 9, 600).astype(dtype).reshape(2, 300)
    expected = FORMULAS[op](x.astype(float)).astype(dtype).astype(float)
    array = npu.put(x)
    npu.launch(f"Inplace{op}", array)
    for result in npu.run(op, x, like=x), array.read():
        assert_allclose(result.astype(float), expected, rtol=2e-7)


@pytest.mark.parametrize("dtype", [f16, bfloat16])
def test_a_large_16_bit_array_agrees_with_small_ones(npu, dtype):
    every = np.arange(2**16, dtype="u2").view(dtype)
    large = np.tile(every, 3)
    assert npu.run("Erfc", large, like=large).tobytes() == (
        npu.run("Erfc", every, like=every).tobytes() * 3
    )


@pytest.mark.parametrize("op", FORMULAS)
def test_elementwise_limits(npu, op):
    for shape in (), (0, 3), (1,) * 8:
        x = np.zeros(shape, "f4")
        assert_array_equal(npu.run(op, x, like=x), x + FORMULAS[op](0.0))
    x = np.zeros(3, "f4")
    nine_axes = np.zeros((1,) * 9, "f4")
    for a, out in (nine_axes, nine_axes), (x, x[:2]), (x, x.astype("i4")):
        with fails(INVALID):
            npu.plan(op, a, out)
    with fails(161001):
        npu.plan(op, None, x)
    with fails(INVALID):
        npu.plan(f"Inplace{op}", x.astype("i8"))


def test_integer_inputs(npu):
    assert npu.run("Sigmoid", np.int32([0]), like=f16([0])) == 0.5
    assert npu.run("Erfc", np.int64([0]), like=f32([0])) == 1
    with fails(INVALID, "int32"):
        npu.plan("Erfc", np.int32([0]), f32([0]))


@pytest.mark.parametrize("soc", CHIPS)
def test_each_chip_has_its_own_kernels_and_types(npu, soc):
    x, half = np.ones((1, 2), "f4"), np.ones(1, bfloat16)
    cases = [
        (soc == ASCEND_950, NO_KERNEL, "FastGeluV2", [x], x),
        (soc in (A2, A3), 561003, "FatreluMul", [x, f32([0])], x[:, :1]),
        (soc not in (ASCEND_310P, ASCEND_910), INVALID, "Erfc", [half], half),
    ]
    with simulator.chip(soc):
        for present, code, op, args, like in cases:
            if present:
                assert not is_poison(npu.run(op, *args, like=like))
            else:
                with fails(code, soc):
                    npu.run(op, *args, like=like)


@pytest.mark.parametrize("soc", [ASCEND_310P, ASCEND_910])
def test_old_chips_have_no_inf_or_nan(npu, soc):
    x = f16([300, np.nan, 2])
    with simulator.chip(soc):
        assert_array_equal(npu.run("MseLossOut", x, f16([0]), NONE, like=x), [65504, 0, 4])


def gelu(x):
    clipped = np.minimum(0.7071 * abs(x), 1.769) - 1.769
    return x * (np.sign(x) * (0.5 - 0.1444 * clipped**2) + 0.5)


@pytest.mark.parametrize(("dtype", "rtol"), [(f32, 1e-6), (f16, 2**-11)])
def test_fast_gelu_v2_values(on_950, dtype, rtol):
    x = np.linspace(-4, 4, 801).astype(dtype)
    assert_allclose(on_950.run("FastGeluV2", x, like=x), gelu(x.astype(float)), rtol, 3e-7)


def test_fast_gelu_v2_makes_nans(on_950):
    x = f32([-1e-12, np.inf, -np.inf, 0, 3])
    assert_array_equal(on_950.run("FastGeluV2", x, like=x), [np.nan, np.nan, np.nan, 0, 3])


def test_fast_gelu_v2_is_coarse_in_bfloat16(on_950):
    x = np.array([-2.375, np.inf, -np.inf, 1], bfloat16)
    y = on_950.run("FastGeluV2", x, like=x).astype(float)
    assert abs(y[0] / gelu(-2.375) - 1) > 0.5
    assert_allclose(y[1:], [np.inf, np.nan, gelu(1.0)], rtol=2**-7)


@pytest.mark.parametrize("reduction", [NONE, MEAN, SUM])
def test_mse_loss_out_broadcasts_promotes_and_reduces_axis_0(npu, reduction):
    x, target = np.arange(12, dtype="f4").reshape(4, 1, 3), f16([[1], [2]])
    squares = (x - target) ** 2
    expected = [squares, squares.mean(0), squares.sum(0)][reduction]
    assert_array_equal(npu.run("MseLossOut", x, target, reduction, like=expected), expected)


def test_mse_loss_out_refuses_a_scalar_loss_and_other_reductions(npu):
    x = np.ones((8, 2), "f4")
    for reduction, like in (MEAN, f32(0)), (3, x):
        with fails(INVALID):
            npu.run("MseLossOut", x, x, reduction, like=like)


def test_mse_loss_out_overflows_in_the_square_and_not_in_the_sum(npu):
    assert npu.run("MseLossOut", f16([300, 0, 0, 0]), f16([0]), MEAN, like=f32(0)) == np.inf
    assert npu.run("MseLossOut", f16([200] * 4), f16([0]), MEAN, like=f16(0)) == 40000


def test_mse_loss_out_leaves_an_empty_batch_unwritten(npu):
    x = np.ones((0, 3), "f4")
    assert is_poison(npu.run("MseLossOut", x, x, SUM, like=f32([0, 0, 0])))


@pytest.mark.parametrize("dtype", [f16, bfloat16, f32])
def test_fatrelu_mul_is_strict_and_always_multiplies(npu, dtype):
    x = np.array([[0.5, 0.75, np.nan, 0, 2, 2, 2, np.inf]], dtype)
    y = npu.run("FatreluMul", x, np.array([0.5], dtype), like=x[:, :4])
    assert_array_equal(y.astype(float), [[0, 1.5, 0, np.nan]])


@pytest.mark.parametrize("shape", [(4,), (1, 3), (1, 1026), (200001, 2)])
def test_fatrelu_mul_limits(npu, shape):
    with fails(TILING):
        npu.plan("FatreluMul", npu.empty(shape), f32([0]), npu.empty(1))


@pytest.mark.parametrize("shape", [(1, 1024), (200000, 2)])
def test_fatrelu_mul_at_its_limits(npu, shape):
    x = np.full(shape, 2, "f4")
    assert (npu.run("FatreluMul", x, f32([0]), like=x[:, ::2]) == 4).all()


def test_fatrelu_mul_checks_its_threshold_but_not_its_output(npu):
    x = np.ones((2, 8), "f4")
    with fails(TILING):
        npu.run("FatreluMul", x, f32([0, 0]), like=x[:, :4])
    with fails(INVALID):
        npu.run("FatreluMul", x, f16([0]), like=x[:, :4])
    with misuse("out of bounds", FAULT):
        npu.run("FatreluMul", x, f32([0]), like=x[:, :3])
    with misuse("crashes", TILING):
        npu.run("FatreluMul", x[:, :1], f32([0]), like=x)
