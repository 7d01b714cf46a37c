"""The three routes, as things that a test can run on and check that it did."""

import contextlib
import dataclasses
import functools

import jax
import numpy as np

import jax_cann as jc
import simulator


@dataclasses.dataclass(frozen=True)
class Route:
    """`route.erfc` and the like are the public functions, bound to this route."""

    name: str
    platform: str
    implementation: str | None

    def __str__(self):
        return self.name

    def __getattr__(self, name):
        if name not in jc.__all__:
            raise AttributeError(name)
        return functools.partial(getattr(jc, name), implementation=self.implementation)

    @property
    def device(self):
        return jax.devices(self.platform)[0]

    def put(self, tree):
        return jax.device_put(tree, self.device, may_alias=False)

    def array(self, values, dtype=np.float32):
        return self.put(np.asarray(values).astype(dtype))

    @contextlib.contextmanager
    def launching(self, entry_point, launches=1):
        """Asserts how often the block launched a kernel: never on the jnp route, else `launches`
        times, or at least once for None. The block must wait for its results."""
        before = simulator.calls()[entry_point]
        yield
        count = simulator.calls()[entry_point] - before
        if self is JNP:
            assert count == 0
        else:
            assert count > 0 if launches is None else count == launches, f"{count} launches"

    @contextlib.contextmanager
    def running(self, case, launches=1):
        """`launching`, on a chip that has the case's kernel."""
        with simulator.chip(case.chip), self.launching(case.entry_point, launches):
            yield


JNP = Route("jnp", "cpu", None)
STAGED = Route("staged", "cpu", "aclnn")
DEVICE = Route("device", "cann", "aclnn")
HOST_ROUTES = [JNP, STAGED]
ROUTES = [JNP, STAGED, DEVICE]
