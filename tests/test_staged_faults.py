"""The staged route when CANN fails, memory runs out, or the process is unkind."""

import collections
import concurrent.futures

import jax
import numpy as np
import pytest

import jax_cann as jc
import simulator
from cases import CASES, assert_close
from processes import assert_flat_over_100_000_calls, python, run
from routes import STAGED

# JAX's fast path for a repeated call raises the second.
FAILED_CALL = (jax.errors.JaxRuntimeError, ValueError)
ENTRY_POINTS = {case.entry_point: case for case in CASES}


@pytest.mark.parametrize("case", ENTRY_POINTS.values(), ids=str)
def test_each_cann_call_fails_in_turn(case):
    args = case.operands((3, 4))

    def attempt():
        assert_close(case.operator("aclnn")(*args), case.reference(*args))

    with simulator.chip(case.chip):
        attempt()
        with simulator.trace() as calls:
            attempt()
        before, seen = simulator.live(), collections.Counter()
        for name in (call["call"] for call in calls):
            # A destructor has nobody to tell. Whether a context is set depends on the thread.
            if name in ("aclDestroyTensor", "aclrtSetCurrentContext", "aclGetRecentErrMsg"):
                continue
            seen[name] += 1
            with simulator.fail(name, 507000, seen[name]), pytest.raises(FAILED_CALL) as caught:
                attempt()
            message = str(caught.value)
            assert f"{case.function.replace('mse_loss', 'mse_loss_out')} on float32[" in message
            assert name in message
            assert "a simulated failure" in message
            assert "507000" in message or name == "aclCreateTensor"  # It returns null.
            if name.startswith("aclnn"):
                assert ("phase 1" if name.endswith("Size") else "phase 2") in message
            assert simulator.live() == before
            attempt()
    assert {case.entry_point, f"{case.entry_point}GetWorkspaceSize", "aclrtMemcpy"} <= set(seen)
    assert "aclrtMalloc" not in seen


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    "aclInit aclrtGetDeviceCount aclrtSetDevice aclrtGetCurrentContext aclrtCreateStream"  # noqa: SIM905
    " aclrtMalloc aclCreateTensor aclnnErfcGetWorkspaceSize aclrtSetCurrentContext".split(),
)
def test_each_call_of_the_first_use_fails(name):
    code = """
        import sys, threading, jax_cann as jc, simulator
        def attempt():
            try:
                print(jc.erfc(0.0, implementation="aclnn"))
            except (RuntimeError, ValueError) as error:
                assert all(s in str(error) for s in ["erfc", sys.argv[1], "simulated failure"])
                print("failed")
        def in_a_thread():
            thread = threading.Thread(target=attempt)
            thread.start()
            thread.join()
        import jax; jax.devices("cpu")
        with simulator.fail(sys.argv[1]):
            in_a_thread(), in_a_thread()
        in_a_thread()
        live = simulator.live()
        print(live["streams"], live["tensors"], live["executors"], simulator.misuses())
    """
    lines = python(code, name, soc=simulator.A2, env={"JAX_PLATFORMS": "cpu"}).splitlines()
    assert sorted(lines[:2]) == ["1.0", "failed"]
    assert lines[2:] == ["1.0", "1 0 0 []"]


def test_a_null_message_and_a_kernel_fault_are_reported():
    x = np.zeros(3, np.float32)
    for trouble, message in [
        (simulator.fail("aclnnErfc", 361001, message=False), r"RUNTIME_ERROR\): CANN gave no"),
        (simulator.fault("aclnnErfc"), r"erfc on float32.*aclrtSynchronizeStream.*507035"),
    ]:
        with trouble, pytest.raises(FAILED_CALL, match=message):
            STAGED.erfc(x).block_until_ready()
    assert_close(STAGED.erfc(x), [1, 1, 1])


def test_a_failure_between_chunks_leaves_nothing_queued():
    x = np.ones((200_001, 2), np.float32)
    with simulator.fail("aclnnFatreluMul", nth=2), pytest.raises(FAILED_CALL, match="phase 2"):
        STAGED.fatrelu_mul(x).block_until_ready()
    assert_close(STAGED.erfc(0 * x[:, 0]), x[:, 0])


def test_nothing_leaks_over_1000_calls_that_fail_in_each_phase():
    x = np.ones((2, 4), np.float32)
    STAGED.fatrelu_mul(x).block_until_ready()
    before = simulator.live()
    steps = ["aclnnFatreluMulGetWorkspaceSize", "aclnnFatreluMul", "aclCreateTensor", "aclrtMemcpy"]
    for name in steps * 250:
        with simulator.fail(name), pytest.raises(FAILED_CALL, match=name):
            STAGED.fatrelu_mul(x).block_until_ready()
    assert simulator.live() == before


def test_a_full_npu_empties_the_cache_and_then_raises():
    code = """
        import numpy as np, jax_cann as jc, simulator
        def attempt(fn, mebibytes):
            try:
                x = np.zeros(mebibytes << 18, "float32")
                print(fn(x, implementation="aclnn")[-1])
            except (RuntimeError, ValueError) as error:
                print("207001" in str(error))
        with simulator.memory(10 << 20):
            for mebibytes in (4, 3, 6, 4):
                attempt(jc.erfc, mebibytes)
            attempt(jc.fatrelu_mul, 1)  # Its workspace, which comes after phase 1, is 16 MiB.
        print(simulator.live()["executors"], simulator.misuses())
    """
    assert python(code, soc=simulator.A2).split() == [
        "1.0",
        "1.0",
        "True",
        "1.0",
        "True",
        "0",
        "[]",
    ]


@pytest.mark.parametrize(
    ("target", "operands", "result", "attributes"),
    [
        ("fatrelu_mul", [(2, 4), (1,)], (9, 2), {}),
        ("fatrelu_mul", [(2, 4), (0,)], (2, 2), {}),
        ("fatrelu_mul", [(2, 4)], (2, 2), {}),
        ("mse_loss_out", [(0, 3), (0, 3)], (3,), {"reduction": 1}),
        ("mse_loss_out", [(3,), (3,)], (3,), {}),
        ("inplace_erfc", [(3,)], (9,), {}),
    ],
)
def test_a_malformed_custom_call_is_refused(target, operands, result, attributes):
    call = jax.ffi.ffi_call(f"jax_cann_{target}", jax.ShapeDtypeStruct(result, np.float32))
    with pytest.raises(FAILED_CALL, match=f"{target}.*malformed custom call"):
        call(*(np.ones(shape, np.float32) for shape in operands), **attributes).block_until_ready()


def test_eight_threads_on_two_npus():
    fn = jax.jit(lambda x: STAGED.fatrelu_mul(STAGED.inplace_sigmoid(x), 0.5))

    def work(index):
        x = np.random.default_rng(index).normal(size=(50, 64)).astype(np.float32)
        placed = jax.device_put(x, jax.devices("cpu")[index % 2])
        for y in [fn(placed) for _ in range(25)]:
            assert_close(y, jc.testing.fatrelu_mul(jc.testing.sigmoid(x), 0.5))

    with simulator.trace() as calls, concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    npus = collections.Counter(c["device"] for c in calls if c["call"] == "aclnnFatreluMul")
    assert npus == {0: 100, 1: 100}


def test_200_calls_with_no_wait_stay_right_in_flat_memory(route):
    x = route.array([[1, 2, 3, 4]])
    route.fatrelu_mul(x).block_until_ready()
    simulator.reset_peak()
    before = simulator.peak_bytes()
    results = [route.fatrelu_mul(x) for _ in range(200)]
    np.testing.assert_array_equal(jax.device_get(results), [[[3, 8]]] * 200)
    assert simulator.peak_bytes() - before < 1 << 20  # One workspace is 16 MiB.


def test_memory_is_flat_over_100_000_calls():
    assert_flat_over_100_000_calls("cpu", "jc.erfc(x, implementation='aclnn').block_until_ready()")


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cpu", "cann"])
def test_more_than_2_to_the_31_elements(platform):
    code = """
        import sys, jax, numpy as np, jax_cann as jc
        x = np.zeros(2**31 + 5, np.float16)
        x[-2:] = -100, 100
        x = jax.device_put(x, jax.devices(sys.argv[1])[0], may_alias=False)
        y = np.asarray(jc.inplace_sigmoid(x, implementation="aclnn"))
        print(y[-2:], np.count_nonzero(y.view(np.uint16) == np.float16(0.5).view(np.uint16)))
    """
    assert python(code, platform, soc=simulator.A2) == f"[0. 1.] {2**31 + 3}\n"


def test_a_fork_after_import_works_and_one_after_use_is_told_why_not():
    code = """
        import os, sys, warnings, numpy as np, jax_cann as jc
        warnings.simplefilter("ignore")  # JAX warns of any fork.
        def use(size):
            return jc.erfc(np.zeros(size, "float32"), implementation="aclnn")
        def in_a_child(size):
            if os.fork() == 0:
                try:
                    print(use(size))
                except (RuntimeError, ValueError) as error:
                    print("spawn" in str(error))
                sys.stdout.flush()
                os._exit(0)
            assert os.wait()[1] == 0
        in_a_child(1)
        print(use(1), flush=True)
        in_a_child(1), in_a_child(2)
        print(use(2))
    """
    assert python(code, soc=simulator.A2) == "[1.]\n[1.]\nTrue\nTrue\n[1. 1.]\n"


def test_an_interrupt_during_a_wait_leaves_the_route_working():
    code = """
        import os, signal, threading, time, numpy as np, jax_cann as jc, simulator
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def use():
            return jc.erfc(np.zeros(2, "float32"), implementation="aclnn").block_until_ready()
        def interrupt():
            while simulator.calls()["aclnnErfc"] < 2:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        use()
        with simulator.slow_waits(1):
            threading.Thread(target=interrupt).start()
            try:
                use()
                time.sleep(60)
            except KeyboardInterrupt:
                print("interrupted")
        print(use(), simulator.misuses())
    """
    assert python(code, soc=simulator.A2) == "interrupted\n[1. 1.] []\n"


def test_exit_with_work_still_queued(tmp_path):
    code = """if True:
        import jax, numpy as np, jax_cann as jc
        heavy = jax.jit(lambda x: jc.erfc(x @ x, implementation="aclnn"))
        x = heavy(np.zeros((256, 256), "float32")).block_until_ready()
        queued = [heavy(x) for _ in range(10)]
    """
    trace = tmp_path / "trace"
    env = {"JAX_CANN_SIMULATOR_WAIT_MS": "200"}
    assert run("-c", code, soc=simulator.A2, trace=trace, env=env).stderr == ""
    calls = [call["call"] for call in simulator.read_trace(trace)]
    assert calls[-1] == "aclFinalizeReference"
    assert calls.count("aclrtMalloc") == calls.count("aclrtFree")
    assert calls.count("aclrtCreateStream") == calls.count("aclrtDestroyStream")
