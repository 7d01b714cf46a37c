"""Races the jnp route on an NVIDIA GPU against stock JAX, on the CPU benchmark's programs.

A time is the sum of a program's kernels, as CUPTI reports them. Launching most of these programs
takes longer than running them, so a clock on the host would show little else.
"""

import argparse
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax.experimental.mosaic.gpu.profiler import Cupti

from cpu_cases import SECTIONS, Case
from cpu_race import Result, arguments, floor_program, jitted
from cpu_report import print_races

DEFAULT = ["large", "loss", "composed", "transformed", "jacobians", "training"]
ROUNDS, CALLS = 3, 3

Programs = dict[str, tuple[Any, list[jax.Array]]]


def build(case: Case) -> Programs:
    """Each contender's executable and its arguments."""
    arrays = arguments(case)
    programs = {
        name: (jitted(case, function).lower(*arrays).compile(), arrays)
        for name, function in [("jax_cann", case.ours), ("stock JAX", case.stock)]
    }
    if case.floor:
        function, x = floor_program(arrays + jax.tree.leaves(programs["jax_cann"][0](*arrays)))
        programs["floor"] = function, [x]
    return programs


def race(case: Case, programs: Programs) -> Result:
    milliseconds: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(ROUNDS):
        for name, (program, arrays) in programs.items():
            measured = Cupti(finalize=False).measure(program, iterations=CALLS)
            milliseconds[name] += measured(*arrays)[1]
    return Result(case, {name: statistics.median(t) / 1e3 for name, t in milliseconds.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=DEFAULT)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the matching rows")
    options = parser.parse_args()
    print(f"{jax.devices('cuda')[0].device_kind}, jax {jax.__version__}")
    for section in options.sections:
        print(f"\n## {section}\n")
        cases = [case for case in SECTIONS[section]() if re.search(options.only, case.name)]
        with ThreadPoolExecutor() as pool:  # Nothing is timed until all is compiled.
            programs = list(pool.map(build, cases))
        print_races(map(race, cases, programs))


if __name__ == "__main__":
    main()
