"""From the StableHLO that JAX sends, to a plan of launches."""

import dataclasses

from jax.extend import mlir as portable
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from jax_cann import _compat, _native
from jax_cann._device import host, memory, reader
from jax_cann._device.steps import (
    Assign,
    CustomCall,
    Launch,
    OnHost,
    Own,
    Step,
    eliminate_dead,
    walk,
)
from jax_cann._device.translate import Translator
from jax_cann._device.views import Storage, View

STABLEHLO_VERSION: str = stablehlo.get_current_version()


@dataclasses.dataclass(frozen=True)
class Summary:
    """What a program does on the device. A loop's body and each branch are listed once.

    Attributes:
      launches: in order, the aclnn operators ("aclnnAdd") and custom calls ("jax_cann_erfc").
      host_fallbacks: in order, each op that runs on the host, with its dtype and the reason.
    """

    launches: tuple[str, ...]
    host_fallbacks: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class _Plan:
    name: str
    arguments: list[Storage]
    donated: list[int]
    steps: list[Step]
    results: list[tuple[Storage, str, tuple[int, ...]]]

    def summary(self) -> Summary:
        steps = list(walk(self.steps))
        launches = (
            f"aclnn{step.name}" if isinstance(step, Launch) else step.target
            for step in steps
            if isinstance(step, Launch | CustomCall)
        )
        return Summary(tuple(launches), tuple(s.description for s in steps if type(s) is OnHost))


def _check_one_device(count: int) -> None:
    if count > 1:
        raise NotImplementedError(
            f"The cann device runs a program on one NPU, but this one is for {count} devices. Put"
            " its arguments on one with jax.device_put, and call it once for each NPU."
        )


def _donations(main: ir.Operation) -> dict[int, int | None]:
    """The donated arguments, each with the result that JAX has paired it with."""
    donations: dict[int, int | None] = {}
    for i, attributes in enumerate(reader.attribute(main, "arg_attrs", ())):
        if "tf.aliasing_output" in attributes:
            donations[i] = attributes["tf.aliasing_output"].value
        elif "jax.buffer_donor" in attributes:
            donations[i] = None
    return donations


def _plan(artefact: bytes, ordinal: int) -> _Plan:
    with mlir.make_ir_context() as context:
        module = portable.deserialize_portable_artifact(artefact, context)
        for key in ("mhlo.num_partitions", "mhlo.num_replicas"):
            if (count := reader.attribute(module.operation, key)) is not None:
                _check_one_device(count.value)
        name = reader.attribute(module.operation, "sym_name", ir.StringAttr.get("main")).value
        b = Translator(module, ordinal)
        block, donations = reader.block_of(b.functions["main"]), _donations(b.functions["main"])
        inputs = [View.new(dtype, shape) for shape, dtype in map(reader.type_of, block.arguments)]
        outputs = b.inline(block, inputs)
        types = [reader.buffer_type_of(value) for value in reader.terminator(block).operands]
    b.origin = "a result"
    arguments, sources = [x.storage for x in inputs], [b.dense(x).storage for x in outputs]

    # Every result owns its memory: it is not an argument's, a constant's or another result's.
    owners = [Storage(source.nbytes) for source in sources]
    ending = [Assign(sources, owners), *(Own([owner], [owner]) for owner in owners)]
    steps, _ = eliminate_dead([*b.steps, *ending], owners)
    pairs = [(arguments[i], sources[j]) for i, j in donations.items() if j is not None]
    results = [(owner, *each) for owner, each in zip(owners, types, strict=True)]
    return _Plan(name, arguments, list(donations), memory.reuse_donated(steps, pairs), results)


def compile_program(artefact: bytes, options: bytes) -> _native.Program:
    """What the plugin calls for `PJRT_Client_Compile`."""
    count, ordinal, assignment = _compat.assigned_devices(options, _native.npu_count())
    _check_one_device(count)
    plan = _plan(artefact, ordinal)
    for description in dict.fromkeys(plan.summary().host_fallbacks):
        host.announce(description)
    writer = memory.Writer(plan.arguments)
    body = writer.block(plan.steps, [owner for owner, _, _ in plan.results])
    results = [(writer.slots[owner], dtype, shape) for owner, dtype, shape in plan.results]
    constants = [(slot, s.constant) for s, slot in writer.slots.items() if s.constant is not None]
    sizes = [argument.nbytes for argument in plan.arguments]
    return _native.Program(
        plan.name,
        ordinal,
        assignment,
        len(writer.slots),
        sizes,
        plan.donated,
        constants,
        body,
        results,
    )


def summarise(module: ir.Module) -> Summary:
    """What the device would do for `lowered.compiler_ir()`. Nothing is run, and nothing warns."""
    # This is how jaxlib hands a program to the plugin. It rewrites CHLO's ops on the way.
    artefact = portable.serialize_portable_artifact(
        mlir.module_to_bytecode(module), STABLEHLO_VERSION, True
    )
    return _plan(artefact, 0).summary()
