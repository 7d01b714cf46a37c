"""Runs this chip's kernels against float64 references."""

import argparse
import concurrent.futures
import dataclasses
import functools
import json
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jax_cann
from jax_cann._cli import device_checks, environment, kernel_checks
from jax_cann._cli.check import Check, Outcome, measure
from jax_cann._primitive import FLOAT_DTYPES, KERNELS

_ROW = "{:>7}  {:46} {:6} {:7} {:>8} {:>8} {:>8} {:>8}"
_HEADER = ("", "check", "route", "result", "error", "CPU's", "us", "CPU's")


@dataclasses.dataclass(frozen=True)
class _Group:
    """The checks that share a row of the table. Only a kernel's take `implementation`."""

    name: str
    checks: Sequence[Check]
    routes: Sequence[str] = ("device",)
    is_kernel: bool = False
    npu: int = 0
    skipped: str | None = None


@dataclasses.dataclass(frozen=True)
class _Result:
    name: str
    route: str
    status: str  # "ok", "FAILED" or "skipped"
    detail: str | None = None
    npu: Outcome | None = None
    cpu: Outcome | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="write it all, for a bug report")


def run(args: argparse.Namespace) -> int:
    found = environment.inspect()
    print(environment.describe(found), end="\n\n")
    results: list[_Result] = []
    try:
        _write_report(args.json, found, results)  # A bad path fails now, and not after the checks.
    except OSError as error:
        print(f"selftest: cannot write {args.json}: {error.strerror}", file=sys.stderr)
        return 2
    if found.obstacle:
        print("selftest needs an NPU. To see it run without one:")
        print("  python -m jax_cann simulate -- python -m jax_cann selftest")
        return 1

    try:
        results += _run_all(found)
    except RuntimeError as error:
        results.append(_Result("starting the NPU", "device", "FAILED", str(error)))
    _write_report(args.json, found, results)
    return _summarise(results, found)


def _run_all(found: environment.Environment) -> Iterator[_Result]:
    jax.config.update("jax_platforms", "cpu,cann")  # Whatever JAX_PLATFORMS says, both are needed.
    groups = list(_groups(len(jax.devices("cann"))))
    print(_ROW.format(*_HEADER))
    for number, group in enumerate(groups, 1):
        # A fresh thread has no context, like the threads that XLA calls us on.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            results = thread.submit(_run_group, group, found.saturates[group.npu]).result()
        for route in group.routes:
            own = [result for result in results if result.route == route]
            print(
                _ROW.format(f"{number}/{len(groups)}", group.name, route, *_cells(own)), flush=True
            )
        yield from results


def _groups(npu_count: int) -> Iterator[_Group]:
    for kernel in KERNELS:
        for dtype in FLOAT_DTYPES:
            if obstacle := kernel.obstacle(dtype):
                yield _Group(f"{kernel.name} {dtype}", [], ("-",), skipped=obstacle)
            else:
                checks = list(kernel_checks.checks(kernel.name, dtype))
                yield _Group(f"{kernel.name} {dtype}", checks, ("staged", "device"), is_kernel=True)
    for check in device_checks.checks():
        yield _Group(check.name, [check])
    # CANN's cache of executors has no device in its key. So one thread runs one call on each NPU.
    for npu in range(1, npu_count):
        name = f"NPU {npu} runs a call that NPU 0 has run"
        yield _Group(name, [dataclasses.replace(next(device_checks.checks()), name=name)], npu=npu)


def _run_group(group: _Group, saturates: bool) -> list[_Result]:
    if group.skipped:
        return [_Result(group.name, "-", "skipped", group.skipped)]
    results: list[_Result] = []
    for check in group.checks:
        with jax.enable_x64(any(x.dtype == np.float64 for x in check.args)):
            results += _run_check(check, group, saturates)
    return results


def _run_check(check: Check, group: _Group, saturates: bool) -> Iterator[_Result]:
    cpu, npus = jax.devices("cpu")[0], jax.devices("cann")
    skipped = "this chip has no inf or NaN" if saturates and check.needs_inf_or_nan() else None
    if not group.is_kernel and not skipped:
        with jax.default_device(npus[group.npu]):
            skipped = "; ".join(jax_cann.explain(check.fn, *check.args).host_fallbacks)
    if skipped:
        yield from (_Result(check.name, route, "skipped", skipped) for route in group.routes)
        return
    on_cpu = measure(check, cpu)
    if group.is_kernel:
        check = dataclasses.replace(check, fn=functools.partial(check.fn, implementation="aclnn"))
    if group.npu:
        measure(check, npus[0])
    for route in group.routes:
        outcome = measure(check, npus[group.npu] if route == "device" else cpu)
        status = "FAILED" if outcome.failure else "ok"
        yield _Result(check.name, route, status, outcome.failure, outcome, on_cpu)


def _cells(results: Sequence[_Result]) -> list[str]:
    """The worst status and errors, and the times of the first check, which is a large one."""
    statuses = {result.status for result in results}
    status = next(status for status in ("FAILED", "ok", "skipped") if status in statuses)
    errors, times = [], []
    for outcomes in ([r.npu for r in results if r.npu], [r.cpu for r in results if r.cpu]):
        known = [outcome.error for outcome in outcomes if outcome.error is not None]
        errors.append(f"{max(known):.1e}" if known else "")
        times.append(f"{outcomes[0].seconds * 1e6:.0f}" if known and outcomes[0].seconds else "")
    return [status, *errors, *times]


def _summarise(results: Sequence[_Result], found: environment.Environment) -> int:
    passed, failed, skipped = (
        [result for result in results if result.status == status]
        for status in ("ok", "FAILED", "skipped")
    )
    for result in failed:
        print(f"\nFAILED on the {result.route} route: {result.name}")
        print(textwrap.indent(str(result.detail), "  "))
    where = "the SIMULATOR, not on hardware" if found.simulated else found.chip
    print(f"\n{len(passed)} checks passed and {len(failed)} failed on {where}.")
    if skipped:
        print(f"{len(skipped)} need what this chip or CANN lacks. `doctor` and --json say what.")
    if failed:
        print(
            "Please report this, with the file from --json. implementation='jnp' avoids a kernel."
        )
    return 0 if passed and not failed else 1


def _write_report(path: Path | None, found: environment.Environment, results: Any) -> None:
    if path:
        facts = dataclasses.asdict(found) | {"simulated": found.simulated}
        path.write_text(json.dumps(facts | {"results": results}, indent=1, default=vars) + "\n")
