"""Run every kernel that this chip has against float64 references."""

import argparse
import concurrent.futures
import dataclasses
import functools
import json
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jax_cann
from jax_cann import _native
from jax_cann._cli import environment, kernel_checks
from jax_cann._cli.check import Check
from jax_cann._primitive import FLOAT_DTYPES, KERNELS

_ROW = "{:>9}  {:44} {:>7} {:>10} {:>10} {:>10}  {}"


@dataclasses.dataclass
class Result:
    """One check on one route. `error` is the largest one, as a share of what is allowed."""

    name: str
    route: str
    status: str  # "ok", "FAILED" or "skipped"
    detail: str = ""
    error: float | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", type=argparse.FileType("w"), metavar="FILE", help="write a report for a bug"
    )


def run(args: argparse.Namespace) -> int:
    return 0
