"""The rules for loops and branches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxlib.mlir import ir

from jax_cann._device import reader
from jax_cann._device.steps import Assign, Case, Launch, Loop, Step, eliminate_dead
from jax_cann._device.views import View

if TYPE_CHECKING:
    from jax_cann._device.translate import Translator


def _assign(b: "Translator", targets: Sequence[View], sources: Sequence[View]) -> None:
    reads = [b.dense(source).storage for source in sources]
    b.steps.append(Assign(reads, [target.storage for target in targets]))


def _while(b: "Translator", op: ir.Operation, *initial: View) -> list[View]:
    block = reader.block_of(op, 1)
    returned = reader.terminator(block).operands
    changing = [i for i, argument in enumerate(block.arguments) if returned[i] != argument]
    state = [View.new(x.dtype, x.shape) if i in changing else x for i, x in enumerate(initial)]
    carried = [state[i] for i in changing]
    _assign(b, carried, [initial[i] for i in changing])
    with b.nested() as condition:
        predicate = b.dense(b.inline(reader.block_of(op, 0), state)[0]).storage
    with b.nested() as body:
        following = b.inline(block, state)
        _assign(b, carried, [following[i] for i in changing])

    writes = [x.storage for x in carried]
    condition, tested = eliminate_dead(condition, [predicate])
    body, needed = eliminate_dead(body, writes)
    counts = (_trip_count(condition, body, state[i], initial[i], following[i]) for i in changing)
    count = next((count for count in counts if count is not None), None)
    if count is not None:
        condition, tested = [], set()
    b.steps.append(
        Loop(list({*writes, *tested, *needed}), writes, body, count, condition, predicate)
    )
    return state


def _constant_operand(step: Step, name: str, x: View) -> Any:
    """If the step is the operator `name` on `x` and an integer constant, that constant."""
    if isinstance(step, Launch) and step.name == name and x.dtype.kind == "i":
        first, second = step.given
        if first.storage is x.storage and first.dtype == x.dtype and x.size == 1:
            return second.splat()
    return None


def _trip_count(
    condition: list[Step], body: list[Step], counter: View, start: View, following: View
) -> int | None:
    """For `scan` and `fori_loop`, which count up to a constant. Such a loop needs no wait."""
    limit = _constant_operand(condition[0], "LtTensor", counter) if len(condition) == 1 else None
    if limit is None or not start.is_constant:
        return None
    for step in body:
        if following.storage in step.writes and _constant_operand(step, "Add", counter) == 1:
            return max(0, int(limit) - int(start.splat()))
    return None


def _case(b: "Translator", op: ir.Operation, index: View) -> list[View]:
    count = len(op.regions)
    if (known := index.splat()) is not None:
        return b.inline(reader.block_of(op, int(known) if 0 <= known < count else count - 1), [])
    selector = b.dense(index).storage
    results = [View.new(dtype, shape) for shape, dtype in map(reader.type_of, op.results)]
    writes, reads, branches = [x.storage for x in results], {selector}, []
    for i in range(count):
        with b.nested() as steps:
            _assign(b, results, b.inline(reader.block_of(op, i), []))
        steps, needed = eliminate_dead(steps, writes)
        branches.append(steps)
        reads |= needed
    b.steps.append(Case(list(reads), writes, selector, branches))
    return results


RULES: dict[str, reader.Rule] = {"case": _case, "while": _while}
