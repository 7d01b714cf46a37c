"""The simulator's controls work: ordered failures, altered kernels, the trace and the counts."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simulator
from simulator_abi import NO_KERNEL, X, fails, is_poison, negate, raw
from simulator_abi import npu as npu


def test_the_nth_call_fails_once(npu):
    with simulator.fail("aclrtMalloc", 207001, nth=2):
        npu.malloc(4)
        with fails(207001, "a simulated failure"):
            npu.malloc(4)
        npu.malloc(4)
    with simulator.fail("*", 507899, nth=2, message=False):
        assert [raw("aclrtSynchronizeStream", npu.stream) for _ in range(3)] == [0, 507899, 0]
        assert raw("aclGetRecentErrMsg") is None
    with pytest.raises(ValueError, match="no CANN function"), simulator.fail("aclrtMaloc"):
        pass


def test_ordered_failures_own_what_real_ones_do(npu):
    x = npu.put(X)
    with simulator.fail("aclCreateTensor"):
        assert x.descriptor() is None
    before = simulator.live()["executors"]
    for phase in "aclnnNegGetWorkspaceSize", "aclnnNeg":
        with simulator.fail(phase, 561000), fails(561000):
            negate(npu)
        assert simulator.live()["executors"] == before


def test_wrong_hidden_and_dropped_kernels(npu):
    with simulator.wrong("aclnnNeg"):
        assert not np.allclose(npu.run("Neg", X, like=X), -X, rtol=0.1)
    for name in "aclnnNeg", "*":
        with simulator.hide(name), fails(NO_KERNEL):
            negate(npu)
    with simulator.no_arithmetic():
        assert is_poison(npu.run("Neg", X, like=X))
    assert_array_equal(npu.run("Neg", X, like=X), -X)


def test_trace_and_counts(npu):
    x, before = npu.put(X), simulator.calls()
    with simulator.trace() as lines:
        npu.run("Neg", x.view(lambda x: x[1::2]), like=X[1::2])
        raw("aclrtSetDevice", 99)
    assert sorted((simulator.calls() - before).elements()) == sorted(x["call"] for x in lines)
    last = {line["call"]: line for line in lines}
    expected = {
        "aclnnNegGetWorkspaceSize": {
            "shapes": [[8], [8]],
            "strides": [[2], [1]],
            "offsets": [1, 0],
            "dtypes": ["float32", "float32"],
        },
        "aclnnNeg": {"status": 0, "device": 0},
        "aclrtMemcpy": {"kind": "device_to_host", "bytes": 32},
        "aclrtSetDevice": {"status": 107001, "message": "there is no device 99"},
    }
    for name, fields in expected.items():
        assert {key: last[name][key] for key in fields} == fields
