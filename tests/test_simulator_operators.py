"""Each operator of the cann device against NumPy, and where CANN departs from NumPy."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simulator
from simulator import A2, ASCEND_310P, ASCEND_950
from simulator_abi import FAULT, INVALID, NO_KERNEL, bfloat16, fails, is_poison, misuse
from simulator_abi import npu as npu

f16, f32, i32, i64 = np.float16, np.float32, np.int32, np.int64
F32, I32 = np.dtype("f4"), np.dtype("i4")
ONE = i32(1)
rng = np.random.default_rng(0)
X, Y = rng.normal(0, 3, (2, 3, 5, 41)).astype("f4")
X[0, 0, :8] = [0, -0.0, 0.5, 1.5, -2.5, np.inf, -np.inf, np.nan]
Y[0, 0, 7:9] = [1, np.nan]
Y[1] = X[1]
FINITE = np.nan_to_num(X, posinf=9, neginf=-9)
N, M = rng.integers(-(2**31), 2**31, (2, *X.shape), "i4")
SMALL = M % 7 - 7
P, Q = X > 0, Y > 0

# Operator: NumPy's function, and then each tuple of inputs.
ELEMENTWISE = {
    "Abs": (np.abs, [X], [N]),
    "Neg": (np.negative, [X], [N]),
    "Sign": (np.sign, [FINITE], [N]),
    "Exp": (np.exp, [X]),
    "Expm1": (np.expm1, [X]),
    "Log": (np.log, [X]),
    "Log1p": (np.log1p, [X]),
    "Sqrt": (np.sqrt, [X]),
    "Rsqrt": (lambda x: 1 / np.sqrt(x), [X]),
    "Tanh": (np.tanh, [X]),
    "Sin": (np.sin, [X]),
    "Cos": (np.cos, [X]),
    "Erf": (np.vectorize(math.erf, "f"), [X]),
    "Floor": (np.floor, [X]),
    "Ceil": (np.ceil, [X]),
    "Round": (np.round, [X], [i64(N) << 30 | 1]),
    "IsFinite": (np.isfinite, [X], [N]),
    "LogicalNot": (np.logical_not, [P], [X]),
    "BitwiseNot": (np.invert, [N], [P]),
    "Add": (lambda x, y, a: x + a * y, [X, Y, f32(2)], [N, M, ONE], [f16(X), Y[0], ONE]),
    "Sub": (lambda x, y, a: x - a * y, [X, Y, f32(2)], [N, M[:, :1], ONE]),
    "Mul": (np.multiply, [X, Y], [N, M], [np.int8(N), np.uint8(M)], [P, Q]),
    "Div": (np.divide, [X, Y], [np.float64(X), Y]),
    "DivMod": (lambda x, y, mode: x // y, [N, SMALL, 2], [np.int8(N), np.int8(SMALL), 2]),
    "FmodTensor": (np.fmod, [X, Y], [N, SMALL]),
    "PowTensorTensor": (np.power, [X, Y], [N, -SMALL]),
    "Atan2": (np.arctan2, [X, Y]),
    "Maximum": (np.maximum, [X, Y], [N, M], [P, Q]),
    "Minimum": (np.minimum, [X, Y], [N, M], [P, Q]),
    "EqTensor": (np.equal, [X, Y], [i64([2**60]), i64([2**60 + 1])]),
    "NeTensor": (np.not_equal, [X, Y], [P, Q]),
    "LtTensor": (np.less, [X, Y], [N, M], [np.uint64(N), np.uint64(M)]),
    "LeTensor": (np.less_equal, [X, Y], [N, M]),
    "GtTensor": (np.greater, [X, Y], [np.uint32(N), np.uint32(M)]),
    "GeTensor": (np.greater_equal, [X, Y], [P, Q]),
    "LogicalAnd": (np.logical_and, [P, Q], [X, M]),
    "LogicalOr": (np.logical_or, [P, Q]),
    "LogicalXor": (np.logical_xor, [P, Q], [X, Y]),
    "BitwiseAndTensor": (np.bitwise_and, [N, M], [P, Q]),
    "BitwiseOrTensor": (np.bitwise_or, [N, M], [P, Q]),
    "BitwiseXorTensor": (np.bitwise_xor, [N, M], [P, Q]),
    "LeftShift": (np.left_shift, [N, M % 32], [np.int8(N), np.int8(M % 8)]),
    "RightShift": (np.right_shift, [N, M % 32], [np.uint64(N), np.uint64(M % 64)]),
    "SWhere": (np.where, [P[0], X, Y[:, :1]], [P, N, M], [Q, np.complex64(X), np.complex64(Y)]),
}


def over(f):
    return lambda x, axes, keep, *_: f(x, tuple(axes) or None, keepdims=keep)


def along(f, dtype):
    return lambda x, axis, keep, *_: f(x, axis, keepdims=keep).astype(dtype)


def index_add(x, axis, index, source, alpha):
    x = x.copy()
    np.add.at(x.swapaxes(0, axis), index, alpha * source.swapaxes(0, axis))
    return x


WHOLE = np.round(FINITE)  # Sums of these are exact in any order.
OTHERS = {
    "Cast": (np.ndarray.astype, [FINITE, I32], [N, F32], [X, np.dtype("?")], [N, np.dtype("u2")]),
    "Arange": (
        lambda *bounds: np.arange(*bounds, dtype=bounds[0].dtype),
        [i32(0), i32(600), i32(1)],
        [f32(3), f32(-1), f32(-0.5)],
    ),
    "Cat": (np.concatenate, [(X, Y[:, :2], Y[:, :0]), 1], [(N,) * 40, -1], [(f16(X), Y), 0]),
    "Flip": (np.flip, [X, [0, -1]], [P, [1]], [X, []]),
    "ReduceSum": (
        over(np.sum),
        *([WHOLE, axes, keep, F32] for axes in ([], [0], [-1, 1]) for keep in (False, True)),
        [X[:0], [0], False, F32],
        [P, [1], False, np.dtype("i8")],
    ),
    "ProdDim": (along(np.prod, "f4"), [X, 1, False, F32], [X[:0], 0, True, F32]),
    "Amax": (over(np.max), [X, [-1], True], [N, [], False], [P, [0], False]),
    "Amin": (over(np.min), [X, [0, 2], False], [N, [], True]),
    "All": (over(np.all), [P, [0], False], [X, [], False], [P[:0], [0], False]),
    "Any": (over(np.any), [P, [0], True], [P[:0], [0], False]),
    "Cumsum": (np.cumsum, [WHOLE, 1, F32], [N, -1, I32], [P, 0, I32]),
    "IndexSelect": (
        lambda x, axis, index: x.take(index, axis),
        [X, 1, i32([4, 0, 4])],
        [N, 0, i64([2])],
    ),
    "IndexAdd": (index_add, [WHOLE, 1, i32([4, 0, 4]), WHOLE[:, :3], f32(2)]),
}
CASES = [
    pytest.param(op, f, args, id=f"{op}-{i}")
    for op, (f, *inputs) in (ELEMENTWISE | OTHERS).items()
    for i, args in enumerate(inputs)
]


def test_every_operator_of_the_device_is_tested():
    header = (Path(__file__).parents[1] / "csrc/acl/operators.h").read_text()
    declared = set(re.findall(r"^  X\((\w+)", header.partition("DEVICE_OPS")[2], re.MULTILINE))
    assert declared - {*ELEMENTWISE, *OTHERS} == {
        "InplaceCopy",
        "InplaceIndexCopy",
        "Matmul",
        "BatchMatMul",
    }


def scattered(npu, x):
    """The same values as a transposed, offset view with gaps."""
    padded = npu.put(np.stack([np.zeros_like(x.T), x.T], axis=-1))
    return padded.view(lambda array: array[..., 1].T)


@pytest.mark.parametrize(("op", "f", "args"), CASES)
def test_operator_agrees_with_numpy(npu, op, f, args):
    with np.errstate(all="ignore"):
        expected = np.asarray(f(*args))
    if op == "Add" and args[0].dtype == f16:
        expected = f32(expected)
    views = [scattered(npu, arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    out = scattered(npu, np.zeros_like(expected))
    npu.launch(op, *views, out)
    for result in npu.run(op, *args, like=expected), out.read():
        if expected.dtype.kind == "f":
            assert_allclose(result, expected, rtol=5e-7, strict=True)
        else:
            assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("op", ELEMENTWISE)
def test_elementwise_operator_takes_empty_arrays_and_at_most_8_axes(npu, op):
    f, args, *_ = ELEMENTWISE[op]

    def run(shape):
        new = [np.ones(shape, a.dtype) if isinstance(a, np.ndarray) else a for a in args]
        return npu.run(op, *new, like=f(*new))

    assert run((2, 0)).shape == (2, 0)
    with fails(INVALID, "8 axes"):
        run((1,) * 9)


@pytest.mark.parametrize(
    ("op", "args", "like"),
    [
        ("Abs", [X], f16(X)),
        ("Neg", [np.uint8(N)], np.uint8(N)),
        ("Exp", [N], X),
        ("Tanh", [np.float64(X)], np.float64(X)),
        ("Mul", [X, Y], N),
        ("Mul", [np.uint32(N), np.uint32(M)], np.uint32(N)),
        ("Mul", [X, Y[:2]], X),
        ("Mul", [X[:1], Y[:1]], X),
        ("Add", [N, M, f32(1)], N),
        ("DivMod", [X, Y, 3], X),
        ("EqTensor", [np.uint32(N), np.uint32(M)], P),
        ("BitwiseXorTensor", [np.uint32(N), np.uint32(M)], np.uint32(N)),
        ("SWhere", [N, X, Y], X),
        ("Arange", [ONE, i32(0), ONE], i32([0])),
        ("Cat", [(X, Y[:2]), 1], X),
        ("Cat", [(np.array(ONE),), 0], i32([0])),
        ("Flip", [X, [0, -3]], X),
        ("ReduceSum", [X, [3], False, F32], X[0]),
        ("ReduceSum", [X, [0], False, I32], X[0]),
        ("ReduceSum", [X, [], False, F32], X),
        ("Amax", [X[:0], [0], False], X[0]),
        ("Cumsum", [P, 0, np.dtype("?")], P),
        ("IndexSelect", [X, 0, i32([[0]])], X[:1]),
    ],
)
def test_refusals(npu, op, args, like):
    with fails(INVALID):
        npu.run(op, *args, like=like)


def test_the_950_has_more_unsigned_types(npu):
    a, b = np.uint32(N), np.uint32(M)
    with simulator.chip(ASCEND_950):
        assert_array_equal(npu.run("BitwiseXorTensor", a, b, like=a), a ^ b)


@pytest.mark.parametrize("dtype", [f16, bfloat16])
def test_16_bit_floats_convert_exactly_and_round_to_even(npu, dtype):
    every = np.arange(2**16, dtype="u2").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("f4")
        ties = f32((wide[1:].astype(float) + wide[:-1]) / 2)
        near = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        near = np.append(near, f32([65519.996, 65520, 3.4e38]))
        narrow = near.astype(dtype)
        assert_array_equal(npu.run("Cast", every, F32, like=wide), wide)
        assert_array_equal(f32(npu.run("Cast", near, narrow.dtype, like=narrow)), f32(narrow))


def test_cast_truncates_saturates_and_needs_an_output_of_its_type(npu):
    x = f32([-1.9, 1.9, np.nan, np.inf, -3e9])
    assert_array_equal(npu.run("Cast", x, I32, like=N[0, 0, :5]), [-1, 1, 0, 2**31 - 1, -(2**31)])
    with fails(NO_KERNEL):
        npu.run("Cast", x, I32, like=x)


@pytest.mark.parametrize(
    ("x", "dtype"), [(i64([2**40]), "f4"), (f32([2**40]), "i8"), (i32([4097]), "i1")]
)
@pytest.mark.parametrize("soc", [A2, ASCEND_950])
def test_three_casts_have_a_narrow_range_before_the_950(npu, soc, x, dtype):
    expected = x.astype(dtype)
    with simulator.chip(soc):
        assert (npu.run("Cast", x, expected.dtype, like=expected) == expected) == (soc != A2)


@pytest.mark.parametrize(
    ("soc", "dtype", "exact"),
    [
        (A2, "i4", True),
        (A2, "i8", False),
        (A2, "f8", False),
        (ASCEND_310P, "i4", False),
        (ASCEND_950, "i8", True),
    ],
)
def test_truncating_division_goes_through_float32_on_some_chips(npu, soc, dtype, exact):
    x, y = np.array([[-7, 2**24 + 1], [2, 1]], dtype)
    with simulator.chip(soc):
        assert_array_equal(npu.run("DivMod", x, y, 1, like=x), [-3, 2**24 + exact])


def test_integer_division_never_traps(npu):
    x, y = i64([7, -(2**63)]), i64([0, -1])
    assert_array_equal(npu.run("DivMod", x, y, 2, like=x), [-1, -(2**63)])
    assert_array_equal(npu.run("FmodTensor", x, y, like=x), [-1, 0])


def test_the_sign_of_nan_is_0(npu):
    assert npu.run("Sign", f32([np.nan]), like=f32([1])) == 0


def test_copy_broadcasts_and_casts_into_a_view(npu):
    whole = npu.put(N)
    npu.launch("InplaceCopy", whole.view(lambda x: x[:, 1:4, ::2]), WHOLE[0, 0, ::2])
    npu.launch("InplaceCopy", whole.view(lambda x: x[..., 1]), whole.view(lambda x: x[..., 3]))
    npu.wait()
    expected = N.copy()
    expected[:, 1:4, ::2] = WHOLE[0, 0, ::2]
    expected[..., 1] = N[..., 3]
    assert_array_equal(whole.read(), expected)


def test_zero_strides_broadcast(npu):
    x = npu.put(Y[0, 1]).view(lambda row: np.broadcast_to(row, X.shape))
    assert_array_equal(npu.run("Mul", x, X, like=X), Y[0, 1] * X)


def test_index_copy(npu):
    x = npu.put(N)
    npu.launch("InplaceIndexCopy", x, 1, i64([3, 1]), M[:, :2])
    npu.wait()
    expected = N.copy()
    expected[:, [3, 1]] = M[:, :2]
    assert_array_equal(x.read(), expected)


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_is_a_fault(npu, index):
    for op, *args in [
        ("IndexSelect", X, 0, i32([index]), X[:1]),
        ("IndexAdd", X, 0, i32([index]), X[:1], ONE, X),
        ("InplaceIndexCopy", X, 0, i32([index]), X[:1]),
    ]:
        npu.launch(op, *args)
        with misuse(f"aclnn{op} failed: the index {index}", FAULT):
            npu.wait()


def test_index_add_overwrites_its_input_and_skips_an_empty_source(npu):
    x, like = npu.put(f32([1, 2])), f32([0, 0])
    assert_array_equal(npu.run("IndexAdd", x, 0, i32([1]), f32([5]), ONE, like=like), [1, 7])
    assert_array_equal(x.read(), [1, 7])
    assert is_poison(npu.run("IndexAdd", x, 0, i32([]), f32([]), ONE, like=like))


def product(npu, a, b, like, mode=0, op="Matmul"):
    out = npu.empty(like.shape, like.dtype)
    npu.launch(op, a, b, out, mode)
    npu.wait()
    return out.read()


@pytest.mark.parametrize("dtype", [f32, f16, bfloat16])
@pytest.mark.parametrize(
    ("op", "left", "right"),
    [
        ("Matmul", (5, 71), (71, 19)),
        ("Matmul", (71,), (71,)),
        ("Matmul", (7,), (2, 7, 3)),
        ("Matmul", (2, 3, 7), (7,)),
        ("Matmul", (2, 1, 3, 4), (5, 4, 1)),
        ("Matmul", (3, 0), (0, 2)),
        ("BatchMatMul", (2, 3, 40), (2, 40, 5)),
        ("BatchMatMul", (2, 3, 1), (1, 1, 5)),
    ],
)
def test_matrix_products(npu, op, left, right, dtype):
    a, b = (np.random.default_rng(1).integers(-9, 9, shape) for shape in (left, right))
    expected = np.asarray(a @ b).astype(dtype)

    def transposed(npu, x):
        return npu.put(x.mT).view(lambda x: x.mT) if x.ndim > 1 else x

    for layout in lambda _, x: x, transposed, scattered:
        operands = (layout(npu, x.astype(dtype)) for x in (a, b))
        assert_array_equal(product(npu, *operands, expected, op=op), expected)


@pytest.mark.parametrize(
    ("soc", "mode", "expected"),
    [
        (A2, 0, [1 + 2**-20, 2**20]),
        (A2, 1, [1, 2**20]),
        (A2, 2, [1, np.inf]),
        (ASCEND_950, 3, [1, 2**20]),
        (ASCEND_310P, 1, [1, 65504]),
    ],
)
def test_cube_math_type_sets_the_precision_of_float32(npu, soc, mode, expected):
    a = f32([[1 + 2**-20], [2**20]])
    with simulator.chip(soc):
        assert_array_equal(product(npu, a, f32([[1]]), a, mode).ravel(), expected)


def test_matrix_product_refusals(npu):
    a, many_axes = np.ones((2, 2), "f4"), np.ones((1,) * 7, "f4")
    for args in (
        (i32(a), i32(a), i32(a)),
        (a, a[:1], a),
        (many_axes,) * 3,
        (a, a, a, 0, "BatchMatMul"),
    ):
        with fails(INVALID):
            product(npu, *args)
    with simulator.chip(ASCEND_310P), fails(INVALID, "cubeMathType"):
        product(npu, a, a, a)
