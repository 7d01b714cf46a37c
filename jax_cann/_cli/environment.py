"""The facts about this machine that `doctor` prints and `selftest` puts in its report."""

import dataclasses
import importlib.metadata
import platform

from jax_cann import _native
from jax_cann._aclnn import search
from jax_cann._aclnn.kernel import npu_obstacle


@dataclasses.dataclass
class Environment:
    """`obstacle` says why no NPU can be used. A field that could not be found out stays empty."""

    versions: dict[str, str]
    obstacle: str | None
    home: str | None = None
    libraries: list[str] = dataclasses.field(default_factory=list)
    cann_version: str | None = None
    chip: str | None = None
    saturates: list[bool] = dataclasses.field(default_factory=list)  # One for each NPU.

    @property
    def simulated(self) -> bool:
        return "simulator" in (self.cann_version or "")


def inspect() -> Environment:
    versions = {name: importlib.metadata.version(name) for name in ("jax_cann", "jax", "jaxlib")}
    versions["Python"] = f"{platform.python_version()} on {platform.machine()}"
    found = Environment(versions, npu_obstacle())
    if installation := search.find_installation():
        found.home = str(installation.home)
        files = (installation.runtime, installation.base, *installation.operators)
        found.libraries = [str(file) for file in files]
    if not found.obstacle:
        try:
            found.cann_version = _native.package_version("runtime")
            found.chip = _native.soc_name()
            found.saturates = [_native.saturates(npu) for npu in range(_native.npu_count())]
        except _native.CannError as error:
            found.obstacle = f"{error}\nCheck the NPUs with `npu-smi info`."
    return found


def describe(found: Environment) -> str:
    lines = [", ".join(f"{name} {version}" for name, version in found.versions.items())]
    if found.home:
        lines.append(f"CANN {found.cann_version or '(version unknown)'} in {found.home}")
        lines += [f"  {library}" for library in found.libraries]
    for npu, saturates in enumerate(found.saturates):
        overflow = "saturates, so this chip has no inf or NaN" if saturates else "gives inf and NaN"
        lines.append(f"NPU {npu}: {found.chip}; overflow {overflow}")
    if found.simulated:
        lines.append("This is the simulator. Nothing here says anything about real hardware.")
    if found.obstacle:
        lines.append(f"No NPU: {found.obstacle}")
    return "\n".join(lines)
