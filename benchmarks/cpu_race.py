"""Times the contenders of one case, interleaved in one process."""

import ctypes
import dataclasses
import functools
import importlib.util
import math
import platform
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cpu_cases import Case, Function

HAVE_TORCH = importlib.util.find_spec("torch") is not None
PEERS = ("stock JAX", "torch", "torch.compile")
TURN_SECONDS = 0.02
PRECISION = 0.03  # A race goes on until the ratio to stock JAX has this relative standard error,
MOST_ROUNDS = 20  # or for this many rounds.
TORCH_SPIN_SECONDS = 0.025  # Its threads stay busy after a call, and would slow the next contender.

Call = Callable[[], object]


@dataclasses.dataclass(frozen=True)
class Peers:
    eager: bool
    compiled: bool


@dataclasses.dataclass(frozen=True)
class Result:
    case: Case
    seconds: dict[str, float]

    def speedup(self, *rivals: str) -> float:
        """How many times faster jax_cann is than the fastest of the rivals that ran."""
        return min(self.seconds.get(rival, math.inf) for rival in rivals) / self.seconds["jax_cann"]


def keep_freed_memory() -> None:
    """Stops glibc from handing large blocks back, after which every call would page-fault."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for parameter, value in (trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1):
            ctypes.CDLL(None).mallopt(parameter, value)


@functools.lru_cache(maxsize=3)
def _normal(seed: int, size: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def arguments(case: Case) -> list[Array]:
    """The operands, and after them the cotangent if the case has a gradient."""

    def random_array(seed: int, shape: tuple[int, ...]) -> Array:
        values = _normal(seed, math.prod(shape)).reshape(shape).astype(jnp.dtype(case.dtype))
        if case.mesh is None:
            return jnp.array(values)
        spec = jax.P(*case.mesh.axis_names[: len(shape) == len(case.shapes[0])])
        return jax.device_put(values, jax.NamedSharding(case.mesh, spec), may_alias=False)

    arrays = [random_array(seed, shape) for seed, shape in enumerate(case.shapes)]
    if case.gradient:
        arrays.append(random_array(len(arrays), jax.eval_shape(case.stock, *arrays).shape))
    return arrays


def jitted(case: Case, function: Function) -> Any:
    def program(x: Array, *rest: Array) -> Any:
        if not case.gradient:
            return function(x, *rest)
        y, pull_back = jax.vjp(lambda x: function(x, *rest[:-1]), x)
        return y, *pull_back(rest[-1])

    return jax.jit(program)


def _jax_call(function: Function, *arrays: Array) -> Call:
    if isinstance(function(*arrays), Array):  # The method is microseconds faster than the function.
        return lambda: function(*arrays).block_until_ready()
    return lambda: jax.block_until_ready(function(*arrays))


def floor_program(arrays: list[Array]) -> tuple[Function, Array]:
    """An integer `x + 1`, and an `x` on which it moves as many bytes as there are in `arrays`."""
    lines = sum(array.nbytes for array in arrays) // 128 + 1
    return _increment, jnp.ones((lines, 16), jnp.int32).reshape(-1)


@jax.jit
def _increment(x: Array) -> Array:
    return x + 1


def _torch_call(case: Case, function: Function, arrays: list[Array], compiled: bool) -> Call:
    import torch

    x, *rest = (
        torch.from_numpy(np.array(array, np.float32)).to(getattr(torch, case.dtype))
        for array in arrays
    )
    if compiled:
        torch.compiler.reset()  # Past a few shapes, a function would silently run eagerly.
        function = torch.compile(function, dynamic=False, fullgraph=True)
    if not case.gradient:
        return lambda: function(x, *rest)
    x.requires_grad_()
    return lambda: torch.autograd.grad(function(x, *rest[:-1]), x, rest[-1])


def _turn(call: Call) -> list[float]:
    """The seconds of each call in one contender's turn, once its threads and caches are warm."""
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end or len(times) < 2:
        call()
        times.append(time.perf_counter() - start)
    return times[len(times) // 2 :]


def race(case: Case, peers: Peers, rounds: int) -> Result:
    """The median time of each contender's calls, over `rounds` or more in shuffled order."""
    arrays = arguments(case)
    ours = case.ours if case.eager else jitted(case, case.ours)
    calls = {
        "jax_cann": _jax_call(ours, *arrays),
        "stock JAX": _jax_call(jitted(case, case.stock), *arrays),
    }
    if case.floor:
        calls["floor"] = _jax_call(*floor_program(arrays + jax.tree.leaves(ours(*arrays))))
    for name, wanted in ("torch", peers.eager), ("torch.compile", peers.compiled):
        if wanted and HAVE_TORCH and case.torch:
            calls[name] = _torch_call(case, case.torch, arrays, compiled=name == "torch.compile")

    for call in calls.values():
        call()  # Compiles.
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = random.Random(case.name)
    leads: list[float] = []  # In each round, the logarithm of our speed over stock JAX's.
    while len(leads) < rounds or (len(leads) < MOST_ROUNDS and _standard_error(leads) > PRECISION):
        turns = {}
        for name in order.sample(list(calls), len(calls)):
            turns[name] = _turn(calls[name])
            samples[name] += turns[name]
            if name.startswith("torch"):
                time.sleep(TORCH_SPIN_SECONDS)
        stock, ours = (statistics.median(turns[name]) for name in ("stock JAX", "jax_cann"))
        leads.append(math.log(stock / ours))
    return Result(case, {name: statistics.median(times) for name, times in samples.items()})


def _standard_error(values: list[float]) -> float:
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.inf
