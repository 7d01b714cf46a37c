"""What the cann device costs on the host: for a launch, for an eager call and for compiling.

    python -m jax_cann simulate -- python benchmarks/device.py

The simulator's arithmetic is switched off. Its checks of each call still run, and are counted as
our cost. Nothing here says how fast an NPU is.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jax_cann as jc
from jax_cann import _device

os.environ.setdefault("JAX_CANN_SIMULATOR_ARITHMETIC", "0")
sys.path.append(str(Path(__file__).parents[1] / "examples"))
import transformer


def seconds(*tasks: Callable[[], object], calls: int, rounds: int = 9) -> np.ndarray:
    """For each task, the median time of a call. The tasks take turns, after one untimed round."""
    times = np.empty((rounds + 1, len(tasks)))
    for row in times:
        for i, task in enumerate(tasks):
            start = time.perf_counter()
            for _ in range(calls):
                result = task()
            jax.block_until_ready(result)
            row[i] = (time.perf_counter() - start) / calls
    return np.median(times[1:], axis=0)


def lowered_step(layers: int, device: jax.Device) -> tuple[jax.stages.Lowered, tuple]:
    batch = transformer.batch(np.random.default_rng(0))
    arguments = jax.device_put((transformer.initial_state(layers), batch), device)
    return transformer.train_step.lower(*arguments), arguments


def launch_count(lowered: jax.stages.Lowered) -> int:
    return len(_device.summarise(lowered.compiler_ir()).launches)


def launches(npu: jax.Device) -> None:
    def chain(x: jax.Array) -> jax.Array:
        for _ in range(250):
            x = jnp.tanh(x * x + x) - x
        return x

    x = jax.device_put(np.ones((64, 64), np.float32), npu)
    chained = jax.jit(chain)
    lowered, (state, batch) = lowered_step(2, npu)

    def step() -> jax.Array:
        nonlocal state
        state, loss = transformer.train_step(state, batch)
        return loss

    rows = {"elementwise chain": chained.lower(x), "transformer step, 2 layers": lowered}
    print(f"\n{'program':30}{'launches':>9}{'us a launch':>13}")
    times = seconds(lambda: chained(x), step, calls=50)
    for (name, program), each in zip(rows.items(), times, strict=True):
        count = launch_count(program)
        print(f"{name:30}{count:9}{each / count * 1e6:13.2f}")


def eager_calls(npu: jax.Device, cpu: jax.Device) -> None:
    on_npu, on_cpu = (jax.device_put(np.ones(16, np.float32), device) for device in (npu, cpu))
    calls = {
        "jc.erfc(x)": jc.erfc,
        "x + x": lambda x: x + x,
        "x * 2.0": lambda x: x * 2.0,
        "jc.erfc(x), then wait": lambda x: jc.erfc(x).block_until_ready(),
    }
    print(f"\n{'eager call':30}{'cann, us':>9}{'cpu, us':>9}{'ratio':>7}")
    for name, fn in calls.items():
        ours, theirs = seconds(lambda fn=fn: fn(on_npu), lambda fn=fn: fn(on_cpu), calls=2000)
        print(f"{name:30}{ours * 1e6:9.1f}{theirs * 1e6:9.1f}{ours / theirs:7.2f}")


def compile_times(npu: jax.Device) -> None:
    print(f"\n{'layers':8}{'launches':>9}{'compile, s':>12}{'ms a launch':>13}")
    for layers in (2, 5, 10, 20):
        times = []
        for _ in range(3):
            jax.clear_caches()
            lowered, _ = lowered_step(layers, npu)
            start = time.perf_counter()
            lowered.compile()
            times.append(time.perf_counter() - start)
        count, median = launch_count(lowered), np.median(times)
        print(f"{layers:<8}{count:9}{median:12.2f}{median / count * 1e3:13.3f}")


def main() -> None:
    npu, cpu = jax.devices("cann")[0], jax.devices("cpu")[0]
    print(f"jax {jax.__version__}, {npu.device_kind}")
    launches(npu)
    eager_calls(npu, cpu)
    compile_times(npu)


if __name__ == "__main__":
    main()
