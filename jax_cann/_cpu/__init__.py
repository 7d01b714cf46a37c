"""Forms of the operators that XLA's CPU compiler turns into faster or more accurate loops.

They are plain jnp, so they fuse with their neighbours. `tools/fit_coefficients.py` fits their
coefficients, and `docs/performance.md` says what each one gains.
"""
