"""The simulator's controls, for tests and benchmarks. docs/simulator.md describes them.

The simulator reads its environment once, at the first CANN call or the first use of this module's
functions. Names are CANN's: "aclrtMalloc", "aclnnErfcGetWorkspaceSize" (phase 1), "aclnnErfc"
(phase 2, and the kernel). "*" stands for any.
"""

import collections
import contextlib
import ctypes
import functools
import json
import shutil
import tempfile
from pathlib import Path

from jax_cann._cli.simulate import CUSTOM_PACKAGE, HOME

A2, A3, ASCEND_950 = "Ascend910B3", "Ascend910_9391", "Ascend950PR_9599"
ASCEND_310P, ASCEND_910 = "Ascend310P3", "Ascend910A"
CHIPS = (A2, A3, ASCEND_950, ASCEND_310P, ASCEND_910)


@functools.cache
def _library():
    library = ctypes.CDLL(str(HOME / "lib64/libcann_simulator.so"))
    library.simulatorSet.restype = library.simulatorReport.restype = ctypes.c_char_p
    return library


def _report():
    return json.loads(_library().simulatorReport())


def _set(control, value):
    if problem := _library().simulatorSet(control.upper().encode(), str(value).encode()):
        raise ValueError(problem.decode())


@contextlib.contextmanager
def _setting(control, value):
    before = _report().get(control, "")
    try:
        _set(control, value)
        yield
    finally:
        _set(control, before)


def chip(soc):
    """In the block, the NPUs are of this kind. FastGeluV2 also needs CUSTOM_PACKAGE searched."""
    return _setting("soc", soc)


def memory(size):
    """In the block, each NPU has this many bytes, of which some may already be in use."""
    return _setting("memory", size)


def no_arithmetic():
    """In the block, launches are checked and then dropped."""
    return _setting("arithmetic", 0)


def slow_waits(seconds):
    """Each wait, and each polled event, takes this long or until the block ends."""
    return _setting("wait_ms", round(seconds * 1000))


def fail(name, code=507000, nth=1, *, message=True):
    """In the block, the nth call of a function fails once, with "a simulated failure" or null."""
    return _setting("fail", f"{name}:{code}:{nth}:{'' if message else 'silent'}")


def fault(kernel, nth=1):
    """In the block, the nth launch of a kernel faults when it runs, and writes nothing.

    As in CANN, only a wait for the stream or the device reports it, and only once. Events do not.
    """
    return _setting("fault", f"{kernel}:{nth}")


def wrong(*kernels):
    """In the block, launches of these kernels give wrong values."""
    return _setting("wrong", ",".join(kernels))


def hide(*kernels):
    """In the block, phase 1 finds no such kernels."""
    return _setting("hide", ",".join(kernels))


def calls():
    """How often each function has been called. Subtract two of these for a span of time."""
    return collections.Counter(_report()["calls"])


def live():
    """How many descriptors, executors, streams, events, allocations and bytes there are."""
    return _report()["live"]


def peak_bytes():
    """The most device memory, of all NPUs together, that was allocated since `reset_peak`."""
    return _report()["peak_bytes"]


def reset_peak():
    _set("forget", "peak")


def misuses():
    """The rules of CANN that were broken since the last `take_misuses`."""
    return _report()["misuses"]


def take_misuses():
    seen = misuses()
    _set("forget", "misuses")
    return seen


def read_trace(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@contextlib.contextmanager
def trace():
    """Gives a list that holds the block's CANN calls once the block has ended."""
    lines = []
    with tempfile.NamedTemporaryFile() as file:
        try:
            with _setting("capture", file.name):
                yield lines
        finally:
            lines += read_trace(file.name)


def install(home, *, combined=False):
    """Makes `home` a copy of the installation, without the custom package, and returns it.

    `combined` gives the layout of old releases: libascendcl.so, without the newer functions, and
    libopapi.so. Point a child's ASCEND_HOME_PATH and ASCEND_OPP_PATH at the copy.
    """
    lib = Path(home, "lib64")
    shutil.copytree(HOME / "lib64", lib)
    shutil.copytree(HOME / "share", Path(home, "share"))
    Path(home, "opp/vendors").mkdir(parents=True)
    if combined:
        for split in lib.glob("libopapi_*.so"):
            split.unlink()
        shutil.copy(HOME / "legacy/libopapi.so", lib)
        runtime = (lib / "libacl_rt.so").rename(lib / "libascendcl.so")
        remove_symbols(runtime, "aclFinalizeReference", "aclsysGetVersionStr")
    return Path(home)


def install_custom_package(directory):
    """Copies the package that has FastGeluV2 to `directory`, and returns that."""
    return Path(shutil.copytree(CUSTOM_PACKAGE, directory))


def remove_symbols(library, *names):
    """Hides C functions in a copied library, by misspelling them in its table of symbols."""
    data = Path(library).read_bytes()
    for name in map(str.encode, names):
        assert b"\0%b\0" % name in data, f"{library} has no {name}"
        data = data.replace(b"\0%b\0" % name, b"\0_%b\0" % name[1:], 1)
    Path(library).write_bytes(data)
