"""The jnp and staged routes over several CPU devices."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import simulator
from cases import CASES, PRIMITIVES, assert_close
from routes import HOST_ROUTES, STAGED

pytestmark = pytest.mark.parametrize("route", HOST_ROUTES, ids=str)
both_meshes = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
MOVES_ROWS = re.compile("all-gather|all-to-all|collective-permute")


def mesh_of(kind, **sizes):
    count = np.prod(list(sizes.values()))
    devices = jax.devices("cpu")[:count]
    assert len(devices) == count
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), (kind,) * len(sizes), devices=devices)


def put(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


def by_rows(args, mesh, *spec):
    return [put(x, mesh, *(spec if x.ndim == args[0].ndim else ())) for x in args]


def with_gradients(operator):
    def fn(*args):
        value, pull = jax.vjp(operator, *args)
        return value, pull(jnp.ones_like(value))

    return jax.jit(fn)


def check(case, args, value, gradients):
    jax.block_until_ready((value, gradients))  # Reading an array waits for only one replica.
    assert_close(value, case.reference(*args), args[0].dtype)
    for actual, expected in zip(gradients, case.gradients(1.0, *args), strict=True):
        assert_close(actual, expected, args[0].dtype)


@both_meshes
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((8, 16), np.float32), ((512, 600), jnp.bfloat16), ((1024, 10), np.float16)],
)
def test_rows_are_never_gathered(route, kind, case, shape, dtype):
    args, mesh = case.operands(shape, dtype), mesh_of(kind, rows=2)
    fn = with_gradients(case.operator(route.implementation))
    with jax.set_mesh(mesh), route.running(case, launches=2):
        sharded = by_rows(args, mesh, "rows")
        compiled = fn.lower(*sharded).compile()
        value, gradients = compiled(*sharded)
        check(case, args, value, gradients)
    text = compiled.as_text()
    assert not MOVES_ROWS.search(text)
    assert gradients[0].sharding.is_equivalent_to(sharded[0].sharding, 2)
    if case.options.get("reduction", "none") != "none":
        assert "all-reduce" in text
    calls = re.findall(r"= \w+\[(\d+),\S* custom-call", text)
    assert calls == ([str(shape[0] // 2)] if route is STAGED else [])


@both_meshes
@pytest.mark.parametrize("case", [c for c in CASES if c.function != "fatrelu_mul"], ids=str)
@pytest.mark.parametrize(("shape", "spec"), [((8,), ["a"]), ((4, 6), ["a", "b"])])
def test_every_axis_may_be_sharded(route, kind, case, shape, spec):
    args, mesh = case.operands(shape), mesh_of(kind, a=2, b=2)
    fn = with_gradients(case.operator(route.implementation))
    with jax.set_mesh(mesh), route.running(case, launches=4):
        sharded = [put(x, mesh, *spec[len(spec) - x.ndim :]) for x in args]
        assert not MOVES_ROWS.search(fn.lower(*sharded).compile().as_text())
        check(case, args, *fn(*sharded))


@both_meshes
@pytest.mark.parametrize("case", PRIMITIVES, ids=str)
@pytest.mark.parametrize("axis", [0, -1])
def test_vmap_over_a_sharded_axis(route, kind, case, axis):
    members, mesh = [case.operands((3, 2), seed=seed) for seed in range(4)], mesh_of(kind, rows=2)
    fn = jax.jit(jax.vmap(with_gradients(case.operator(route.implementation)), axis))
    with jax.set_mesh(mesh), route.running(case, launches=2):
        stacks = [np.stack(column, axis) for column in zip(*members, strict=True)]
        sharded = [put(x, mesh, *[None] * (axis % x.ndim), "rows") for x in stacks]
        assert not MOVES_ROWS.search(fn.lower(*sharded).compile().as_text())
        results = jax.device_get(jax.block_until_ready(fn(*sharded)))
    for i, args in enumerate(members):
        check(case, args, results[0][i], [gradient[i] for gradient in results[1]])


@pytest.mark.parametrize("case", PRIMITIVES, ids=str)
def test_explicit_sharding_is_in_the_type(route, case):
    mesh = mesh_of(AxisType.Explicit, rows=2)
    with jax.set_mesh(mesh), route.running(case, launches=2):
        result = case.operator(route.implementation)(*by_rows(case.operands((4, 3)), mesh, "rows"))
        result.block_until_ready()
    assert jax.typeof(result).sharding.spec == (P("rows", None) if result.ndim == 2 else P(None))


def test_sharded_last_axis_pairs_rightly_or_is_refused(route):
    x = np.arange(1, 9, dtype=np.float32)[None]
    automatic = put(x, mesh_of(AxisType.Auto, d=2), None, "d")
    assert_close(route.fatrelu_mul(automatic), [[5, 12, 21, 32]])
    with pytest.raises(ValueError, match=r"fatrelu_mul: .*last axis is sharded.*reshard"):
        route.fatrelu_mul(put(x, mesh_of(AxisType.Explicit, d=2), None, "d"))


@both_meshes
@pytest.mark.parametrize("case", PRIMITIVES, ids=str)
def test_shard_map(route, kind, case):
    args, mesh = case.operands((8, 3)), mesh_of(kind, rows=2)
    operator, reduces = case.operator(route.implementation), case.function == "mse_loss_out"
    body = (lambda *args: lax.pmean(operator(*args), "rows")) if reduces else operator
    with jax.set_mesh(mesh), route.running(case, launches=2):
        sharded = by_rows(args, mesh, "rows")
        mapped = jax.shard_map(body, in_specs=P("rows"), out_specs=P() if reduces else P("rows"))
        check(case, args, *with_gradients(mapped)(*sharded))
        with pytest.raises(ValueError, match="replicat"):
            jax.jit(jax.shard_map(operator, in_specs=P("rows"), out_specs=P()))(*sharded)


@pytest.mark.parametrize("case", PRIMITIVES, ids=str)
def test_shard_map_over_one_of_two_axes(route, case):
    args, mesh = case.operands((4, 2, 3)), mesh_of(AxisType.Auto, a=2, b=2)
    operator = case.operator(route.implementation)
    out = P("b") if case.function == "mse_loss_out" else P(None, "b")
    mapped = jax.shard_map(operator, in_specs=P(None, "b"), out_specs=out, axis_names={"b"})
    with jax.set_mesh(mesh), route.running(case, launches=4):
        sharded, fn = by_rows(args, mesh, "a", "b"), with_gradients(mapped)
        assert not MOVES_ROWS.search(fn.lower(*sharded).compile().as_text())
        check(case, args, *fn(*sharded))


@pytest.mark.parametrize("transform", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_replicated_operand_gets_its_gradient_summed(route, transform):
    mesh = mesh_of(AxisType.Explicit, d=2)
    x, target = put(np.float32([[1, 2], [3, 4]]), mesh, "d"), put(np.zeros(2, np.float32), mesh)

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("d")), out_specs=P())
    def loss(target, x):
        return lax.psum(route.mse_loss_out(x[0], target, "sum"), "d")

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("d")), out_specs=P())
    def gated(x, threshold):
        return lax.psum(route.fatrelu_mul(x, threshold).sum(), "d")

    with jax.set_mesh(mesh):
        value, gradient = jax.block_until_ready(transform(jax.value_and_grad(loss))(target, x))
        assert_close(value, 30)
        assert_close(gradient, [-8, -12])
        x, thresholds = put(np.float32([1, 2, 3, 4]), mesh), put(np.float32([0, 1.5]), mesh, "d")
        assert_close(transform(jax.grad(gated))(x, thresholds), [3, 8, 1, 4])


def test_cpu_devices_take_the_npus_in_turn(route):
    for cpu in jax.devices("cpu"):
        x = jax.device_put(np.ones(3, np.float32), cpu)
        with simulator.trace() as calls:
            route.erfc(x).block_until_ready()
        npus = [call["device"] for call in calls if call["call"] == "aclnnErfc"]
        assert npus == ([cpu.id % 2] if route is STAGED else [])
