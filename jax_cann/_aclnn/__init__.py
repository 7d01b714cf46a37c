"""CANN: finding it, asking what it can run, and the custom calls that reach it."""

import atexit

from jax_cann import _compat, _native  # noqa: F401 (_compat refuses a jaxlib that is too old)
from jax_cann._aclnn import custom_call, search

# A loaded `jax.export` program reaches the handlers with no Python of ours before it.
search.configure()
custom_call.register()
atexit.register(_native.shutdown)
