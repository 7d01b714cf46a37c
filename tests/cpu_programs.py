"""What the tests of the CPU forms and of their loops share."""

import jax
import jax.numpy as jnp

import jax_cann as jc

DTYPES = ("float32", "bfloat16", "float16")
ELEMENTWISE = (jc.erfc, jc.sigmoid, jc.fast_gelu_v2)
LARGE = (256, 512)  # Past the size below which some forms give way to the plain formula.


def with_gradient(function):
    def both(x, *rest):
        y, pull_back = jax.vjp(lambda x: function(x, *rest[:-1]), x)
        return y, *pull_back(rest[-1])

    return both


def plain_fatrelu_mul(x, threshold=0.0):
    gate, value = jnp.split(x, 2, -1)
    return jnp.where(gate >= threshold, gate, 0) * value
