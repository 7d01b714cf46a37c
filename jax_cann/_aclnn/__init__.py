"""CANN: finding it, asking what it can run, and the custom calls that reach it."""

import atexit

from jax_cann import _native
from jax_cann._aclnn import search

# A loaded `jax.export` program reaches the handlers with no Python of ours before it.
search.configure()
atexit.register(_native.shutdown)
