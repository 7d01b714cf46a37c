"""Reports the installation, and which kernels this chip can run."""

import argparse
import collections
from collections.abc import Iterator

import jax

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
    notes: list[str] = []
    for kernel in KERNELS:
        obstacles = _obstacles(kernel)
        answers = "".join(f"{'no' if obstacle else 'yes':10}" for obstacle in obstacles)
        print(f"{kernel.name:18}{answers}".rstrip())
        notes += _notes(obstacles)
    print("\nWhere it says no, the default is the jnp lowering, and implementation='aclnn' fails.")
    for note in notes:
        print(f"\n{note}")

    try:
        print(f'\njax.devices("cann"): {jax.devices("cann")}')
    except RuntimeError as error:
        print(f'\njax.devices("cann") fails: {error}')
    print("Next, check the results: python -m jax_cann selftest")
    return 0


def _obstacles(kernel: Kernel) -> list[str | None]:
    try:
        return [kernel.obstacle(dtype) for dtype in FLOAT_DTYPES]
    except RuntimeError as error:
        return [f"{error}\n  Check the NPU with `npu-smi info`."] * len(FLOAT_DTYPES)


def _notes(obstacles: list[str | None]) -> Iterator[str]:
    """One kernel's obstacles, with those that differ only in their dtype said once."""
    alike = collections.defaultdict(list)
    for dtype, obstacle in zip(FLOAT_DTYPES, obstacles, strict=True):
        if obstacle:
            alike[obstacle.replace(f"for {dtype}.", "for <dtypes>.", 1)].append(dtype.name)
    return (note.replace("<dtypes>", ", ".join(dtypes)) for note, dtypes in alike.items())
