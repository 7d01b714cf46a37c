"""Which of the three routes an operator takes, and why."""

import dataclasses
from typing import Literal

import numpy as np

from jax_cann._aclnn.kernel import Kernel

Implementation = Literal["jnp", "aclnn"] | None


@dataclasses.dataclass(frozen=True)
class Choice:
    """A route and the reason for it. "error" means that compiling fails, for that reason."""

    route: Literal["jnp", "staged", "device", "error"]
    reason: str


class UnavailableError(RuntimeError):
    """`implementation="aclnn"` cannot be met on `platforms`."""

    platforms: tuple[str, ...] = ()


def check_implementation(name: str, implementation: object) -> None:
    if not (implementation is None or implementation in ("jnp", "aclnn")):
        raise ValueError(
            f"{name}: got implementation={implementation!r}. Pass 'jnp', 'aclnn', or None to"
            " follow the data."
        )


def choose(
    kernel: Kernel,
    dtype: np.dtype,
    implementation: Implementation,
    platforms: tuple[str, ...],
    *,
    empty: bool,
    exporting: bool = False,
) -> Choice:
    """The route for operands of `dtype` on `platforms`.

    An export that demands aclnn is not checked against this machine, as it is meant for another.
    """
    where = " and ".join(platforms)
    if implementation == "jnp":
        return Choice("jnp", "implementation='jnp'")
    if implementation is None and platforms != ("cann",):
        return Choice("jnp", f"the default on {where}")
    if platforms not in (("cpu",), ("cann",)):
        return Choice("error", f"aclnn takes arrays on the cpu or cann platform, not on {where}.")
    if not (exporting and implementation) and (obstacle := kernel.obstacle(dtype)):
        return Choice("error" if implementation else "jnp", obstacle)
    if empty:  # CANN launches nothing here, and leaves the loss of an empty batch unwritten.
        return Choice("jnp", "an operand is empty, so there is nothing to launch")
    reason = "implementation='aclnn'" if implementation else "this chip has the kernel"
    return Choice("staged" if platforms == ("cpu",) else "device", reason)
