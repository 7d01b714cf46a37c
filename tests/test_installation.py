"""Finding CANN in each of its layouts, and doing without it."""

import functools

import jax
import jax.numpy as jnp
import pytest

import simulator
from cases import CASES, assert_close
from jax_cann._aclnn import search
from processes import python
from routes import DEVICE, STAGED

ATTEMPT = """
    import sys, jax, numpy as np, jax_cann as jc
    x = np.zeros(2, "float32")
    for name in sys.argv[1:]:
        fn = jax.jit(lambda x: getattr(jc, name)(x, implementation="aclnn"))
        try:
            compiled = fn.lower(x).compile()
        except RuntimeError as error:
            print(error)
        else:
            print(name, compiled(x))
    assert jc.erfc(x).tolist() == [1, 1]
"""


def attempt(home, *names, soc=simulator.A2, **env):
    env |= {"ASCEND_HOME_PATH": str(home), "JAX_CANN_SIMULATOR_SOC": soc}
    return python(ATTEMPT, *names, env=env)


@pytest.fixture
def home(tmp_path):
    return simulator.install(tmp_path / "cann")


def test_import_calls_no_cann_and_starts_no_back_end(tmp_path):
    code = """
        import jax_cann, jax
        jax.config.update("jax_num_cpu_devices", 3)  # This raises once a back end has started.
        print("libacl_rt" in open("/proc/self/maps").read())
    """
    assert python(code, soc=simulator.A2, trace=tmp_path / "trace") == "False\n"
    assert simulator.read_trace(tmp_path / "trace") == []


def test_no_cann_fails_at_compile_time_with_the_paths_searched(tmp_path):
    output = attempt(tmp_path, "erfc")
    assert "erfc: implementation='aclnn' cannot run. CANN was not found" in output
    assert str(tmp_path / "lib64/libacl_rt.so") in output


@pytest.mark.parametrize("combined", [False, True], ids=["split", "combined"])
def test_stock_layouts(tmp_path, combined):
    home = simulator.install(tmp_path, combined=combined)
    assert attempt(home, "erfc", "sigmoid") == "erfc [1. 1.]\nsigmoid [0.5 0.5]\n"


def test_the_combined_library_is_never_used_beside_the_split_ones(home, monkeypatch):
    (home / "lib64/libopapi.so").touch()
    monkeypatch.setenv("ASCEND_HOME_PATH", str(home))
    names = [path.name for path in search.find_installation().operators]
    assert names == ["libcust_opapi.so", "libopapi_math.so", "libopapi_nn.so"]


def test_custom_packages(home, tmp_path):
    gelu = functools.partial(attempt, home, "fast_gelu_v2", soc=simulator.ASCEND_950)
    package = simulator.install_custom_package(home / "opp/vendors/mine")
    assert "build.sh --pkg --experimental" in gelu()
    assert gelu(ASCEND_CUSTOM_OPP_PATH=f"{tmp_path}::{package}") == "fast_gelu_v2 [0. 0.]\n"
    (home / "opp/vendors/config.ini").write_text("load_priority=absent,mine\n")
    assert gelu() == "fast_gelu_v2 [0. 0.]\n"


def test_a_missing_symbol_and_a_missing_library_differ(home):
    simulator.remove_symbols(home / "lib64/libopapi_math.so", "aclnnErfc")
    output = attempt(home, "erfc", "sigmoid")
    assert "no operator library has the symbol aclnnErfc" in output
    assert str(home / "lib64/libopapi_math.so") in output
    assert output.endswith("sigmoid [0.5 0.5]\n")
    (home / "lib64/libopapi_math.so").write_text("not a library")
    assert "libopapi_math.so (cannot be loaded: " in attempt(home, "erfc")
    for library in home.glob("lib64/libopapi_*.so"):
        library.unlink()
    assert "this CANN has no operator library" in attempt(home, "erfc")


def test_a_broken_runtime_leaves_the_cpu_working(home):
    simulator.remove_symbols(home / "lib64/libacl_rt.so", "aclrtCreateStream")
    assert "libacl_rt.so has no symbol aclrtCreateStream" in attempt(home, "erfc")
    (home / "lib64/libnnopbase.so").unlink()
    assert f"cannot load {home}/lib64/libnnopbase.so" in attempt(home, "erfc")


def test_no_npu(home):
    assert "npu-smi" in attempt(home, "erfc", JAX_CANN_SIMULATOR_DEVICES="0")


@pytest.mark.parametrize("route", [STAGED, DEVICE], ids=str)
@pytest.mark.parametrize(
    ("soc", "function", "dtype"),
    [
        (simulator.A2, "fast_gelu_v2", "float32"),
        (simulator.A3, "fast_gelu_v2", "float16"),
        (simulator.ASCEND_950, "fatrelu_mul", "float32"),
        (simulator.ASCEND_310P, "erfc", "bfloat16"),
        (simulator.ASCEND_910, "mse_loss_out", "bfloat16"),
    ],
)
def test_a_kernel_that_the_chip_lacks(route, soc, function, dtype):
    case = next(case for case in CASES if case.function == function)
    args = case.operands((3, 2), jnp.dtype(dtype))
    jax.clear_caches()  # A real process has one kind of chip.
    with simulator.chip(soc):
        with pytest.raises(RuntimeError, match=f"{soc} has no {function} kernel for {dtype}"):
            jax.jit(case.operator("aclnn")).lower(*route.put(args))
        if dtype != "bfloat16":
            launches = simulator.calls()[case.entry_point]
            assert_close(case.operator(None)(*route.put(args)), case.reference(*args), dtype)
            assert simulator.calls()[case.entry_point] == launches
    jax.clear_caches()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_default_takes_the_kernel_on_the_device(case):
    args = case.operands((5, 2))
    with DEVICE.running(case):
        assert_close(case.operator(None)(*DEVICE.put(args)), case.reference(*args))
    with DEVICE.running(case, launches=0):
        assert_close(case.operator("jnp")(*DEVICE.put(args)), case.reference(*args))


@pytest.mark.parametrize("combined", [False, True], ids=["new", "old"])
def test_another_library_initialised_cann_first(tmp_path, combined):
    home = simulator.install(tmp_path, combined=combined)
    code = """
        import atexit, ctypes, sys
        cann = ctypes.CDLL(sys.argv[1])
        def context():
            found = ctypes.c_void_p()
            assert cann.aclrtGetCurrentContext(ctypes.byref(found)) == 0
            return found.value
        assert cann.aclInit(None) == cann.aclrtSetDevice(1) == 0
        theirs = context()
        # This runs after jax_cann's own exit handler.
        atexit.register(lambda: print(cann.aclrtSynchronizeDevice(), cann.aclFinalize()))
        import jax, numpy as np, jax_cann as jc
        x = np.zeros(2, "float32")
        on_the_npu = jax.device_put(x, jax.devices("cann")[0])
        print(jc.erfc(x, implementation="aclnn"), jc.erfc(on_the_npu))
        print(context() == theirs)
    """
    runtime = home / "lib64" / ("libascendcl.so" if combined else "libacl_rt.so")
    env = {"ASCEND_HOME_PATH": str(home), "JAX_CANN_SIMULATOR_DEVICES": "2"}
    assert python(code, runtime, env=env) == "[1. 1.] [1. 1.]\nTrue\n0 0\n"


def test_work_on_the_second_npu_leaves_the_first_alone(tmp_path):
    code = """
        import jax, numpy as np, jax_cann as jc
        print(jc.erfc(jax.device_put(np.zeros(2, "float32"), jax.devices("cann")[1])) + 1)
    """
    assert python(code, soc=simulator.A2, devices=2, trace=tmp_path / "trace") == "[2. 2.]\n"
    assert {call.get("device", 1) for call in simulator.read_trace(tmp_path / "trace")} == {1}
