"""`doctor`, `selftest` and `explain`."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_cann as jc
import simulator
from cases import CASES
from jax_cann._cli.check import Check, measure
from processes import run
from routes import DEVICE, JNP, STAGED

X = np.ones((3, 4), np.float32)


def cli(*args, **options):
    return run("-m", "jax_cann", *args, **options).stdout


def test_doctor_without_cann():
    output = cli("doctor")
    assert f"jax {jax.__version__}" in output
    assert re.search(r"CANN was not found.*\n  /.*libacl_rt\.so", output)


@pytest.mark.parametrize(
    ("soc", "overflow", "rows"),
    [
        (
            simulator.A2,
            "gives inf",
            {"erfc": "yyyy", "fatrelu_mul": "yyyn", "fast_gelu_v2": "nnnn"},
        ),
        (simulator.ASCEND_950, "gives inf", {"fatrelu_mul": "nnnn", "fast_gelu_v2": "yyyn"}),
        (simulator.ASCEND_310P, "saturates", {"inplace_sigmoid": "ynyy", "mse_loss_out": "ynyn"}),
    ],
)
def test_doctor_tells_what_each_chip_runs(soc, overflow, rows):
    output = cli("doctor", soc=soc, devices=2)
    assert f"NPU 1: {soc}; overflow {overflow}" in output
    assert "libopapi_nn.so" in output
    for name, expected in rows.items():
        answers = re.search(rf"^{name} +(.*)", output, re.MULTILINE)[1].split()
        assert "".join(answer[0] for answer in answers) == expected
        assert (f"{soc} has no {name} kernel for" in output) == ("n" in expected)
    assert "Convert the input to float32" in output


@pytest.mark.slow
@pytest.mark.parametrize("call", ["aclInit", "aclrtSetDevice", "aclrtCreateStream"])
def test_doctor_reports_a_failing_npu(call):
    output = cli("doctor", soc=simulator.A2, env={"JAX_CANN_SIMULATOR_FAIL": f"{call}:507000"})
    assert f"{call} failed with code 507000" in output


def test_selftest_fails_without_an_npu(tmp_path):
    assert "needs an NPU" in cli("selftest", "--json", tmp_path / "report", status=1)
    assert "CANN was not found" in json.loads((tmp_path / "report").read_text())["obstacle"]
    assert "cannot write" in run("-m", "jax_cann", "selftest", "--json", tmp_path, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("soc", simulator.CHIPS)
def test_selftest_passes_on_each_chip(soc, tmp_path):
    output = cli("selftest", soc=soc, devices=2, trace=tmp_path / "trace")
    assert re.search(r"\d{3} checks passed and 0 failed on the SIMULATOR", output)
    called = {call["call"] for call in simulator.read_trace(tmp_path / "trace")}
    assert {case.entry_point for case in CASES if case.chip == soc} <= called


@pytest.mark.slow
def test_selftest_catches_wrong_kernels_and_only_those(tmp_path):
    wrong = {"JAX_CANN_SIMULATOR_WRONG": "aclnnSigmoid,aclnnTanh", "JAX_PLATFORMS": "cann"}
    report = tmp_path / "report.json"
    output = cli("selftest", "--json", report, soc=simulator.A2, env=wrong, status=1)
    assert "FAILED on the staged route: sigmoid float32: values" in output
    assert "on the SIMULATOR, not on hardware" in output
    report = json.loads(report.read_text())
    failed = {r["name"].split()[0] for r in report["results"] if r["status"] == "FAILED"}
    assert failed == {"sigmoid", "tanh"}
    assert report["simulated"]
    assert report["results"][0]["npu"]["seconds"] > 0


@pytest.mark.parametrize(
    ("expected", "passes"),
    [
        ([1, np.inf], True),
        ([1.001, np.inf], False),
        ([1, 3e38], False),
        ([1, np.nan], False),
        ([1], False),
    ],
)
def test_how_selftest_judges(expected, passes):
    check = Check("", jnp.abs, [np.float32([-1, np.inf])], expected, rtol=1e-4)
    assert (measure(check, JNP.device).failure is None) == passes


def model(x):
    gated = jax.lax.scan(lambda x, _: (x, jc.fatrelu_mul(x)), x, length=2)[1]
    return gated, jc.fast_gelu_v2(x), jc.sigmoid(x, implementation="jnp"), STAGED.inplace_erfc(x)


@pytest.mark.parametrize(
    ("route", "expected"),
    [(JNP, ["jnp", "jnp", "jnp", "staged"]), (DEVICE, ["device", "jnp", "jnp", "device"])],
    ids=["cpu", "cann"],
)
def test_explain_tells_the_routes_and_runs_nothing(route, expected):
    x = route.put(X)
    with simulator.trace() as calls:
        report = jc.explain(model, x)
    assert not [c for c in calls if re.fullmatch(r"aclnn\w+(?<!Size)", c["call"])]
    assert report.platform == route.platform
    assert [use.route for use in report.operators] == expected
    assert "inplace_erfc(float32[3,4])" in str(report)
    assert "implementation='jnp'" in report.operators[2].reason
    if route is DEVICE:
        assert "has no fast_gelu_v2 kernel" in report.operators[1].reason


def test_explain_lists_what_the_device_then_launches():
    x = DEVICE.put(X)
    report = jc.explain(lambda x: jnp.sort(jc.erfc(x) + x), x)
    assert report.launches == ("jax_cann_erfc", "aclnnAdd")
    assert ["sort" in fallback for fallback in report.host_fallbacks] == [True]
    assert "launches: 2" in str(report)


def test_explain_reports_a_demand_that_cannot_be_met():
    spec = jax.ShapeDtypeStruct((3,), np.float32)
    (use,) = jc.explain(jax.grad(lambda x: STAGED.fast_gelu_v2(x).sum()), spec).operators
    assert use.route == "error"
    assert "Ascend 950" in use.reason


def test_explain_takes_a_jitted_function_with_static_arguments():
    fn = jax.jit(lambda x, name: getattr(jc, name)(x), static_argnums=1)
    assert [use.name for use in jc.explain(fn, X, "erfc").operators] == ["erfc"]
    assert "no jax_cann operators" in str(jc.explain(jnp.sin, X))
