"""The examples, and the code in the docs, run as a user would run them."""

import re
import socket
import subprocess

import numpy as np
import pytest

from processes import ROOT, command, environment, python, run

EXAMPLES = ROOT / "examples"
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]


def losses(output):
    curve = [float(loss) for loss in re.findall(r"loss (\d\.\d+)", output)]
    assert len(curve) >= 5
    return curve


@pytest.fixture(scope="module")
def on_the_cpu():
    return run(EXAMPLES / "train_digits.py", "--epochs", 5).stdout


def test_training_beats_the_baseline(on_the_cpu):
    accuracy, baseline = map(float, re.findall(r"([\d.]+)%", on_the_cpu))
    assert accuracy > 93
    assert baseline < 15


@pytest.mark.parametrize(
    "soc", ["Ascend910B3", pytest.param("Ascend950PR_9599", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("route", ["aclnn", "device"])
def test_training_gives_the_same_curve_on_the_npu(on_the_cpu, route, soc):
    script = EXAMPLES / "train_digits.py"
    output = run("-W", "error", script, "--epochs", 5, "--route", route, soc=soc).stdout
    np.testing.assert_allclose(losses(output), losses(on_the_cpu), rtol=1e-3)


@pytest.mark.parametrize("route", ["aclnn", "device"])
def test_training_says_when_there_is_no_npu(route):
    errors = run(EXAMPLES / "train_digits.py", "--route", route, status=1).stderr
    assert "Traceback" not in errors
    assert "CANN was not found" in errors or "doctor" in errors


def test_checking_a_model():
    assert run(EXAMPLES / "check_model.py").stdout.count("within CANN's tolerance") == 3


@pytest.mark.parametrize(("implementation", "soc"), [("jnp", None), ("aclnn", "Ascend910B3")])
def test_two_processes_give_the_result_of_one(implementation, soc):
    script = EXAMPLES / "data_parallel.py"
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--coordinator", coordinator, "--processes", 2, "--implementation", implementation]
    workers = [
        subprocess.Popen(
            command(script, *options, "--index", index, soc=soc),
            env=environment(),
            stdout=subprocess.PIPE,
            text=True,
        )
        for index in range(2)
    ]
    try:
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    alone = losses(run(script).stdout)
    assert alone[-1] < alone[0]
    for output in outputs:
        np.testing.assert_allclose(losses(output), alone, rtol=1e-4)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(page, tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    python("\n".join(blocks), soc="Ascend910B3", cwd=tmp_path)
