"""The package, installed as users install it and run from outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from processes import ROOT, environment

pytestmark = pytest.mark.slow


def call(*command, cwd):
    env = environment(PYTHONPATH="")
    done = subprocess.run([*map(str, command)], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def clean_environment(directory, *requirements):
    call(sys.executable, "-m", "venv", "venv", cwd=directory)
    python = directory / "venv/bin/python"
    call(python, "-m", "pip", "install", "-q", "--no-compile", *requirements, cwd=directory)
    return python


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The wheel is built from the sdist. The git URL gives the last commit."""
    dist = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", dist, cwd=ROOT)
    (wheel,), (sdist,) = dist.glob("*.whl"), dist.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_example_runs_on_every_route(sources, kind, tmp_path):
    python = clean_environment(tmp_path, sources[kind], "scikit-learn")
    example = [python, shutil.copy(ROOT / "examples/train_digits.py", tmp_path), "--epochs", 2]
    simulate = [python, "-m", "jax_cann", "simulate", "--"]
    assert "held-out accuracy" in call(*example, cwd=tmp_path)
    for route in ("aclnn", "device"):
        assert "held-out accuracy" in call(*simulate, *example, "--route", route, cwd=tmp_path)
    shutil.rmtree(tmp_path / "venv")


def test_the_wheel_is_typed_and_holds_no_header(sources):
    names = zipfile.ZipFile(sources["wheel"].removeprefix("file://")).namelist()
    assert "jax_cann/py.typed" in names
    assert not [name for name in names if name.endswith((".h", ".cc"))]


def test_a_jaxlib_that_is_too_old_is_named_and_keeps_working(sources, tmp_path):
    python = clean_environment(tmp_path, "jax==0.8.1")
    call(python, "-m", "pip", "install", "-q", "--no-deps", sources["wheel"], cwd=tmp_path)
    code = """if True:
        try:
            import jax_cann
        except ImportError as error:
            print("message:", error)
        import jax
        print("sum:", jax.numpy.ones(3).sum())
    """
    output = call(python, "-c", code, cwd=tmp_path)
    assert "message: This build of jax_cann needs jaxlib 0.10.2 or newer, but found 0.8.1" in output
    assert "sum: 3.0" in output
