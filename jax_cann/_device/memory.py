"""Decides when a plan takes and gives back memory, and writes the plan for the native module."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence

from jax_cann import _native
from jax_cann._device import host
from jax_cann._device.operators import OPERATORS, native_argument
from jax_cann._device.steps import Assign, Case, CustomCall, Launch, Loop, OnHost, Own, Step
from jax_cann._device.views import Storage, View


def reuse_donated(steps: Sequence[Step], pairs: Iterable[tuple[Storage, Storage]]) -> list[Step]:
    """Has each result of the (argument, result) pairs written into its argument's memory.

    That is possible if the argument is last read before the result's launch, or by that launch
    where CANN lets it overwrite its operand. Any other donated argument is just released early.
    """
    last_read = {storage: i for i, step in enumerate(steps) for storage in step.reads}
    maker = {s: i for i, step in enumerate(steps) for s in step.writes if s not in step.reads}
    rewritten = [[step] for step in steps]
    for argument, result in pairs:
        i, read = maker.pop(result, -1), last_read.get(argument, -1)
        if i < 0 or read > i or argument.nbytes != result.nbytes:
            continue
        step = steps[i]
        if read == i and isinstance(step, Launch) and _may_overwrite(step, argument):
            step = dataclasses.replace(step, given=(step.out, *step.given[1:]))
        elif read == i or not isinstance(step, Launch | CustomCall):
            continue
        step = dataclasses.replace(
            step, reads=[result, *(s for s in step.reads if s is not argument)]
        )
        rewritten[i] = [Assign([argument], [result]), Own([result], [result]), step]
    return [step for group in rewritten for step in group]


def _may_overwrite(step: Launch, storage: Storage) -> bool:
    same_layout = step.given[0] == step.out._replace(storage=storage)
    return OPERATORS[step.name].may_overwrite and same_layout and step.reads.count(storage) == 1


class Writer:
    """Numbers the storages, arguments first, and releases each after its last use."""

    def __init__(self, arguments: Sequence[Storage]) -> None:
        self.slots: dict[Storage, int] = collections.defaultdict(lambda: len(self.slots))
        self.slots.update((storage, i) for i, storage in enumerate(arguments))

    def block(self, steps: Sequence[Step], kept: Iterable[Storage]) -> _native.Block:
        """`kept` is what must outlive the steps."""
        live, released = set(kept), []
        for step in reversed(steps):
            released.append({*step.reads, *step.writes} - live)
            live.difference_update(step.writes)
            live.update(step.reads)
        block = _native.Block()
        for step, dead in zip(steps, reversed(released), strict=True):
            self._write(block, step, dead)
            if dead:
                block.release(sorted(self._slots(dead)))
        return block

    def _slots(self, storages: Iterable[Storage]) -> list[int]:
        return [self.slots[storage] for storage in storages]

    def _extents(self, storages: Iterable[Storage]) -> list[tuple[int, int]]:
        return [(self.slots[storage], storage.nbytes) for storage in storages]

    def _write(self, block: _native.Block, step: Step, dead: Collection[Storage]) -> None:
        slot_of = self.slots.__getitem__
        if isinstance(step, Launch | CustomCall) and step.out.storage not in step.reads:
            block.allocate(slot_of(step.out.storage), step.out.storage.nbytes)
        match step:
            case Launch():
                arguments = OPERATORS[step.name].arguments(step.given, step.out)
                block.launch(
                    step.origin,
                    f"aclnn{step.name}",
                    [native_argument(a, slot_of) for a in arguments],
                )
            case CustomCall():
                *operands, out = (native_argument(x, slot_of) for x in (*step.operands, step.out))
                block.custom_call(step.target, operands, out, step.attributes)
            case OnHost():
                block.on_host(
                    _on_bytes(step), self._extents(step.reads), self._extents(step.writes)
                )
            case Assign():
                block.assign(self._slots(step.writes), self._slots(step.reads))
            case Own():
                block.own(*self._extents(step.writes)[0])
            case Loop():
                condition = self.block(step.condition, [*step.reads, step.predicate])
                body = self.block(step.body, step.reads)
                block.loop(condition, slot_of(step.predicate), body, step.count)
            case Case():
                kept = [*step.writes, *(s for s in step.reads if s not in dead)]
                block.case(
                    slot_of(step.index), [self.block(steps, kept) for steps in step.branches]
                )


def _on_bytes(step: OnHost) -> Callable[[list[bytes]], list[bytes]]:
    """A host step as a function of whole storages. The views are taken on the host."""
    function = step.build()

    def call(inputs: list[bytes]) -> list[bytes]:
        if type(step) is OnHost:  # The program may be older than the setting.
            host.check_allowed(step.description)
        data = dict(zip(step.reads, inputs, strict=True))
        operands: Sequence[View] = step.operands
        return [
            out.tobytes() for out in function(*(x.array(data.get(x.storage)) for x in operands))
        ]

    return call
