"""Races jax_cann's CPU route against stock JAX, torch and the memory floor.

Prints a Markdown table for each section. The headline section also draws the chart in the docs.
"""

import argparse
import re
from pathlib import Path

import jax

import cpu_cases
import cpu_report
from cpu_race import Peers, keep_freed_memory, race

CHART = Path(__file__).parent.parent / "docs" / "performance.svg"


def parse_arguments() -> argparse.Namespace:
    sections = [*cpu_cases.SECTIONS, "compile"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)} (default: all)")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the matching rows")
    parser.add_argument("--rounds", type=int, default=9, help="the fewest rounds (default: 9)")
    parser.add_argument(
        "--torch",
        choices=("none", "eager", "headline", "compile"),
        default="headline",
        help="race no torch, eager torch, torch.compile too in the headline section (the default),"
        " or torch.compile everywhere, which takes an hour to build",
    )
    parser.add_argument("--chart", type=Path, default=CHART, help="where to draw the chart")
    parser.add_argument(
        "--page-faults", action="store_true", help="leave the allocator as programs get it"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section {', '.join(unknown)}. Choose from {', '.join(sections)}.")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1.")
    options.sections = options.sections or sections
    return options


def main() -> None:
    options = parse_arguments()
    if not options.page_faults:
        keep_freed_memory()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)  # For the meshes. The devices share all cores.
    cpu_report.print_machine()
    for section in options.sections:
        print(f"\n## {section}\n")
        build = cpu_cases.SECTIONS.get(section, cpu_cases.headline)
        cases = (case for case in build() if re.search(options.only, case.name))
        if section == "compile":
            cpu_report.print_compilation(cases)
            continue
        peers = Peers(
            eager=options.torch != "none",
            compiled=options.torch in ("compile", section),
        )
        results = cpu_report.print_races(race(case, peers, options.rounds) for case in cases)
        if section == "headline" and not options.only:
            cpu_report.draw_chart(results, options.chart)


if __name__ == "__main__":
    main()
