"""What the cann device launches, copies, allocates and waits for."""

import gc
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_cann as jc
import simulator
from on_device import in_a_new_process, npu, put, ramp, summary
from processes import ROOT

X = ramp(4, 6)


def runtime_calls(lines):
    """What a trace holds besides launches, their descriptors and the choice of a context."""
    names = (line["call"] for line in lines)
    return [name for name in names if name.startswith("aclrt") and "Context" not in name]


def test_a_warm_training_step_only_launches():
    example = runpy.run_path(str(ROOT / "examples/transformer.py"))
    state, batch = put((example["initial_state"](1), example["batch"](np.random.default_rng(0))))
    for _ in range(2):
        state, loss = example["train_step"](state, batch)
    with simulator.trace() as lines:
        for _ in range(3):
            state, loss = example["train_step"](state, batch)
    assert "aclnnFatreluMul" in {line["call"] for line in lines}
    assert runtime_calls(lines) == []
    assert np.isfinite(loss)


def test_uploads_and_counted_loops_do_not_wait_and_a_scan_fills_its_result_in_place():
    fn = jax.jit(lambda x: lax.scan(lambda c, row: (c + row, c), x[0], x))
    jax.block_until_ready(fn(put(X)))
    with simulator.trace() as lines:
        total, _ = fn(put(X))
    # The upload, and one copy of the constant that the stacked result starts as.
    assert [name for name in runtime_calls(lines) if name != "aclrtMalloc"] == 2 * [
        "aclrtMemcpyAsync"
    ]
    np.testing.assert_array_equal(total, X[0] + X.sum(0))


def test_constants_are_uploaded_once():
    fn, x = jax.jit(lambda x: x * X + X), put(X)
    with simulator.trace() as lines:
        for _ in range(3):
            fn(x)
    assert runtime_calls(lines).count("aclrtMemcpyAsync") == 1


@pytest.mark.parametrize(
    ("fn", "launches"),
    [
        (jc.erfc, "jax_cann_erfc"),
        (jc.sigmoid, "jax_cann_sigmoid"),
        (lambda x: jc.fatrelu_mul(x, 0.5), "jax_cann_fatrelu_mul"),
        (lambda x: x.T[1:, ::2] * x.reshape(6, 4)[0, :2], "aclnnMul"),
        (lambda x: x[1:].T @ x[:3, ::2], "aclnnMatmul"),
        (lambda x: jnp.broadcast_to(x.T, (3, 6, 4)).sum(1), "aclnnReduceSum"),
        (lambda x: x.T.ravel() + 1, "aclnnInplaceCopy aclnnAdd"),
        (lambda x: x.reshape(2, 12), ""),
        (lambda x: jnp.exp(x) * jax.jit(jnp.exp)(x), "aclnnExp aclnnMul"),
        (lambda x: jc.erfc(x) * jc.erfc(x), "jax_cann_erfc aclnnMul"),
        (lambda x: lax.optimization_barrier((-x, jnp.exp(x)))[0], "aclnnNeg"),
        (lambda x: x * jnp.where(jnp.tri(4, 6) > 0, 2.0, jnp.arange(6) / 3), "aclnnMul"),
        (lambda x: lax.cond(jnp.arange(3)[1] > 0, jnp.exp, jnp.log, x), "aclnnExp"),
    ],
)
def test_launches(fn, launches):
    planned = summary(fn, X)
    assert (" ".join(planned.launches), planned.host_fallbacks) == (launches, ())
    compiled, x = jax.jit(fn).lower(put(X)).compile(), put(X)
    with simulator.trace() as lines:
        compiled(x)
    assert sum(line["call"].endswith("WorkspaceSize") for line in lines) == len(planned.launches)


def test_a_chip_without_the_kernel_runs_the_formula_on_the_npu():
    planned = summary(jax.value_and_grad(lambda x: jc.fast_gelu_v2(x).sum()), X)
    assert planned.host_fallbacks == ()
    assert planned.launches
    assert all(name.startswith("aclnn") for name in planned.launches)


def test_a_chain_of_100_peaks_where_a_chain_of_3_does():
    code = """
        import jax, numpy as np
        for device, length in zip(jax.devices("cann"), (3, 100)):
            def chain(x):
                for i in range(length):
                    x = jax.numpy.tanh(x) if i % 2 else x * 0.5
                return x
            jax.jit(chain)(jax.device_put(np.ones(1 << 14, "float32"), device)).block_until_ready()
            print(device.memory_stats()["peak_bytes_in_use"])
    """
    short, long = map(int, in_a_new_process(code, devices=2).split())
    assert long == short
    assert 3 << 16 <= short < 5 << 16


def test_memory_comes_back_with_its_array_and_its_program():
    def in_use():
        gc.collect()
        return npu().memory_stats()["bytes_in_use"]

    jax.clear_caches()
    before = in_use()
    fn = jax.jit(lambda x: x + np.arange(1024.0))
    y = fn(put(np.ones(1024, np.float32)))
    assert in_use() == before + 2 * 4096  # The result and the constant.
    y.delete()
    jax.clear_caches()
    assert in_use() == before
