"""Everything that depends on JAX's version or on its private modules."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jaxlib.version
import numpy as np
from jax._src import callback, debugging, xla_bridge
from jax._src.interpreters import mlir as private_mlir
from jax.core import ShapedArray
from jax.interpreters import mlir
from jaxlib import xla_client

from jax_cann import _build

# A handler built on newer FFI headers would stop JAX's CPU back end from starting at all.
if jaxlib.version.__version_info__ < _build.JAXLIB:
    _needed = ".".join(map(str, _build.JAXLIB))
    raise ImportError(
        f"This build of jax_cann needs jaxlib {_needed} or newer, but found"
        f" {jaxlib.version.__version__}. Run `pip install --upgrade 'jax>={_needed}'`."
    )

# The value of `jit(inline=...)` that inlines while tracing, so that a jaxpr shows our primitives.
INLINE_WHILE_TRACING: Any = getattr(getattr(jax, "Inline", None), "JAX_EARLY", True)

# The class of arrays that hold data. Comparing with it is faster than `isinstance(x, jax.Array)`.
ConcreteArray: Any = xla_client.ArrayImpl

# Whether XLA's CPU library sums across rows of very many elements in vectors.
SUMS_LONG_ROWS = jaxlib.version.__version_info__ >= (0, 12)
# Whether that library is right on every sum of a product of two arrays.
SUMS_PRODUCTS_SAFELY = jaxlib.version.__version_info__ >= (0, 12)
# Whether XLA shares a loop over a few thousand elements among CPU threads.
SPLITS_SMALL_LOOPS = jaxlib.version.__version_info__ < (0, 12)
# Whether a concatenation that XLA has fused keeps the vectors of its operands.
VECTORISES_CONCATENATION = jaxlib.version.__version_info__ >= (0, 12)
# Whether many bfloat16 slices keep their vectors when fused with what a loop's body computes.
VECTORISES_SLICES_IN_LOOPS = jaxlib.version.__version_info__ >= (0, 12)


def platforms(ctx: mlir.LoweringRuleContext) -> tuple[str, ...]:
    """The platforms that this lowering serves. Only `jax.export` asks for several."""
    return tuple(ctx.platforms or ctx.module_context.platforms)


def lowered_platforms(lowered: Any) -> tuple[str, ...]:
    """The platforms that a `jax.stages.Lowered` was lowered for."""
    return lowered._lowering._platforms


def is_exporting(ctx: mlir.LoweringRuleContext) -> bool:
    return ctx.module_context.lowering_parameters.for_export


def is_partitioned(ctx: mlir.LoweringRuleContext) -> bool:
    """Whether XLA may split these arrays over devices. Inside a full `shard_map` it may not."""
    axes = ctx.module_context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        return any(n > 1 for name, n in axes.mesh.shape.items() if name not in axes.manual_axes)
    return axes.num_devices > 1


def operand_avals(ctx: mlir.LoweringRuleContext) -> Sequence[ShapedArray]:
    return cast(Sequence[ShapedArray], ctx.avals_in)


def register_platform(name: str, load_plugin: Callable[[], object]) -> None:
    """Adds a PJRT plugin that is never the default, and whose failure to start only disables it.

    JAX's own `register_plugin` would make that failure fatal to the CPU back end as well.
    """

    def make_client() -> Any:
        if not xla_client.pjrt_plugin_loaded(name):
            xla_client.load_pjrt_plugin_with_c_api(name, load_plugin())
        if not xla_client.pjrt_plugin_initialized(name):
            xla_client.initialize_pjrt_plugin(name)
        return xla_client.make_c_api_client(name)

    xla_bridge.register_backend_factory(name, make_client, priority=-100, fail_quietly=True)
    private_mlir._platforms_with_donation.append(name)
    # JAX has these for the CPU and no general form. They become LAPACK calls, for the host.
    for primitive, entry in private_mlir._platform_specific_lowerings["cpu"].items():
        if primitive.name in ("eig", "eigh", "geqp3", "hessenberg", "schur", "tridiagonal"):
            private_mlir._platform_specific_lowerings[name][primitive] = entry


def register_callbacks(platform: str, index_of: Callable[[Any], int]) -> None:
    """Lowers Python callbacks as for the CPU, but with `index_of(function)` as their indices."""

    class Functions(list):
        """JAX appends a function, and takes the length less one for its index."""

        def append(self, function: Any) -> None:
            super().append(function)
            self.last_index = index_of(function)

        def __len__(self) -> int:
            return self.last_index + 1

    def lower(rule: Callable[..., Any], ctx: Any, *operands: Any, **params: Any) -> Any:
        functions = Functions()
        ctx.module_context.add_keepalive(functions)
        module = ctx.module_context.replace(
            platforms=("cpu",), backend=_host_client(), host_callbacks=functions
        )
        as_for_cpu = ctx.replace(module_context=module, platforms=None)
        results = rule(as_for_cpu, *operands, **params)
        ctx.tokens_out = as_for_cpu.tokens_out
        return results

    for primitive, rule in (
        (callback.pure_callback_p, callback.pure_callback_lowering),
        (callback.io_callback_p, callback.io_callback_lowering),
        (debugging.debug_callback_p, debugging.debug_callback_lowering),
        (debugging.debug_print_p, debugging.debug_print_lowering_rule),
    ):
        cann_rule = functools.partial(lower, rule)
        private_mlir.register_lowering(primitive, cann_rule, platform=platform, cacheable=False)


def assigned_devices(options: bytes, device_count: int) -> tuple[int, int, bytes]:
    """From XLA's compile options: how many devices, the id of a sole one, and the assignment."""
    assignment = xla_client.CompileOptions.ParseFromString(options).device_assignment
    if assignment is None:
        return 1, 0, _assignment_to(0).serialize()
    # jaxlib has no accessor for the ids.
    serialised = assignment.serialize()
    ids = (i for i in range(device_count) if _assignment_to(i).serialize() == serialised)
    return assignment.replica_count() * assignment.computation_count(), next(ids, 0), serialised


def _assignment_to(device_id: int) -> Any:
    return xla_client.DeviceAssignment.create(np.array([[device_id]]))


@functools.cache
def _host_client() -> Any:
    """One of our own, because `JAX_PLATFORMS=cann` leaves JAX without one."""
    return xla_client.make_cpu_client(asynchronous=False, num_devices=1)


@functools.lru_cache(maxsize=256)
def compile_for_host(module: str) -> Callable[..., list[np.ndarray]]:
    """StableHLO text as a function of NumPy arrays, which none of JAX's settings affects."""
    devices = _host_client().local_devices()
    executable = _host_client().compile_and_load(
        module, xla_client.DeviceList(tuple(devices)), xla_client.CompileOptions()
    )
    sharding = jax.sharding.make_single_device_sharding(devices[0])

    def put(x: np.ndarray) -> Any:
        aval = ShapedArray(x.shape, x.dtype)
        return xla_client.batched_device_put(aval, sharding, [x], devices, enable_x64=True)

    return lambda *arrays: [np.asarray(x) for x in executable.execute([put(x) for x in arrays])]
