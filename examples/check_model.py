"""Checks a model against float64 references with chex, as the package's own suite does.

python examples/check_model.py
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np

import jax_cann as jc


def model(ops, x, target):
    """`jax_cann.testing` has the operators' names and arguments, so one model serves for both."""
    return ops.mse_loss_out(ops.sigmoid(ops.fast_gelu_v2(x)), target)


def main():
    data = np.random.default_rng(0).normal(size=(2, 32, 8))
    for dtype in (jnp.float32, jnp.bfloat16, jnp.float16):
        x, target = data.astype(dtype)
        actual = jax.jit(model, static_argnums=0)(jc, x, target)
        expected = model(jc.testing, x, target)
        chex.assert_trees_all_close(actual, expected, **jc.testing.tolerances(dtype))
        error = np.abs(np.asarray(actual, np.float64) - expected).max()
        print(f"{actual.dtype}: within CANN's tolerance, largest error {error:.1e}")


if __name__ == "__main__":
    main()
