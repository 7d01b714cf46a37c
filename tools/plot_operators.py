"""Draws docs/operators.svg."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jax_cann as jc

CURVES = {
    "erfc(x)": jc.erfc,
    "sigmoid(x)": jc.sigmoid,
    "fast_gelu_v2(x)": jc.fast_gelu_v2,
    "fatrelu_mul([x, 1], 1.0)": lambda x: jc.fatrelu_mul(jnp.array([x, 1]), 1.0)[0],
    "mse_loss(x, 1.0)": lambda x: jc.mse_loss(x, 1.0),
}

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "jax_cann"})
x = jnp.linspace(-3, 3, 601)
figure, panels = plt.subplots(1, len(CURVES), figsize=(12, 2.5), layout="constrained")
for panel, (title, f) in zip(panels, CURVES.items(), strict=True):
    panel.plot(x, jax.vmap(f)(x), label="value")
    panel.plot(x, jax.vmap(jax.grad(f))(x), "--", label="derivative")
    panel.set_title(title)
    panel.grid(alpha=0.3)
panels[-1].legend()
figure.savefig(Path(__file__).parents[1] / "docs/operators.svg", metadata={"Date": None})
