"""Races a data-parallel training step against stock JAX, in two processes on loopback."""

import functools
import itertools
import multiprocessing
import socket
import statistics
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cpu_cases import DTYPES
from cpu_operators import OPERATORS, SCALAR_LOSS
from cpu_race import keep_freed_memory

# The sum across processes can wait 4 ms for the scheduler, which would decide a shorter race.
PROCESSES, ROUNDS, BATCH, WIDTH = 2, 40, 65_536, 256


def step(activation: Callable, loss: Callable, bias: Array, x: Array) -> tuple[Array, Array]:
    """Both results are summed across the processes."""
    return jax.value_and_grad(lambda bias: loss(activation(x + bias), 0.5))(bias)


def work(coordinator: str, index: int) -> None:
    keep_freed_memory()
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(coordinator, PROCESSES, index, coordinator_bind_address=coordinator)
    mesh = jax.make_mesh((PROCESSES,), ("batch",))
    for operator, dtype in itertools.product(OPERATORS[:-1], DTYPES):
        values = np.random.default_rng(0).standard_normal((BATCH, WIDTH)).astype(jnp.dtype(dtype))
        arrays = [
            jax.make_array_from_callback(x.shape, jax.NamedSharding(mesh, spec), x.__getitem__)
            for x, spec in ((values[0], jax.P()), (values, jax.P("batch")))
        ]
        ours = jax.jit(functools.partial(step, operator.ours, SCALAR_LOSS.ours))
        stock = jax.jit(functools.partial(step, operator.stock, SCALAR_LOSS.stock))
        seconds: dict[Callable, list[float]] = {ours: [], stock: []}
        with jax.set_mesh(mesh):
            for function in [ours, stock] * ROUNDS:  # Every process must make the same calls.
                start = time.perf_counter()
                jax.block_until_ready(function(*arrays))
                seconds[function].append(time.perf_counter() - start)
        ratio = statistics.median(seconds[stock]) / statistics.median(seconds[ours])
        if index == 0:
            print(f"{operator.name}, {dtype}: {ratio:.2f} times as fast as stock JAX", flush=True)
    jax.distributed.shutdown()  # At exit, it would wait for a process that the pool has not ended.


def main() -> None:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    with multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
        pool.map(functools.partial(work, coordinator), range(PROCESSES), chunksize=1)


if __name__ == "__main__":
    main()
