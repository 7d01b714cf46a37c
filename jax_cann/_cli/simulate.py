"""Runs a command on a simulated CANN installation."""

import argparse
import os
import re
import signal
import sys
from pathlib import Path

from jax_cann import _native

HOME = Path(_native.__file__).parent / "_simulator"
CUSTOM_PACKAGE = HOME / "opp/vendors/custom_nn"  # It has FastGeluV2.
DEFAULT_SOC = "Ascend910B3"
_MAX_DEVICES = 64
_SOC_NAMES = re.compile(
    r"Ascend(910B([134]|2C?|4-1)|910_93(6[23]|72|[89][12])|950(PR|DT)_95\w{2,3}"
    r"|310P[1357]|910(A|B|Pro[AB]|PremiumA))"
)


def environment(
    soc: str = DEFAULT_SOC, devices: int = 1, trace: str | os.PathLike[str] | None = None
) -> dict[str, str]:
    """This process's environment, with the simulator in place of any real CANN."""
    libraries = [str(HOME / "lib64"), os.environ.get("LD_LIBRARY_PATH")]
    return {name: value for name, value in os.environ.items() if not name.startswith("ASCEND_")} | {
        "ASCEND_HOME_PATH": str(HOME),
        "ASCEND_OPP_PATH": str(HOME / "opp"),
        "ASCEND_CUSTOM_OPP_PATH": str(CUSTOM_PACKAGE) if soc.startswith("Ascend950") else "",
        "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
        "JAX_CANN_SIMULATOR_SOC": soc,
        "JAX_CANN_SIMULATOR_DEVICES": str(devices),
        "JAX_CANN_SIMULATOR_TRACE": os.path.abspath(trace) if trace else "",
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--soc NAME] [--devices N] [--trace FILE] -- COMMAND ..."
    parser.add_argument(
        "--soc",
        type=_soc_name,
        default=DEFAULT_SOC,
        metavar="NAME",
        help="the chip, as aclrtGetSocName names it (default: %(default)s)",
    )
    parser.add_argument(
        "--devices", type=_device_count, default=1, metavar="N", help="how many NPUs (default: 1)"
    )
    parser.add_argument("--trace", metavar="FILE", help="write a line of JSON for each CANN call")
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="what to run, after --")


def run(args: argparse.Namespace) -> int:
    """Becomes the command. It returns only if that fails, with the status that a shell gives."""
    if args.trace is not None:
        try:
            Path(args.trace).write_bytes(b"")
        except OSError as error:
            return _complain(f"cannot write the trace to {args.trace!r}", error, 2)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = args.command[0]
    try:
        os.execvpe(program, args.command, environment(args.soc, args.devices, args.trace))
    except (OSError, ValueError) as error:
        status = 126 if isinstance(error, PermissionError) else 127
        return _complain(f"cannot run {program!r}", error, status)


def _complain(what: str, error: Exception, status: int) -> int:
    print(f"simulate: {what}: {getattr(error, 'strerror', error)}", file=sys.stderr)
    return status


def _soc_name(text: str) -> str:
    if not _SOC_NAMES.fullmatch(text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a chip that is simulated. Try Ascend910B3 (A2), Ascend910_9391 (A3), "
            "Ascend950PR_9599, Ascend310P3 or Ascend910A."
        )
    return text


def _device_count(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_DEVICES:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {_MAX_DEVICES}")
    return int(text)
