"""`python -m jax_cann simulate`, and the installation that it points to."""

import ctypes
import json
import os
import signal
import subprocess
import sys

import pytest

import simulator
from jax_cann._cli import main
from jax_cann._cli.simulate import environment
from simulator_abi import LIBRARIES

# Two processes of four threads each make 200 calls a thread.
BUSY = """
import ctypes, json, os, threading
child = os.fork()
acl = ctypes.CDLL("libacl_rt.so")
acl.aclrtGetSocName.restype = ctypes.c_char_p
count = ctypes.c_uint32()
def work():
    for _ in range(200):
        acl.aclrtGetDeviceCount(ctypes.byref(count))
threads = [threading.Thread(target=work) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
if child:
    os.wait()
    print(json.dumps([acl.aclrtGetSocName().decode(), count.value]))
    raise SystemExit(7)
"""


def simulate(*args, cwd=None):
    command = [sys.executable, "-m", "jax_cann", "simulate", *args]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def python(code, env):
    command = [sys.executable, "-S", "-c", f"import ctypes; {code}"]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def test_options_status_and_a_whole_fresh_trace(tmp_path):
    (tmp_path / "calls").write_text("stale\n")
    options = ["--soc", "Ascend310P3", "--devices", "3", "--trace", "calls"]
    done = simulate(*options, "--", sys.executable, "-c", BUSY, cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)) == (7, ["Ascend310P3", 3])
    lines = simulator.read_trace(tmp_path / "calls")
    assert [line["call"] for line in lines] == ["aclrtGetDeviceCount"] * 1600 + ["aclrtGetSocName"]
    assert len({line["pid"] for line in lines}) == 2


def test_the_command_gets_its_own_signals():
    assert simulate("--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_a_missing_command():
    done = simulate("--", "no-such-command")
    assert done.returncode == 127
    assert "cannot run 'no-such-command'" in done.stderr


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ([], "COMMAND"),
        (["--soc", "910B", "--", "false"], "Try Ascend910B3"),
        (["--devices", "-1", "--", "false"], "from 0 to 64"),
        (["--trace", ".", "--", "false"], "cannot write the trace"),
    ],
)
def test_bad_arguments(args, text, capsys):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["simulate", *args]))
    assert text in capsys.readouterr().err


def test_a_real_cann_is_hidden_and_only_the_950_has_the_custom_package(monkeypatch):
    for name in "HOME_PATH", "OPP_PATH", "CUSTOM_OPP_PATH", "TOOLKIT_HOME":
        monkeypatch.setenv(f"ASCEND_{name}", "/a/real/cann")
    for soc in simulator.CHIPS:
        values = environment(soc).values()
        assert "/a/real/cann" not in values
        assert (str(simulator.CUSTOM_PACKAGE) in values) == (soc == simulator.ASCEND_950)


def test_each_library_loads_alone_and_exports_its_own_names():
    names = ["aclInit", "aclCreateTensor", "aclnnErfc", "aclnnSigmoid", "aclnnFastGeluV2"]
    env = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    for library, own in zip(LIBRARIES, names, strict=True):
        code = f"print(*(n for n in {names} if hasattr(ctypes.CDLL({str(library)!r}), n)))"
        assert python(code, env).split() == [own]


def test_the_old_layout(tmp_path):
    lib = simulator.install(tmp_path, combined=True) / "lib64"
    simulator.remove_symbols(lib / "libopapi.so", "aclnnErfc")
    runtime, operators = (ctypes.CDLL(str(lib / n)) for n in ("libascendcl.so", "libopapi.so"))
    assert [hasattr(runtime, n) for n in ("aclFinalize", "aclFinalizeReference")] == [True, False]
    names = ["Erfc", "FastGeluV2", "ErfcGetWorkspaceSize", "Sigmoid", "Abs"]
    assert [hasattr(operators, f"aclnn{n}") for n in names] == [False, False, True, True, True]


@pytest.mark.parametrize(("order", "status"), [("aclInit:507000", 507000), ("aclInit", 100000)])
def test_controls_come_from_the_environment_too(order, status):
    env = environment() | {"JAX_CANN_SIMULATOR_FAIL": order}
    assert int(python("print(ctypes.CDLL('libacl_rt.so').aclInit(None))", env)) == status
