"""The one table of operators that every route must pass. A new operator adds a row to `CASES`."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jax_cann as jc


@dataclasses.dataclass(frozen=True)
class Case:
    """`vjp(cotangent, *args)` is the float64 gradient, and `plain` the formula in stock JAX."""

    function: str
    entry_point: str
    vjp: Callable
    plain: Callable
    options: dict = dataclasses.field(default_factory=dict)
    shapes: Callable = lambda shape: [
        shape
    ]  # Of the operands, or None where there is no such call.
    chip: str = "Ascend910B3"
    float64_kernel: bool = False

    def __str__(self):
        return "-".join([self.function, *map(str, self.options.values())])

    def operator(self, implementation):
        function = getattr(jc, self.function)
        return functools.partial(function, **self.options, implementation=implementation)

    def reference(self, *args):
        return getattr(jc.testing, self.function.removeprefix("inplace_"))(*args, **self.options)

    def gradients(self, cotangent, *args):
        with np.errstate(all="ignore"):
            return self.vjp(*(np.asarray(a, np.float64) for a in (cotangent, *args)))

    def operands(self, shape, dtype=np.float32, seed=0):
        rng = np.random.default_rng(seed)
        return [np.asarray(rng.normal(0, 1.5, s)).astype(dtype) for s in self.shapes(shape)]


def erfc_vjp(g, x):
    return [g * -2 / math.sqrt(math.pi) * np.exp(-(x**2))]


def sigmoid_vjp(g, x):
    return [g / (2 + 2 * np.cosh(x))]


def gelu_vjp(g, x):
    c = np.minimum(0.7071 * np.abs(x), 1.769) - 1.769
    bend = np.where(c == 0, 0, 0.2888 * 0.7071 * np.abs(x) * c)
    return [g * (0.5 + np.where(x < -1e-12, -1, 1) * (0.5 - 0.1444 * c**2 - bend))]


def plain_gelu(x):
    clipped = jnp.minimum(jnp.abs(0.7071 * x), 1.769)
    return x * (jnp.where(x < 0, -1.0, 1.0) * (0.5 - 0.1444 * (clipped - 1.769) ** 2) + 0.5)


def fatrelu_case(threshold, inclusive):
    def is_open(gate):
        return gate >= threshold if inclusive else gate > threshold

    def vjp(g, x):
        gate, value = np.split(x, 2, -1)
        halves = np.where(is_open(gate), g * value, 0), np.where(is_open(gate), gate, 0) * g
        return [np.concatenate(halves, -1)]

    def plain(x):
        gate, value = jnp.split(x, 2, -1)
        return jnp.where(is_open(gate), gate, 0) * value

    options = {"threshold": threshold, "inclusive": inclusive}
    shapes = lambda shape: [(*shape[:-1], 2 * shape[-1])] if shape else None  # noqa: E731
    return Case("fatrelu_mul", "aclnnFatreluMul", vjp, plain, options, shapes)


def mse_case(function, reduction, broadcast=False):
    axis = 0 if function == "mse_loss_out" else None

    def vjp(g, x, target):
        full = 2 * (x - target) * g / (np.size(x, axis) if reduction == "mean" else 1)
        return [full, -full.sum(0) if target.ndim < x.ndim else -full]

    def plain(x, target):
        squares = (x - target) ** 2
        return squares if reduction == "none" else getattr(squares, reduction)(axis)

    def shapes(shape):
        if shape or reduction == "none" or axis is None:
            return [shape, shape[1:] if broadcast else shape]
        return None

    return Case(function, "aclnnMseLossOut", vjp, plain, {"reduction": reduction}, shapes)


def plain_erfc(x):
    return jax.scipy.special.erfc(x)


CASES = [
    Case("erfc", "aclnnErfc", erfc_vjp, plain_erfc, float64_kernel=True),
    Case("inplace_erfc", "aclnnInplaceErfc", erfc_vjp, plain_erfc, float64_kernel=True),
    Case("sigmoid", "aclnnSigmoid", sigmoid_vjp, jax.nn.sigmoid, float64_kernel=True),
    Case(
        "inplace_sigmoid", "aclnnInplaceSigmoid", sigmoid_vjp, jax.nn.sigmoid, float64_kernel=True
    ),
    Case("fast_gelu_v2", "aclnnFastGeluV2", gelu_vjp, plain_gelu, chip="Ascend950PR_9599"),
    fatrelu_case(0.25, inclusive=True),
    fatrelu_case(-0.5, inclusive=False),
    mse_case("mse_loss_out", "mean"),
    mse_case("mse_loss_out", "none", broadcast=True),
    mse_case("mse_loss_out", "sum", broadcast=True),
    mse_case("mse_loss", "mean", broadcast=True),
]
# The first row of each primitive, for what does not depend on the options.
PRIMITIVES = list({c.function: c for c in CASES[::-1] if hasattr(jc, f"{c.function}_p")}.values())

# rtol and atol: one rounding in 16 bits, and a few in the wider dtypes.
TOLERANCES = {
    "float16": (2**-10, 1e-6),
    "bfloat16": (2**-7, 1e-6),
    "float32": (1e-5, 2e-6),
    "float64": (1e-12, 1e-14),
}


def assert_close(actual, expected, dtype=None):
    """Checks dtype, shape and values. A result too large for the dtype must be inf."""
    dtype = np.dtype(dtype or np.float32)
    assert actual.dtype == dtype
    with np.errstate(over="ignore"):
        rounded = np.asarray(expected).astype(dtype).astype(np.float64)
    expected = np.where(np.isinf(rounded), rounded, np.asarray(expected, np.float64))
    np.testing.assert_allclose(
        np.asarray(actual, np.float64), expected, *TOLERANCES[dtype.name], strict=True
    )
