"""Flax NNX, made importable on every supported JAX, for tests and benchmarks."""

import importlib

import jax


class PytreeTypes:
    def __contains__(self, cls):
        return jax.tree_util.default_registry.is_node(cls)


# Flax, up to 0.12.12 at least, imports this private name, which jax 0.12.2 no longer has.
vars(jax._src.tree_util).setdefault("_registry", PytreeTypes())
nnx = importlib.import_module("flax.nnx")
