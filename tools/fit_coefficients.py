"""Fits the approximations in `jax_cann/_cpu/` and prints their coefficients, lowest power first.

Run `python tools/fit_coefficients.py`, paste what changed, and run `tests/test_accuracy.py`.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander

Fit = tuple[np.ndarray, np.ndarray, float]

ERFC_ZERO_FLOAT16 = 4.0  # Beyond this, erfc rounds to 0 in float16.
ERFC_FLUSHED = 9.2  # Beyond this, it is subnormal in float32 and bfloat16.

erfc = np.vectorize(math.erfc)


def erfcx(a: np.ndarray) -> np.ndarray:
    return erfc(a) * np.exp(a * a)


def nodes(low: float, high: float, count: int = 2000) -> np.ndarray:
    """Chebyshev points, which crowd towards the ends as the extremes of the error do."""
    angles = np.pi * (np.arange(count) + 0.5) / count
    return (low + high) / 2 - (high - low) / 2 * np.cos(angles)


def minimax(x: np.ndarray, y: np.ndarray, weight: np.ndarray, degrees: tuple[int, int]) -> Fit:
    """P, Q and the largest `|weight (P/Q - y)|`, with Q(0) = 1 and float32 coefficients.

    The coefficients are rounded one at a time, so that the later ones make up for the earlier.
    """
    m, n = degrees
    basis = np.hstack([polyvander(x, m), -y[:, None] * polyvander(x, n)[:, 1:]])
    coefficients = np.zeros(m + n + 1)
    free = np.ones(m + n + 1, bool)

    def quotient() -> tuple[np.ndarray, np.ndarray]:
        return coefficients[: m + 1], np.concatenate([[1.0], coefficients[m + 1 :]])

    def errors() -> np.ndarray:
        p, q = quotient()
        return np.abs(weight * (polyval(x, p) / polyval(x, q) - y))

    for rounded in np.argsort(np.r_[0 : m + 1, 1 : n + 1], kind="stable"):
        # Lawson's iteration: least squares of P - yQ, leaning ever more on the worst points.
        emphasis = np.ones_like(x)
        for step in range(200):
            scale = weight * np.sqrt(emphasis) / polyval(x, quotient()[1])
            rest = y - basis[:, ~free] @ coefficients[~free]
            coefficients[free] = np.linalg.lstsq(basis[:, free] * scale[:, None], rest * scale)[0]
            if step > 5:  # Q has settled by now.
                emphasis *= errors()
                emphasis /= emphasis.max()
        coefficients[rounded] = np.float32(coefficients[rounded])
        free[rounded] = False
    return *quotient(), errors().max()


def fits() -> Iterator[tuple[str, Fit]]:
    """Each fit under its name in the source. The weights make the errors relative to the result."""
    r = nodes(-0.5, 0.5) * math.log(2)
    yield "exponential._COARSE", minimax(r, np.expm1(-r) / r, np.abs(r) * np.exp(r), (3, 0))
    yield "exponential._FINE", minimax(r, (np.expm1(-r) + r) / r**2, r**2 * np.exp(r), (4, 0))

    # e**-r = (even - r) / (even + r) for even = r coth(r / 2), a function of r**2.
    yield "exponential._EVEN", minimax(r**2, r / np.tanh(r / 2), np.abs(r) / 2, (1, 0))

    x = nodes(0, 1)
    ratio = np.tanh(x / 2) / x
    yield "sigmoid._TANH", minimax(x**2, ratio, 1 / ratio, (4, 0))

    a = nodes(0, ERFC_ZERO_FLOAT16)
    # Results below 2**-14 are subnormal in float16, and have fewer digits to get right.
    digits = np.minimum(1, erfc(a) * 2**14)
    root = erfc(a) ** (1 / 8)
    yield "erfc._ROOT", minimax(a, root, 8 * digits / root, (8, 0))

    a = nodes(0, ERFC_FLUSHED)
    yield "erfc._COARSE", minimax(a, erfcx(a), 1 / erfcx(a), (2, 3))

    slope = float(np.float32(math.sqrt(math.pi)))
    yield "erfc._FINE", minimax(a, (1 / erfcx(a) - 1) / a - slope, a * erfcx(a), (3, 4))


def main() -> None:
    for name, (p, q, error) in fits():
        print(f"{name}: relative error {error:.2g}")
        for polynomial in (p, q) if len(q) > 1 else (p,):
            print(f"    ({', '.join(str(np.float32(c)) for c in polynomial)})")


if __name__ == "__main__":
    main()
