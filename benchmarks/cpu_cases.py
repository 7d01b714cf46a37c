"""What the CPU benchmark times, section by section."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from cpu_libraries import MODELS, adam_step
from cpu_operators import (
    ERFC,
    FATRELU,
    GELU,
    LOSS,
    OPERATORS,
    SCALAR_LOSS,
    SIGMOID,
    SQUARES,
    Operator,
    Shape,
)

Function = Callable[..., Any]
DTYPES = ("float32", "bfloat16", "float16")


@dataclasses.dataclass(frozen=True)
class Case:
    """One row of a table: the same program in each library, on random arrays of `shapes`."""

    operator: str
    variant: str
    dtype: str
    shapes: list[Shape]
    ours: Function
    stock: Function
    torch: Function | None = None
    gradient: bool = False  # Also pull a random cotangent back to the first operand.
    eager: bool = False  # Call ours without `jit`. Stock JAX keeps its `jit`.
    floor: bool = True
    mesh: jax.sharding.Mesh | None = None  # Shard the arrays of `shapes[0]`'s rank over it by rows.

    @property
    def name(self) -> str:
        return f"{self.operator}, {self.dtype}, {self.variant}{', gradient' * self.gradient}"


def _direct(operator: Operator, shapes: list[Shape]) -> Iterator[Case]:
    variant = " and ".join("x".join(map(str, shape)) or "scalar" for shape in dict.fromkeys(shapes))
    functions = operator.ours, operator.stock, operator.torch
    for dtype, gradient in itertools.product(DTYPES, (False, True)):
        yield Case(operator.name, variant, dtype, shapes, *functions, gradient=gradient)


def _on_shapes(
    shapes: Iterable[Shape], operators: Iterable[Operator] = OPERATORS
) -> Iterator[Case]:
    for shape, operator in itertools.product(shapes, operators):
        yield from _direct(operator, operator.shapes(shape))


def _wrapped(
    variant: str,
    wrap: Callable[[Function], Function],
    shape: Shape = (1024, 4096),
    more: Sequence[Shape] = (),
    operators: Sequence[Operator] = OPERATORS,
    **options: Any,
) -> Iterator[Case]:
    for operator, dtype in itertools.product(operators, DTYPES):
        functions = wrap(operator.ours), wrap(operator.stock)
        shapes = [*operator.shapes(shape), *more]
        yield Case(operator.name, variant, dtype, shapes, *functions, floor=False, **options)


def headline() -> Iterator[Case]:
    yield from _on_shapes([(1024, 4096)], [ERFC, SIGMOID, GELU])
    yield from _on_shapes([(192, 22016)], [FATRELU])
    yield from _on_shapes([(2048, 2048)], [LOSS])


def loss() -> Iterator[Case]:
    tall = [(4_000_000, 1), (400_003, 10), (262_144, 16), (16_384, 256)]
    wide = [(127, 33_001), (16, 262_144), (32, 224, 224, 3)]
    yield from _on_shapes(tall + wide, [LOSS])
    for target in (2048,), (2048, 1), ():
        yield from _direct(LOSS, [(2048, 2048), target])
    yield from _direct(LOSS, [(400_000, 10), (10,)])
    yield from _on_shapes([(2048, 2048), (400_003, 10)], [SCALAR_LOSS, SQUARES])
    yield from _on_shapes([(32, 224, 224, 3)], [SCALAR_LOSS])
    yield from _wrapped("vmap", jax.vmap, (65_536, 20), operators=[SCALAR_LOSS])


def eager() -> Iterator[Case]:
    for case in _on_shapes([(4, 8), (32, 128), (1024, 4096)]):
        if not case.gradient:
            yield dataclasses.replace(case, eager=True)


def _summed(f: Function) -> Function:
    return lambda *arrays: f(*arrays).astype(jnp.float32).sum()


def _chain(f: Function) -> Function:
    def chain(*arrays: Array) -> Array:
        x, *rest, bias, gain = arrays
        y = f(x + bias, *rest)
        return y * gain[: y.shape[-1]]

    return chain


def _between_squares(f: Function) -> Function:
    """The backward pass then has a step that needs the forward one on each side of `f`."""
    return _squared(lambda x, *rest: f(x * x, *rest))


def _gated(f: Function) -> Function:
    def both(*arrays: Array) -> Any:
        x, *rest, gain, dy = arrays
        y, pull_back = jax.vjp(lambda x, gain: f(x, *rest) * gain, x, gain)
        return y, pull_back(dy)

    return both


def composed() -> Iterator[Case]:
    for gradient in False, True:
        yield from _wrapped("vmap", jax.vmap, (16, 256, 1024), gradient=gradient)
        yield from _wrapped("op(x + b) * g", _chain, more=[(4096,)] * 2, gradient=gradient)
    yield from _wrapped("op(x * x) ** 2", _between_squares, (1000, 2002), gradient=True)
    gates = [(1024, 4096)] * 2
    yield from _wrapped("op(x) * g, both gradients", _gated, more=gates, operators=OPERATORS[:3])
    yield from _wrapped("value_and_grad of the sum", lambda f: jax.value_and_grad(_summed(f)))


def between() -> Iterator[Case]:
    """The sizes at which XLA starts to use threads, whose waking can outlast the work."""
    yield from _on_shapes([(10, 100), (9000, 1), (2000, 10), (30, 1000), (60, 1000), (200, 768)])
    yield from _wrapped("op(x + b) * g", _chain, (32, 256), [(256,)] * 2, gradient=True)
    yield from _wrapped("scan", _scanned, (20, 32, 256), gradient=True)


def _forward(f: Function) -> Function:
    return lambda x, *rest: jax.jvp(lambda x: f(x, *rest), (x,), (x * x,))


def _scanned(f: Function) -> Function:
    return lambda *arrays: lax.map(lambda step: f(*step), arrays)


def _looped(f: Function) -> Function:
    def loop(x: Array, *rest: Array) -> Array:
        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            count, total = state
            return count + 1, total + f(x * (count + 1).astype(x.dtype), *rest)

        return lax.while_loop(lambda state: state[0] < 4, step, (jnp.int32(1), f(x, *rest)))[1]

    return loop


def _branched(f: Function) -> Function:
    return lambda *arrays: lax.cond(arrays[0][0, 0] < 100, f, lambda *a: -f(*a), *arrays)


def _squared(f: Function) -> Function:
    """Its cotangent then depends on `x`, as in a model, and a second derivative has two terms."""
    return lambda *arrays: f(*arrays) ** 2


def _penalised(f: Function) -> Function:
    """Reverse mode twice: the gradient of a gradient penalty."""
    return jax.grad(_summed(_squared(jax.grad(_summed(_squared(f))))))


def _in_network(f: Function, outer: Function, *inner: Function) -> Function:
    """The `inner` derivatives of a one-layer network at each row of `x`, inside `outer`."""

    def network(x: Array, first: Array, second: Array) -> Array:
        y = f(x @ first)
        return y @ second[: len(y)]

    derivative = functools.reduce(lambda g, transform: transform(g), inner, network)
    return outer(jax.vmap(derivative, (0, None, None)))


def jacobians() -> Iterator[Case]:
    def trained(f: Function) -> Function:
        return jax.grad(_summed(_squared(f)), (1, 2))

    stacks = {
        "Jacobians of a network": (lambda f: f, jax.jacfwd),
        "training on its Jacobians": (trained, jax.jacrev),
        "training on its Hessians": (trained, jax.hessian),
        "the same in reverse mode": (trained, jax.jacrev, jax.jacrev),
    }
    shapes = [(1024, 3), (3, 128), (128, 3)]
    for (name, stack), operator, dtype in itertools.product(stacks.items(), OPERATORS[:-1], DTYPES):
        ours, stock = (_in_network(f, *stack) for f in (operator.ours, operator.stock))
        yield Case(operator.name, name, dtype, shapes, ours, stock, floor=False)


def transformed() -> Iterator[Case]:
    yield from _wrapped("jvp", _forward)
    yield from _wrapped("Hessian times vector", lambda f: _forward(jax.grad(_summed(f))))
    yield from _wrapped("the same of squares", lambda f: _forward(jax.grad(_summed(_squared(f)))))
    yield from _wrapped("gradient penalty", _penalised, (1000, 2002))
    yield from _wrapped("hessian", lambda f: jax.hessian(_summed(f)), (16, 64))
    yield from _wrapped("scan", _scanned, (16, 256, 1024), gradient=True)
    yield from _wrapped("checkpoint", jax.checkpoint, gradient=True)
    yield from _wrapped("while_loop", _looped, (256, 4096))
    yield from _wrapped("cond", _branched, gradient=True)


def sharded() -> Iterator[Case]:
    meshes = {
        kind: jax.make_mesh((jax.device_count(),), ("rows",), (jax.sharding.AxisType[kind],))
        for kind in ("Auto", "Explicit")
    }
    for (kind, mesh), gradient in itertools.product(meshes.items(), [False, True]):
        yield from _wrapped(f"{kind} mesh", lambda f: f, gradient=gradient, mesh=mesh)

    def mapped(f: Function) -> Function:
        rows = jax.P("rows")
        return jax.shard_map(
            lambda *a: jnp.atleast_2d(f(*a)), mesh=meshes["Explicit"], out_specs=rows
        )

    yield from _wrapped("rows of 10", lambda f: f, (400_000, 10), mesh=meshes["Auto"])
    yield from _wrapped("shard_map", mapped, gradient=True, mesh=meshes["Explicit"])


def _reloaded(f: Function) -> Function:
    def call(*arrays: Array) -> Array:
        (batch,) = jax.export.symbolic_shape("batch")
        types = [jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype) for x in arrays]
        stored = jax.export.export(jax.jit(f), platforms=["cpu", "cuda"])(*types).serialize(1)
        return jax.export.deserialize(stored).call(*arrays)

    return call


def exported() -> Iterator[Case]:
    for gradient in False, True:
        yield from _wrapped("exported", _reloaded, gradient=gradient)


def _training_step(library: str, x: Array, y: Array, *weights: Array) -> list[Array]:
    """One step of gradient descent on a perceptron that uses all five operators."""
    erfc, sigmoid, gelu, fatrelu, mse = (getattr(operator, library) for operator in OPERATORS)

    def objective(weights: tuple[Array, ...]) -> Array:
        h = x
        for activation, w, b in zip(
            (gelu, fatrelu, erfc, sigmoid), weights[:4], weights[4:], strict=True
        ):
            h = activation(h @ w * w.shape[0] ** -0.5 + b)
        return mse(h, y).mean()

    return [w - 0.01 * g for w, g in zip(weights, jax.grad(objective)(weights), strict=True)]


def training() -> Iterator[Case]:
    for (batch, width), dtype in itertools.product([(128, 64), (4096, 64), (1024, 512)], DTYPES):
        weights = [(width, width), (width, 2 * width), (width, width), (width, width)]
        yield Case(
            "MLP step",
            f"batch {batch}, width {width}",
            dtype,
            [(batch, width), (batch, width), *weights, *(shape[1:] for shape in weights)],
            functools.partial(_training_step, "ours"),
            functools.partial(_training_step, "stock"),
            floor=False,
        )


def libraries() -> Iterator[Case]:
    batch, width = 4096, 64
    for model, operator, dtype in itertools.product(MODELS, OPERATORS[:-1], DTYPES):
        hidden = 2 * width if operator is FATRELU else width
        yield Case(
            f"{model} step",
            operator.name,
            dtype,
            [(batch, width), (batch, width), (width, hidden), (width, width)],
            functools.partial(adam_step, MODELS[model], operator.ours, SCALAR_LOSS.ours),
            functools.partial(adam_step, MODELS[model], operator.stock, SCALAR_LOSS.stock),
            floor=False,
        )


SECTIONS: dict[str, Callable[[], Iterator[Case]]] = {
    "headline": headline,
    "small": lambda: _on_shapes([(32, 128)]),
    "between": between,
    "medium": lambda: _on_shapes([(256, 1024)]),
    "large": lambda: _on_shapes([(8192, 4096)]),
    "awkward": lambda: _on_shapes([(4_194_301,), (2039, 2053), (129, 255, 127), (700_000, 6)]),
    "loss": loss,
    "widths": lambda: _on_shapes([(2**22 // n, n) for n in (256, 1024, 8192, 27648)], [FATRELU]),
    "eager": eager,
    "composed": composed,
    "transformed": transformed,
    "jacobians": jacobians,
    "sharded": sharded,
    "exported": exported,
    "training": training,
    "libraries": libraries,
}
