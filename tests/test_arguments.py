"""What the operators accept, how it is promoted, and what they say of the rest."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_cann as jc
from cases import CASES, PRIMITIVES, assert_close

ONES = np.ones((3, 4), np.float32)
VECTOR = np.array([1, 2, 3], np.float32)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", ["erfc", "sigmoid", "fast_gelu_v2"])
def test_promotion_is_that_of_jax_scipy(name, x64):
    with jax.enable_x64(x64):
        for x in [
            1,
            1.5,
            True,
            np.float16(1),
            *(np.ones(2, t) for t in ["?", "i1", "u2", "i4", "i8", "f8"]),
        ]:
            actual = getattr(jc, name)(x)
            assert jax.typeof(actual) == jax.typeof(jax.scipy.special.erfc(x))
            assert_close(actual, getattr(jc.testing, name)(x), actual.dtype)


@pytest.mark.parametrize(
    ("x", "target", "dtype"),
    [
        (ONES.astype(jnp.bfloat16), 0.5, jnp.bfloat16),
        (2, ONES.astype(np.float16), np.float16),
        (ONES.astype(np.float16), ONES.astype(jnp.bfloat16) / 2, np.float32),
        (ONES.astype(np.float16), np.arange(4, dtype=np.int32), np.float16),
        (np.array([0, 200], np.uint8), np.array([255, 0], np.uint8), np.float32),
        (np.array([True, False]), np.array([False, False]), np.float32),
    ],
)
def test_the_loss_promotes_as_jax_does(route, x, target, dtype):
    with jax.default_device(route.device):
        assert_close(route.mse_loss_out(x, target), jc.testing.mse_loss_out(x, target), dtype)


def test_integer_gates_meet_a_fractional_threshold(route):
    assert_close(route.fatrelu_mul(route.array([1, 2, 3, 4], np.int32), 1.5), [0, 8])


@pytest.mark.parametrize("case", PRIMITIVES, ids=str)
def test_the_primitive_is_public(case):
    primitive = getattr(jc, f"{case.function}_p")
    assert isinstance(primitive, jax.extend.core.Primitive)
    jaxpr = jax.make_jaxpr(case.operator(None))(*case.operands((3, 4)))
    assert jaxpr.eqns[-1].primitive is primitive


def test_primitives_bind_with_default_parameters():
    assert_close(jc.erfc_p.bind(VECTOR), jc.testing.erfc(VECTOR))
    assert_close(jc.mse_loss_out_p.bind(ONES, 3 * ONES), [4] * 4)
    assert_close(jc.fatrelu_mul_p.bind(ONES, np.ones((1, 1), np.float32)), ONES[:, :2])


@pytest.mark.parametrize("case", CASES, ids=str)
class TestEveryOperatorRefuses:
    @pytest.mark.parametrize("dtype", [np.complex64, jnp.float8_e4m3fn])
    def test_dtype(self, case, dtype):
        with pytest.raises(
            TypeError, match=f"{case.function}: got dtype {np.dtype(dtype)}.*float32"
        ):
            case.operator(None)(*case.operands((2,), dtype))

    @pytest.mark.parametrize("bad", [[1.0, 2.0], "1", None])
    def test_what_is_no_array(self, case, bad):
        with pytest.raises(TypeError, match=f"{case.function}: got a {type(bad).__name__}"):
            case.operator(None)(bad, *case.operands((2,))[1:])

    @pytest.mark.parametrize("bad", ["npu", True, ["jnp"]])
    def test_implementation(self, case, bad):
        with pytest.raises(ValueError, match=f"{case.function}: got implementation=.*'aclnn'"):
            case.operator(bad)(*case.operands((2,)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jc.fatrelu_mul(ONES.T), ValueError, r"fatrelu_mul: got shape \(4, 3\).*even"),
        (lambda: jc.fatrelu_mul(1.0), ValueError, r"fatrelu_mul: got shape \(\)"),
        (lambda: jc.fatrelu_mul(ONES, VECTOR), ValueError, r"threshold of shape \(3,\).*vmap"),
        (lambda: jc.fatrelu_mul(ONES, np.nan), ValueError, "fatrelu_mul: got threshold=nan"),
        (lambda: jc.fatrelu_mul(ONES, -jnp.array(np.inf)), ValueError, "got threshold=-inf"),
        (lambda: jax.jit(lambda x: jc.fatrelu_mul(x, np.inf))(ONES), ValueError, "threshold=inf"),
        (lambda: jc.fatrelu_mul(ONES, 1j), TypeError, "fatrelu_mul: got dtype complex"),
        (lambda: jc.fatrelu_mul(ONES, None), TypeError, "fatrelu_mul: got a NoneType"),
        (lambda: jc.fatrelu_mul(ONES, inclusive="no"), TypeError, "got inclusive='no'"),
        (lambda: jc.mse_loss_out(ONES, VECTOR), ValueError, r"mse_loss_out: .*\(3, 4\) and \(3,\)"),
        (lambda: jc.mse_loss_out(1.0, 2.0), ValueError, "mse_loss_out: got scalars.*'none'"),
        (lambda: jax.vmap(jc.mse_loss_out)(VECTOR, VECTOR), ValueError, "got scalars"),
        (lambda: jc.mse_loss_out(ONES, ONES, "avg"), ValueError, "got reduction='avg'.*'mean'"),
        (lambda: jc.mse_loss_out(ONES, ONES, 3), ValueError, "got reduction=3"),
        (lambda: jc.mse_loss_out(ONES, ONES, -1), ValueError, "got reduction=-1"),
        (lambda: jc.mse_loss_out(ONES, ONES, True), ValueError, "got reduction=True"),
        (lambda: jc.mse_loss(ONES, ONES, None), ValueError, "mse_loss: got reduction=None"),
        (lambda: jc.inplace_erfc(jnp.arange(3)), TypeError, "inplace_erfc: got dtype int32.*erfc"),
        (lambda: jc.erfc(jax.random.key(0)), TypeError, "erfc: got dtype key"),
        (lambda: jc.erfc_p.bind(jnp.arange(3)), TypeError, r"erfc: got int32\[3\]"),
        (lambda: jc.mse_loss_out_p.bind(ONES, ONES[0]), ValueError, "one rank"),
        (lambda: jc.testing.tolerances(np.int32), TypeError, "got dtype int32"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("loss", [jc.mse_loss_out, jc.mse_loss])
def test_column_against_vector_is_refused(loss):
    for pair in [(VECTOR[:, None], VECTOR), (VECTOR, VECTOR[:, None])]:
        with pytest.raises(ValueError, match=r"\[:, None\].*\[None, :\]"):
            loss(*pair)
    assert loss(VECTOR[:, None], VECTOR[None, :], "none").shape == (3, 3)
    assert loss(VECTOR[:1, None], VECTOR[:1], "none").shape == (1, 1)
