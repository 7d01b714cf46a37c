"""Finds the files of a CANN installation, without loading any of them."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from jax_cann import _native

_DEFAULT_HOMES = ("/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")
_RUNTIME_NAMES = ("libacl_rt.so", "libascendcl.so")


@dataclasses.dataclass(frozen=True)
class Installation:
    """CANN's root and libraries. Operator libraries are in the order in which they are searched."""

    home: Path
    runtime: Path
    base: Path
    operators: tuple[Path, ...]


def searched_paths() -> list[Path]:
    """Where CANN's runtime library is looked for."""
    home = os.environ.get("ASCEND_HOME_PATH")
    homes = [home] if home else _DEFAULT_HOMES
    return [Path(home, "lib64", name).absolute() for home in homes for name in _RUNTIME_NAMES]


def find_installation() -> Installation | None:
    """The installation that the environment points to, if there is one."""
    runtime = next(filter(os.path.isfile, searched_paths()), None)
    if runtime is None:
        return None
    lib = runtime.parent
    # CANN forbids loading the old combined library together with the split ones.
    stock = sorted(lib.glob("libopapi_*.so")) or list(lib.glob("libopapi.so"))
    custom = (vendor / "op_api/lib/libcust_opapi.so" for vendor in _vendors(lib.parent))
    operators = (*dict.fromkeys(filter(_is_trusted, custom)), *stock)
    return Installation(lib.parent, runtime, lib / "libnnopbase.so", operators)


def configure() -> Installation | None:
    """Tells the native module where CANN is. The first installation that it opens stays."""
    found = find_installation()
    if found is None:
        paths = "".join(f"\n  {path}" for path in searched_paths())
        advice = "Source CANN's set_env.sh, or set ASCEND_HOME_PATH."
        _native.set_installation(f"CANN was not found. {advice} Searched:{paths}", "", "", [])
    else:
        operators = [str(path) for path in found.operators]
        _native.set_installation("", str(found.runtime), str(found.base), operators)
    return found


def _vendors(home: Path) -> Iterator[Path]:
    """The directories of custom operator packages, in the order that torch_npu uses."""
    for entry in filter(None, os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(":")):
        yield Path(entry).absolute()
    vendors = Path(os.environ.get("ASCEND_OPP_PATH") or home / "opp", "vendors").absolute()
    config = vendors / "config.ini"
    if os.access(config, os.R_OK):
        for line in config.read_text(errors="replace").splitlines():
            key, _, names = line.partition("=")
            if key.strip() == "load_priority":
                yield from (vendors / name.strip() for name in names.split(","))


def _is_trusted(library: Path) -> bool:
    """Whether the file exists, and no other ordinary user could have planted it."""
    return os.path.isfile(library) and library.stat().st_uid in (0, os.getuid())
