"""Fits a logistic model with the batch split over several processes, on `jax.distributed`.

Start one copy for each process, on one machine or on many:

    python examples/data_parallel.py --coordinator 127.0.0.1:12355 --processes 2 --index 0 &
    python examples/data_parallel.py --coordinator 127.0.0.1:12355 --processes 2 --index 1

With no arguments it runs in one process, and prints the same losses.
"""

import argparse

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jax_cann as jc


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--coordinator", help="host:port of process 0")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--index", type=int, default=0)
    parser.add_argument("--implementation", choices=["jnp", "aclnn"])
    args = parser.parse_args()
    if args.processes > 1:
        jax.distributed.initialize(
            args.coordinator, args.processes, args.index, coordinator_bind_address=args.coordinator
        )

    devices = jax.devices("cpu")
    mesh = jax.make_mesh((len(devices),), ("batch",), devices=devices)

    def put(array, spec):
        """Every process makes the same array, and keeps its own devices' part."""
        return jax.make_array_from_callback(
            array.shape, NamedSharding(mesh, spec), array.__getitem__
        )

    rng = np.random.default_rng(0)
    features = rng.normal(size=(480, 16)).astype(np.float32)
    labels = (features @ rng.normal(size=(16, 4)) > 0).astype(np.float32)
    x, y = put(features, P("batch")), put(labels, P("batch"))
    weights = put(np.zeros((16, 4), np.float32), P())

    def loss_of(weights, x, y):
        scores = jc.sigmoid(x @ weights, implementation=args.implementation)
        return jc.mse_loss(scores, y, implementation=args.implementation)

    @jax.jit
    def step(weights, x, y):
        loss, gradient = jax.value_and_grad(loss_of)(weights, x, y)
        return weights - 10 * gradient, loss

    with jax.set_mesh(mesh):
        for count in range(1, 51):
            weights, loss = step(weights, x, y)
            if count % 10 == 0:
                print(f"step {count}  loss {loss:.6f}", flush=True)


if __name__ == "__main__":
    main()
