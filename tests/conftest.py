"""Runs the suite on four CPU devices and two simulated NPUs."""

import os

import jax
import pytest

import simulator
from jax_cann._aclnn import search
from jax_cann._cli import simulate
from routes import ROUTES

# With the custom package on the path, `simulator.chip` can turn the NPUs into 950s that have it.
os.environ |= {k: v for k, v in simulate.environment(devices=2).items() if k != "LD_LIBRARY_PATH"}
os.environ["ASCEND_CUSTOM_OPP_PATH"] = str(simulate.CUSTOM_PACKAGE)
search.configure()
jax.config.update("jax_num_cpu_devices", 4)


def pytest_generate_tests(metafunc):
    """A test that takes `route` runs on every route, unless it names its own."""
    named = any("route" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "route" in metafunc.fixturenames and not named:
        metafunc.parametrize("route", ROUTES, ids=str)


@pytest.fixture(autouse=True)
def no_misuse_of_cann():
    yield
    assert simulator.take_misuses() == []


@pytest.fixture
def ascend950():
    """The one chip with a FastGeluV2 kernel."""
    with simulator.chip(simulator.ASCEND_950):
        yield
