"""The cann device when CANN fails, memory runs out, or the process is unkind."""

import collections
import concurrent.futures
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_cann as jc
import simulator
from jax_cann import _device
from jax_cann._cli import simulate
from on_device import in_a_new_process, npu, put, ramp
from processes import assert_flat_over_100_000_calls, run

# JAX's fast path for a repeated call raises the second.
DEVICE_ERROR = (jax.errors.JaxRuntimeError, ValueError)
X = ramp(3, 4)


def held():
    gc.collect()
    live = simulator.live()
    kinds = ("tensors", "lists", "scalars", "arrays", "executors")
    return [live[kind] for kind in kinds], npu().memory_stats()["bytes_in_use"]


@jax.jit
def every_kind_of_step(x):
    y = jnp.concatenate([jc.erfc(x), x + 1]).sum(0)
    return lax.cond(y[0] > 0, jnp.sort, jnp.negative, y), x.ravel()


def test_each_cann_call_fails_in_turn():
    def attempt():
        with _device.host_fallback("allow"):
            return jax.device_get(every_kind_of_step(put(X)))[0]

    expected = attempt()
    with simulator.trace() as lines:
        attempt()
    before, seen = held(), collections.Counter()
    for name in (line["call"] for line in lines):
        # A failed destructor has nobody to tell. A query comes and goes with the timing.
        if name.startswith("aclDestroy") or "Context" in name or name == "aclrtStreamQuery":
            continue
        seen[name] += 1
        with simulator.fail(name, 507000, seen[name]), pytest.raises(DEVICE_ERROR) as caught:
            attempt()
        message = str(caught.value)
        del caught
        assert name in message
        assert "a simulated failure" in message
        assert "507000" in message or name.startswith("aclCreate")  # Those return null.
        if name.startswith("aclnn"):
            assert ("phase 1" if name.endswith("Size") else "phase 2") in message
            assert "float32[" in message or "bool[" in message
        np.testing.assert_array_equal(attempt(), expected)
        assert held() == before
    assert {"aclnnErfc", "aclCreateTensorList", "aclrtMemcpy", "aclrtSynchronizeStream"} <= set(
        seen
    )


@pytest.mark.slow
def test_each_call_of_the_first_use_fails_in_turn():
    code = """
        import jax, numpy as np, simulator
        npu, x = jax.devices("cann")[0], np.ones(3, "float32")
        def attempt(fn=jax.jit(lambda x: x + 2)):
            return fn(jax.device_put(x, npu)).tolist()
        for name in ("aclrtSetDevice aclrtGetCurrentContext aclrtCreateStream aclrtMalloc"
                     " aclrtMallocHost aclnnAddGetWorkspaceSize aclrtMemcpyAsync"
                     " aclrtSetCurrentContext aclrtStreamQuery").split():
            with simulator.fail(name):
                try:
                    print(name, "did not fail:", attempt())
                except (RuntimeError, ValueError) as error:
                    assert name in str(error) and "507000" in str(error), error
        print(attempt(), simulator.live()["streams"], simulator.misuses())
    """
    assert in_a_new_process(code) == "[3.0, 3.0, 3.0] 1 []\n"


def test_a_fault_surfaces_on_the_array_that_it_spoiled():
    earlier = jc.sigmoid(put(X)).block_until_ready()
    x = put(X)
    with simulator.fault("aclnnErfc"):
        spoiled = jc.erfc(x)
        derived = spoiled + 1
        with pytest.raises(DEVICE_ERROR, match=r"erfc.*5070[13]5"):
            spoiled.block_until_ready()
    for array in (spoiled, derived, spoiled * 2, jax.device_put(spoiled, npu(), may_alias=False)):
        with pytest.raises(DEVICE_ERROR, match=r"5070[13]5"):
            np.asarray(array)
    np.testing.assert_array_equal(x, X)
    np.testing.assert_allclose(earlier, 1 / (1 + np.exp(-X)), rtol=1e-6)
    np.testing.assert_allclose(jc.erfc(x), jc.erfc(X), rtol=1e-6)


@pytest.mark.parametrize("size", [3, 5_000_000])  # The second makes the upload itself wait.
def test_a_fault_is_not_lost_to_a_wait_for_something_else(size):
    other = np.arange(size, dtype=np.int32)
    with simulator.fault("aclnnErfc"):
        spoiled = jc.erfc(put(X))
        np.testing.assert_array_equal(put(other), other)
    with pytest.raises(DEVICE_ERROR, match="erfc"):
        np.asarray(spoiled)


def test_a_full_npu_empties_the_cache_and_then_raises():
    code = """
        import jax, numpy as np, simulator
        npu, MiB = jax.devices("cann")[0], 1 << 20
        def ones(size):
            return jax.device_put(np.ones(size, "int8"), npu)
        with simulator.memory(10 * MiB):
            ones(6 * MiB).delete()
            x = ones(7 * MiB)
            print(simulator.calls()["aclrtFree"])
            try:
                ~x
            except (RuntimeError, ValueError) as error:
                print("RESOURCE_EXHAUSTED" in str(error), "out of memory" in str(error))
            print(x[-1], npu.memory_stats()["bytes_limit"] // MiB, simulator.misuses())
    """
    assert in_a_new_process(code) == "1\nTrue True\n1 10 []\n"


def test_eight_threads_on_two_npus():
    @jax.jit
    def step(x):
        x = lax.while_loop(lambda x: x[0] % 3 != 0, lambda x: x + 1, x + 1)
        return jnp.sort(x)

    def work(index):
        x = put(np.arange(50, dtype=np.int32), index % 2)
        for i in range(40):
            x = step(x) + shared[index % 2]
            if i % 10 == index:
                x = put(x, index % 2 ^ 1) if i % 20 == index else np.asarray(x)
                x = put(x, index % 2)
        return np.asarray(x)

    shared = [put(np.int32(3), index) for index in range(2)]
    with _device.host_fallback("allow"), concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(8)))
    np.testing.assert_array_equal(results, [np.arange(50) + 240] * 8)


@pytest.mark.slow
def test_memory_is_flat_over_100_000_calls():
    call = "y = jc.erfc(x) if i % 2 else x * 2.0; i % 1000 == 999 and np.asarray(y)"
    assert_flat_over_100_000_calls("cann", call)


@pytest.mark.slow
def test_a_fork_after_import_works_and_one_after_use_is_told_why_not():
    code = """
        import os, sys, warnings, jax, numpy as np, jax_cann as jc
        warnings.simplefilter("ignore")  # JAX warns of any fork.
        def use():
            return jax.device_put(np.ones(2, "float32"), jax.devices("cann")[0])
        def in_a_child(task):
            if os.fork() == 0:
                try:
                    print(task())
                except (RuntimeError, ValueError) as error:
                    print("spawn" in str(error))
                sys.stdout.flush()
                os._exit(0)
            assert os.wait()[1] == 0
        in_a_child(lambda: use() + 1)
        x = use() + 2
        in_a_child(use)
        in_a_child(lambda: np.asarray(x))
        print(x)
    """
    assert in_a_new_process(code) == "[2. 2.]\nTrue\nTrue\n[3. 3.]\n"


@pytest.mark.parametrize(("wait", "seconds"), [("y.block_until_ready()", 60), ("forever(y)", 0.1)])
def test_an_interrupt_ends_a_wait(wait, seconds):
    code = f"""
        import os, signal, threading, time, jax, numpy as np, simulator
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = jax.device_put(np.ones(2, "float32"), jax.devices("cann")[0])
        loop = jax.jit(lambda x: jax.lax.while_loop(lambda x: x[0] > 0, abs, x))
        forever = loop.lower(x).compile()
        y = x + 1
        syncs = simulator.calls()["aclrtSynchronizeStream"]
        def interrupt():
            while simulator.calls()["aclrtSynchronizeStream"] == syncs:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        with simulator.slow_waits({seconds}):
            threading.Thread(target=interrupt).start()
            try:
                try:
                    {wait}
                    print("not interrupted")
                finally:
                    time.sleep(0.01)
            except KeyboardInterrupt:
                print("interrupted", y.is_ready())
        print(y, y + 1)
    """
    ready = wait.startswith("forever")  # That loop has waited for y.
    assert in_a_new_process(code) == f"interrupted {ready}\n[2. 2.] [3. 3.]\n"


def test_exit_with_work_still_queued(tmp_path):
    code = """if True:
        import threading, jax, numpy as np, jax_cann as jc
        x, y = (jax.device_put(np.ones(2, "float32"), npu) for npu in jax.devices("cann"))
        queued = [jc.erfc(x) for _ in range(100)], jc.erfc(y)
        queued[1].copy_to_host_async()
    """
    trace = tmp_path / "trace"
    env = simulate.environment(devices=2, trace=trace) | {"JAX_CANN_SIMULATOR_WAIT_MS": "100"}
    assert run("-c", code, env=env).stderr == ""
    calls = [line["call"] for line in simulator.read_trace(trace)]
    made = collections.Counter(calls)
    assert calls[-1] == "aclFinalizeReference"
    assert (made["aclnnErfc"], made["aclrtFreeHost"]) == (101, 2)
    assert made["aclrtDestroyStream"] == made["aclrtCreateStream"]
    assert made["aclrtFree"] == made["aclrtMalloc"]
