"""Calls the simulator as a C program would, with none of the package's code in between."""

import contextlib
import ctypes
import functools
import os
from ctypes import byref, c_int64, c_uint64, c_void_p

import ml_dtypes
import numpy as np
import pytest

import simulator

bfloat16 = ml_dtypes.bfloat16
DTYPE_CODES = {
    np.dtype(name): code
    for name, code in {
        "f4": 0, "f2": 1, "i1": 2, "i4": 3, "u1": 4, "i2": 6, "u2": 7, "u4": 8, "i8": 9, "u8": 10,
        "f8": 11, "?": 12, "c8": 16, "c16": 17, bfloat16: 27,
    }.items()
}  # fmt: skip
TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3
INVALID, NO_KERNEL, TILING, FAULT = 161002, 561103, 561002, 507035
POISON = 0x7A
LIBRARIES = [
    *(simulator.HOME / f"lib64/lib{name}.so" for name in ("acl_rt", "nnopbase")),
    *(simulator.HOME / f"lib64/libopapi_{name}.so" for name in ("math", "nn")),
    simulator.CUSTOM_PACKAGE / "op_api/lib/libcust_opapi.so",
]


class CannError(Exception):
    pass


@functools.cache
def function(name):
    [found] = [
        lib[name] for lib in map(ctypes.CDLL, map(os.fspath, LIBRARIES)) if hasattr(lib, name)
    ]
    if name.startswith("aclCreate"):
        found.restype = c_void_p
    elif name in ("aclGetRecentErrMsg", "aclrtGetSocName"):
        found.restype = ctypes.c_char_p
    return found


def raw(name, *args):
    """What the function returns. Integers are passed in 64 bits, and arrays by address."""

    def convert(arg):
        if isinstance(arg, np.ndarray):
            return arg.ctypes
        if isinstance(arg, np.dtype):
            arg = DTYPE_CODES[arg]
        return c_int64(arg) if isinstance(arg, int) else arg

    return function(name)(*map(convert, args))


def call(name, *args):
    raw("aclGetRecentErrMsg")
    if status := raw(name, *args):
        raise CannError(status, (raw("aclGetRecentErrMsg") or b"").decode())


def get(name, *args, kind=c_void_p):
    """Calls a function that returns a value through its first parameter."""
    result = kind()
    call(name, byref(result), *args)
    return result.value


def fails(code, text=""):
    return pytest.raises(CannError, match=f"^\\({code}, .*{text}")


@contextlib.contextmanager
def misuse(text, code=None):
    """The block must commit this one misuse, and fail with the code if there is one."""
    with fails(code, text) if code else contextlib.nullcontext():
        yield
    [seen] = simulator.take_misuses()
    assert text in seen


class Array:
    """A view of device memory. `host` is the same view of the array that was uploaded."""

    def __init__(self, address, storage, host):
        self.address, self.storage, self.host = address, storage, host

    def view(self, f):
        return Array(self.address, self.storage, f(self.host))

    @property
    def offset(self):
        return self.host.ctypes.data - self.storage.ctypes.data if self.host.size else 0

    def descriptor(self):
        host = self.host
        dims, storage = np.int64(list(host.shape)), np.int64([self.storage.size])
        strides = np.int64(list(host.strides)) // host.itemsize
        offset = self.offset // host.itemsize
        view = (dims, host.ndim, host.dtype, strides, offset)
        return raw("aclCreateTensor", *view, 2, storage, 1, self.address)

    def read(self):
        """What the memory holds now, without waiting."""
        size = self.storage.nbytes
        call("aclrtMemcpy", self.storage, size, self.address, size, TO_HOST)
        return self.host.copy()


class Npu:
    """A stream in the current context, and what a test creates on it."""

    def __init__(self):
        self.stream = get("aclrtCreateStream")
        self.owned = {self.stream: "aclrtDestroyStream"}

    def own(self, handle, release):
        self.owned[handle] = release
        return handle

    def release(self, handle):
        call(self.owned.pop(handle), handle)

    def close(self):
        raw("aclrtSynchronizeDevice")
        for handle in list(self.owned):
            self.release(handle)

    def malloc(self, size):
        return self.own(get("aclrtMalloc", size, 0), "aclrtFree")

    def pinned(self, size):
        address = self.own(get("aclrtMallocHost", size), "aclrtFreeHost")
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def event(self, flags=3):
        return self.own(get("aclrtCreateEventExWithFlag", flags), "aclrtDestroyEvent")

    def empty(self, shape, dtype="f4"):
        storage = np.empty(shape, dtype)
        return Array(self.malloc(storage.nbytes) if storage.size else None, storage, storage)

    def put(self, values):
        array = self.empty(np.shape(values), np.asarray(values).dtype)
        array.storage[...] = values
        size = array.storage.nbytes
        call("aclrtMemcpy", array.address, size, array.storage, size, TO_DEVICE)
        return array

    def describe(self, arg):
        """Arrays are tensors, tuples tensor lists, NumPy scalars scalars, and lists int arrays."""
        if isinstance(arg, np.ndarray):
            arg = self.put(arg)
        if isinstance(arg, Array):
            return self.own(arg.descriptor(), "aclDestroyTensor")
        if isinstance(arg, tuple):
            tensors = np.uint64([self.put(part).descriptor() for part in arg])
            return self.own(raw("aclCreateTensorList", tensors, len(arg)), "aclDestroyTensorList")
        if isinstance(arg, np.generic):
            return self.own(raw("aclCreateScalar", np.array(arg), arg.dtype), "aclDestroyScalar")
        if isinstance(arg, list):
            return self.own(raw("aclCreateIntArray", np.int64(arg), len(arg)), "aclDestroyIntArray")
        return arg

    def plan(self, op, *args):
        """Phase 1. It gives the workspace's size and the executor."""
        size, executor = c_uint64(), c_void_p()
        call(f"aclnn{op}GetWorkspaceSize", *map(self.describe, args), byref(size), byref(executor))
        return size.value, executor.value

    def launch(self, op, *args):
        size, executor = self.plan(op, *args)
        call(f"aclnn{op}", self.malloc(size) if size else None, size, executor, self.stream)

    def wait(self):
        call("aclrtSynchronizeStream", self.stream)

    def run(self, op, *args, like):
        """Runs an operator whose last parameter is an output with the shape and type of `like`."""
        out = self.empty(np.shape(like), np.asarray(like).dtype)
        self.launch(op, *args, out)
        self.wait()
        return out.read()


def is_poison(array):
    return set(array.tobytes()) == {POISON}


@pytest.fixture
def npu():
    """A new context on device 0. A test must leak nothing, and claim each of its misuses."""
    raw("aclInit", None)
    previous = c_void_p()
    raw("aclrtGetCurrentContext", byref(previous))
    before = simulator.live()
    context = get("aclrtCreateContext", 0)
    npu = Npu()
    yield npu
    call("aclrtSetCurrentContext", context)
    npu.close()
    call("aclrtDestroyContext", context)
    if previous:
        call("aclrtSetCurrentContext", previous)
    call("aclFinalizeReference", None)
    raw("aclGetRecentErrMsg")
    assert simulator.take_misuses() == []
    after = simulator.live()
    assert all(after[kind] <= before[kind] for kind in before), (before, after)


X = np.arange(16, dtype="f4")


def negate(npu):
    """Queues a launch on `X`, and gives its output."""
    out = npu.empty(X.shape)
    npu.launch("Neg", X, out)
    return out
