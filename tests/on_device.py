"""Runs a function on the cann device and on the CPU, for the device's tests."""

import jax
import numpy as np

from jax_cann import _device
from jax_cann._cli import simulate
from processes import python


def npu(index=0):
    return jax.devices("cann")[index]


def put(tree, index=0):
    return jax.device_put(tree, npu(index))


def in_a_new_process(code, devices=1, **env):
    """What `code` prints, on the simulator."""
    return python(code, env=simulate.environment(devices=devices) | env)


def summary(fn, *args):
    with jax.default_device(npu()):
        return _device.summarise(jax.jit(fn).lower(*put(args)).compiler_ir())


def assert_same(actual, expected, tolerance=None):
    """Integers must be equal. Floats may differ by a few roundings, or by `tolerance`."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    leaves = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    for i, (got, wanted) in enumerate(leaves):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if not jax.numpy.issubdtype(got.dtype, np.inexact):
            np.testing.assert_array_equal(got, wanted, err_msg=f"result {i}")
            continue
        within = 4 * float(jax.numpy.finfo(got.dtype).eps) if tolerance is None else tolerance
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        got, wanted = np.asarray(got).astype(wide), np.asarray(wanted).astype(wide)
        np.testing.assert_allclose(got, wanted, rtol=within, atol=within, err_msg=f"result {i}")


def assert_agrees(fn, *args, fallback="error", tolerance=None):
    """The device gives the CPU's result, by default with no host fallback, and keeps its inputs."""
    on_cpu = jax.device_put(args, jax.devices("cpu")[0])
    expected, inputs = jax.jit(fn)(*on_cpu), put(args)
    with _device.host_fallback(fallback), jax.default_device(npu()):
        actual = jax.jit(fn)(*inputs)
    assert all(leaf.devices() == {npu()} for leaf in jax.tree.leaves(actual))
    assert_same(actual, expected, tolerance)
    assert_same(inputs, on_cpu, 0)


def ramp(*shape, dtype=np.float32):
    """Small whole numbers in no order, so that sums and products are exact."""
    return np.random.default_rng(len(shape)).integers(-4, 5, shape).astype(dtype)
