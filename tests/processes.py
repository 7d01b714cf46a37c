"""Runs Python in a fresh process, with no CANN unless a test asks for the simulator."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def command(*args, soc=None, devices=1, trace=None):
    """The command line of `python *args`, under `simulate` if `soc` is given."""
    if soc:
        options = ["--soc", soc, "--devices", devices, *(["--trace", trace] if trace else [])]
        args = ["-m", "jax_cann", "simulate", *options, "--", sys.executable, *args]
    return [sys.executable, *map(str, args)]


def environment(**extra):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("ASCEND_", "JAX_CANN_"))}
    nowhere = str(ROOT / "no CANN here")  # Hides an installation in the default place.
    return kept | {"ASCEND_HOME_PATH": nowhere, "PYTHONPATH": str(ROOT / "tests")} | extra


def run(*args, env=None, cwd=None, status=0, **simulated):
    """Runs `python *args`, checks its exit status, and returns the finished process."""
    done = subprocess.run(
        command(*args, **simulated),
        env=environment(**env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def python(code, *args, **options):
    """What `code` prints."""
    return run("-c", textwrap.dedent(code), *args, **options).stdout


def assert_flat_over_100_000_calls(platform, call):
    """`call` is a statement on an array `x` and the call's number `i`, run on the simulator."""
    code = f"""
        import os, jax, numpy as np, jax_cann as jc, simulator
        x = jax.device_put(np.ones(64, "float32"), jax.devices("{platform}")[0])
        def calls(count):
            for i in range(count):
                {call}
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE"), simulator.live()
        (host, device), (host_after, device_after) = calls(10_000), calls(100_000)
        print(host_after - host, device_after == device)
    """
    # AddressSanitizer would otherwise hold on to what is freed.
    sanitizer = f"{os.environ.get('ASAN_OPTIONS', '')}:quarantine_size_mb=0"
    growth, same = python(code, soc="Ascend910B3", env={"ASAN_OPTIONS": sanitizer}).split()
    assert int(growth) < 1 << 20
    assert same == "True"
