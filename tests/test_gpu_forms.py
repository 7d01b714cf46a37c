"""Programs lowered for NVIDIA GPUs, run on the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import jax_cann as jc
from jax_cann._compat import compile_for_host
from test_accuracy import HALVES, SECOND, TABLE, ulp_error


def as_on_gpu(function, x):
    lowered = jax.jit(function).trace(x).lower(lowering_platforms=("cuda",))
    (result,) = compile_for_host(lowered.as_text())(x)
    return result


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
@pytest.mark.parametrize("name", ["erfc", "erfc'"])
def test_erfc_keeps_its_digits_in_the_tail(name, dtype):
    """In float32, a rounded square in the exponential costs up to 65 ULP."""
    x = np.random.default_rng(0).uniform(-9.4, 9.4, 2**16).astype(jnp.dtype(dtype))
    x[:3] = np.nan, np.inf, -np.inf
    row = TABLE[name]
    error = ulp_error(as_on_gpu(row.function, x), row.reference(np.float64(x)))
    assert error <= (row.float32_limit if dtype == "float32" else 0.51)


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
def test_erfcs_second_derivative(dtype):
    x = np.random.default_rng(1).uniform(-9.2, 9.2, 2**16).astype(jnp.dtype(dtype))
    row = SECOND["erfc"]
    error = ulp_error(as_on_gpu(row.function, x), row.reference(np.float64(x)))
    assert error <= (row.float32_limit if dtype == "float32" else 0.52)


def test_float64_keeps_the_plain_formula():
    x = np.linspace(-5, 25, 1000)
    with jax.enable_x64():
        np.testing.assert_allclose(as_on_gpu(jc.erfc, x), scipy.special.erfc(x), 1e-12)


def test_a_program_for_several_platforms_keeps_the_form():
    def has_plain_formula(*platforms):
        traced = jax.jit(TABLE["erfc'"].function).trace(np.ones(3, np.float32))
        return "stablehlo.exponential" in traced.lower(lowering_platforms=platforms).as_text()

    assert not has_plain_formula("cpu", "cuda")
    assert has_plain_formula("cpu", "cuda", "tpu")
