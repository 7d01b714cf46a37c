"""The command line. Each command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
from collections.abc import Sequence

from jax_cann._cli import doctor, selftest, simulate

_COMMANDS = {"doctor": doctor, "selftest": selftest, "simulate": simulate}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    parser = argparse.ArgumentParser(prog="python -m jax_cann")
    commands = parser.add_subparsers(dest="name", required=True)
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    args = parser.parse_args(argv)
    return _COMMANDS[args.name].run(args)
