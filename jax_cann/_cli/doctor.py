"""Reports the installation, and which kernels this chip can run."""

import argparse
import textwrap

import jax

from jax_cann import _native
from jax_cann._aclnn.kernel import Kernel
from jax_cann._cli import environment
from jax_cann._primitive import FLOAT_DTYPES, KERNELS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(args: argparse.Namespace) -> int:
    found = environment.inspect()
    print(environment.describe(found), end="\n\n")
    if found.obstacle:
        print("Every operator runs on the jnp route. To try the NPU routes without an NPU:")
        print("  python -m jax_cann simulate -- python -m jax_cann doctor")
        return 0

    print(f"{'aclnn kernel':18}" + "".join(f"{dtype.name:10}" for dtype in FLOAT_DTYPES).rstrip())
    notes = []
    for kernel in KERNELS:
        obstacles = _obstacles(kernel)
        answers = "".join(f"{'no' if obstacle else 'yes':10}" for obstacle in obstacles)
        print(f"{kernel.name:18}{answers}".rstrip())
        notes += filter(None, obstacles)
    print("\nWhere it says no, the default is the jnp lowering, and implementation='aclnn' fails.")
    _print_notes(notes)

    try:
        print(f'\njax.devices("cann"): {jax.devices("cann")}')
    except RuntimeError as error:
        print(f'\njax.devices("cann") fails: {error}')
    print("Next, check the results: python -m jax_cann selftest")
    return 0


def _obstacles(kernel: Kernel) -> list[str | None]:
    try:
        return [kernel.obstacle(dtype) for dtype in FLOAT_DTYPES]
    except _native.CannError as error:
        return [f"{kernel.name}: check the NPU with `npu-smi info`.\n  {error}"] * len(FLOAT_DTYPES)


def _print_notes(notes: list[str]) -> None:
    """Prints each note's first line, and the cause below it once for the notes that share it."""
    by_cause: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        summary, _, cause = note.partition("\n")
        by_cause.setdefault(cause, []).append(summary)
    for cause, summaries in by_cause.items():
        print("", *(textwrap.fill(s, 100, subsequent_indent="  ") for s in summaries), sep="\n")
        print(textwrap.indent(cause, "  "))
