"""The simulated runtime behaves as CANN does, and catches each misuse."""

import ctypes
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simulator
from simulator_abi import (
    FAULT,
    NO_KERNEL,
    ON_DEVICE,
    TO_DEVICE,
    TO_HOST,
    Array,
    Npu,
    X,
    call,
    fails,
    get,
    is_poison,
    misuse,
    negate,
    raw,
)
from simulator_abi import npu as npu

BAD_ADDRESS = 107000


def plan_fatrelu(npu):
    return npu.plan("FatreluMul", X.reshape(1, 16), X[:1], npu.empty((1, 8)))


def is_complete(event):
    status = c_int()
    call("aclrtQueryEventStatus", event, byref(status))
    return bool(status.value)


def in_new_thread(f):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f).result()


def test_the_host_cannot_read_device_memory(npu):
    # Device addresses mean the same in any process: nothing can be mapped there.
    read = f"import ctypes; print(1, flush=True); ctypes.string_at({npu.malloc(4)}, 1); print(2)"
    command = ["sh", "-c", 'ulimit -c 0; exec "$@"', "-", sys.executable, "-S", "-c", read]
    assert subprocess.run(command, capture_output=True).stdout == b"1\n"


def test_fresh_memory_is_poisoned(npu):
    assert is_poison(npu.empty(100).read())


def test_allocation_misuses(npu):
    with misuse("size is 0", 100000):
        npu.malloc(0)
    with misuse("null", 100000):
        call("aclrtFree", None)
    address = npu.malloc(64)
    with misuse("not allocated", BAD_ADDRESS):
        call("aclrtFree", address + 32)
    npu.release(address)
    with misuse("already freed", BAD_ADDRESS):
        call("aclrtFree", address)
    with misuse("was freed", BAD_ADDRESS):
        call("aclrtMemcpy", address, 64, X, 64, TO_DEVICE)


def test_memory_runs_out_and_comes_back(npu):
    free, total = c_size_t(), c_size_t()
    call("aclrtGetMemInfo", 1, byref(free), byref(total))
    before = simulator.live()["bytes"]
    simulator.reset_peak()
    with simulator.memory(total.value - free.value + 1000):
        first = npu.malloc(600)
        for size in 600, -1:
            with fails(207001, "out of memory"):
                npu.malloc(size)
        npu.release(first)
        npu.release(npu.malloc(1000))
    assert (simulator.live()["bytes"], simulator.peak_bytes()) == (before, before + 1000)


def test_copy_misuses(npu):
    address = npu.malloc(60)
    call("aclrtMemcpy", None, 0, None, 0, TO_DEVICE)
    with misuse("out of bounds", BAD_ADDRESS):
        call("aclrtMemcpy", address, 64, X, 64, TO_DEVICE)
    with misuse("do not fit", BAD_ADDRESS):
        call("aclrtMemcpy", address, 4, X, 8, TO_DEVICE)
    with misuse("contradicts"):
        call("aclrtMemcpy", address, 8, X, 8, TO_HOST)
    with misuse("host's", 207000):
        call("aclrtMemcpyAsync", X.copy(), 8, X, 8, 0, npu.stream)


def test_kernels_run_at_a_wait_and_a_plain_copy_is_none(npu):
    out = negate(npu)
    assert is_poison(out.read())
    npu.wait()
    assert_array_equal(out.read(), -X)


def test_an_asynchronous_copy_waits_only_for_pageable_memory(npu):
    out, pinned, pageable = negate(npu), npu.pinned(64), X.copy()
    call("aclrtMemcpyAsync", pinned, 64, out.address, 64, TO_HOST, npu.stream)
    assert is_poison(pinned)
    call("aclrtMemcpyAsync", pageable, 64, out.address, 64, TO_HOST, npu.stream)
    assert_array_equal([pageable, pinned.view("f4")], [-X, -X])


def test_queued_work_keeps_its_order(npu):
    out, copy = negate(npu), npu.empty(X.shape)
    call("aclrtMemcpyAsync", copy.address, 64, out.address, 64, ON_DEVICE, npu.stream)
    call("aclrtMemsetAsync", out.address, 64, 0, 64, npu.stream)
    call("aclrtSynchronizeDevice")
    assert_array_equal([copy.read(), out.read()], [-X, 0 * X])


def test_a_full_queue_makes_progress_without_a_wait(npu):
    out, other = negate(npu), npu.malloc(4)
    for _ in range(2048):
        call("aclrtMemsetAsync", other, 4, 0, 4, npu.stream)
    assert_array_equal(out.read(), -X)


def test_a_free_does_not_wait(npu):
    npu.release(negate(npu).address)
    with misuse("aclnnNeg failed: the output is in memory that was freed", FAULT):
        npu.wait()
    pinned = npu.pinned(64)
    call("aclrtMemcpyAsync", npu.malloc(64), 64, pinned, 64, TO_DEVICE, npu.stream)
    npu.release(pinned.ctypes.data)
    with misuse("freed", 507000):
        npu.wait()


@pytest.mark.parametrize(
    ("address", "text"),
    [
        (lambda npu: npu.malloc(63), "out of bounds"),
        (lambda npu: npu.malloc(128) + 4, "not aligned"),
        (lambda npu: X.ctypes.data, "not in the memory of device 0"),
        (lambda npu: None, "not in the memory of device 0"),
    ],
)
def test_a_kernel_faults_on_a_bad_address(npu, address, text):
    with misuse(text, FAULT):
        npu.run("Neg", Array(address(npu), X, X), like=X)


def test_a_view_must_stay_in_its_storage(npu):
    x = npu.put(X)
    with misuse("outside its storage", NO_KERNEL):
        npu.run("Neg", Array(x.address, X[:8], X[::2]), like=X[::2])
    with misuse("negative", NO_KERNEL):
        npu.run("Neg", x.view(np.flip), like=X)


def test_an_output_may_overlap_an_input_only_exactly(npu):
    x = npu.put(X)
    npu.launch("Neg", x, x)
    npu.wait()
    assert_array_equal(x.read(), -X)
    for text, op, *args in [
        ("overlaps an input", "Neg", x.view(lambda x: x[1:]), x.view(lambda x: x[:-1])),
        ("overlaps an input", "Flip", x, [0], x),
        ("broadcast", "Neg", X, x.view(lambda x: np.broadcast_to(x[0:1], 16))),
    ]:
        npu.launch(op, *args)
        with misuse(text, FAULT):
            npu.wait()


def test_a_kernel_scribbles_on_its_workspace(npu):
    size, executor = plan_fatrelu(npu)
    assert size == 16 * 2**20
    workspace = npu.put(np.zeros(size, "u1"))
    call("aclnnFatreluMul", workspace.address, size, executor, npu.stream)
    npu.wait()
    assert is_poison(workspace.read()[::4096])


def test_a_generated_operator_refuses_a_bad_workspace_and_keeps_its_executor(npu):
    size, executor = plan_fatrelu(npu)
    with misuse("null", 161001):
        call("aclnnFatreluMul", None, size, executor, npu.stream)
    with misuse("smaller", 161002):
        call("aclnnFatreluMul", npu.malloc(8), 8, executor, npu.stream)
    call("aclDestroyAclOpExecutor", executor)


def test_a_composite_operator_faults_on_a_bad_workspace(npu):
    x = npu.put(np.tile(X, 16))
    for address, text in (npu.malloc(8), "out of bounds"), (x.address, "overlaps an input"):
        size, executor = npu.plan("MseLossOut", x, x, 2, npu.empty(()))
        call("aclnnMseLossOut", address, size, executor, npu.stream)
        with misuse(text, FAULT):
            npu.wait()


def test_an_executor_serves_one_launch_of_its_own_operator(npu):
    before = simulator.live()["executors"]
    (_, first), (_, second) = npu.plan("Neg", X, X), npu.plan("Neg", X, X)
    assert simulator.live()["executors"] == before + 2
    call("aclnnNeg", None, 0, first, npu.stream)
    with misuse("already released", 561000):
        call("aclnnNeg", None, 0, first, npu.stream)
    with misuse("already released", 561000):
        call("aclDestroyAclOpExecutor", first)
    with misuse("one of aclnnNeg", 561000):
        call("aclnnAbs", None, 0, second, npu.stream)


def test_descriptors_must_live_until_phase_2_and_no_longer(npu):
    x, out = npu.describe(X), npu.empty(X.shape)
    _, late = npu.plan("Neg", x, out)
    npu.launch("Neg", x, out)
    npu.release(x)
    with misuse("between the two phases", 561000):
        call("aclnnNeg", None, 0, late, npu.stream)
    npu.wait()
    assert_array_equal(out.read(), -X)
    with misuse("already released", 161002):
        call("aclDestroyTensor", x)


def test_a_list_destroys_its_tensors(npu):
    tensor = npu.put(X).descriptor()
    call("aclDestroyTensorList", raw("aclCreateTensorList", np.uint64([tensor]), 1))
    with misuse("already released", 161002):
        call("aclDestroyTensor", tensor)


def test_a_context_belongs_to_a_thread(npu):
    context = get("aclrtGetCurrentContext")

    def work():
        with fails(107002):
            get("aclrtGetCurrentContext")
        with misuse("no context", 107002):
            npu.malloc(4)
        with misuse("no context", 107002):
            call("aclnnNeg", None, 0, executor, npu.stream)
        call("aclrtSetCurrentContext", context)
        return npu.run("Neg", X, like=X)

    _, executor = npu.plan("Neg", X, X)
    assert_array_equal(in_new_thread(work), -X)


def test_streams_and_memory_belong_to_a_device(npu):
    x, (_, executor) = npu.put(X), npu.plan("Neg", X, X)
    context = get("aclrtCreateContext", 1)
    assert get("aclrtGetDevice", kind=c_int) == 1
    other = Npu()
    with misuse("not in the current context", 107003):
        call("aclnnNeg", None, 0, executor, npu.stream)
    with misuse("not in the memory of device 1", FAULT):
        other.run("Neg", x, like=X)
    with misuse("peer access", BAD_ADDRESS):
        call("aclrtMemcpy", other.malloc(64), 64, x.address, 64, ON_DEVICE)
    other.close()
    call("aclrtDestroyContext", context)
    with misuse("already released", 107002):
        call("aclrtSetCurrentContext", context)
    with fails(107001):
        call("aclrtSetDevice", 2)


def test_initialisation_and_devices_are_counted(npu):
    with fails(100002):
        call("aclInit", None)
    assert get("aclFinalizeReference", kind=ctypes.c_uint64) > 0
    contexts = simulator.live()["contexts"]
    call("aclrtSetDevice", 1)
    call("aclrtSetDevice", 1)
    call("aclrtResetDevice", 1)
    assert get("aclrtGetDevice", kind=c_int) == 1
    call("aclrtResetDevice", 1)
    assert simulator.live()["contexts"] == contexts


def test_a_message_is_read_once_by_its_own_thread(npu):
    raw("aclrtSetDevice", 99)
    assert in_new_thread(lambda: raw("aclGetRecentErrMsg")) is None
    assert b"no device 99" in raw("aclGetRecentErrMsg")
    assert raw("aclGetRecentErrMsg") is None


@pytest.mark.parametrize("soc", [*simulator.CHIPS, "Ascend910B"])
def test_name_and_overflow_mode(npu, soc):
    with simulator.chip(soc):
        assert raw("aclrtGetSocName") == soc.encode()
        has_inf = soc in (simulator.A2, simulator.A3, simulator.ASCEND_950)
        assert get("aclrtGetDeviceSatMode", kind=c_int) == has_inf


def test_the_version_names_the_simulator():
    version = ctypes.create_string_buffer(128)
    call("aclsysGetVersionStr", b"runtime", version)
    assert b"simulator" in version.value
    with fails(100003):
        call("aclsysGetVersionStr", b"compiler", version)


def test_an_event_covers_the_work_before_it(npu):
    event = npu.event()
    assert is_complete(event)
    first = negate(npu)
    call("aclrtRecordEvent", event, npu.stream)
    second = negate(npu)
    assert [is_complete(event), is_complete(event)] == [False, True]
    assert_array_equal(first.read(), -X)
    assert is_poison(second.read())
    call("aclrtRecordEvent", event, npu.stream)
    call("aclrtSynchronizeEvent", event)
    assert_array_equal(second.read(), -X)


def test_a_stream_waits_for_another_only_through_an_event(npu):
    other, event, out = Npu(), npu.event(), negate(npu)
    assert is_poison(other.run("Abs", out, like=X))
    call("aclrtRecordEvent", event, npu.stream)
    call("aclrtStreamWaitEvent", other.stream, event)
    assert_array_equal(other.run("Abs", out, like=X), X)
    with misuse("ACL_EVENT_SYNC", 207000):
        call("aclrtStreamWaitEvent", other.stream, npu.event(flags=2))
    other.close()


def test_a_fault_stops_nothing_and_only_the_stream_reports_it_once(npu):
    with simulator.fault("aclnnNeg", nth=2):
        outs = [negate(npu) for _ in range(3)]
    event = npu.event()
    call("aclrtRecordEvent", event, npu.stream)
    call("aclrtSynchronizeEvent", event)
    assert [is_poison(out.read()) for out in outs] == [False, True, False]
    with fails(FAULT, "aclnnNeg failed: a simulated fault"):
        npu.wait()
    npu.wait()


def test_threads_share_a_stream(npu):
    context, one = get("aclrtGetCurrentContext"), np.int32(1)
    total, ones = npu.put(np.zeros(5000, "i4")), npu.put(np.ones(5000, "i4"))

    def work(_):
        call("aclrtSetCurrentContext", context)
        for _ in range(50):
            npu.launch("Add", total, ones, one, total)
            npu.wait()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (total.read() == 400).all()


def test_a_slow_wait_blocks_nobody_else(npu):
    event, waits = npu.event(), simulator.calls()["aclrtSynchronizeEvent"]
    negate(npu)
    call("aclrtRecordEvent", event, npu.stream)
    waiter = threading.Thread(target=call, args=("aclrtSynchronizeEvent", event))
    with simulator.slow_waits(3600):
        waiter.start()
        while simulator.calls()["aclrtSynchronizeEvent"] == waits:
            pass
        negate(npu)
        assert [is_complete(event), is_complete(event), waiter.is_alive()] == [False, False, True]
    waiter.join()
    assert is_complete(event)


@pytest.mark.slow
def test_more_than_2_to_the_31_elements(npu):
    x = npu.empty(2**31 + 5, "f2")
    call("aclrtMemset", x.address, x.storage.nbytes, 0, x.storage.nbytes)
    npu.launch("InplaceSigmoid", x)
    tail = npu.run("Neg", x.view(lambda x: x[-9:]), like=np.zeros(9, "f2"))
    assert (tail == -0.5).all()
