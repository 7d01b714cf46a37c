"""The steps of a plan, and the removal of those whose results nobody uses.

A step that overwrites memory both reads and writes it. Memory that is only written is new.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jax_cann._device.views import Storage, View

HostFunction = Callable[..., Sequence[np.ndarray]]


@dataclasses.dataclass
class Step:
    reads: Sequence[Storage]
    writes: Sequence[Storage]


@dataclasses.dataclass
class Launch(Step):
    """An aclnn operator, launched for the StableHLO op `origin`."""

    origin: str
    name: str
    given: tuple[Any, ...]
    out: View


@dataclasses.dataclass
class CustomCall(Step):
    target: str
    operands: Sequence[View]
    out: View
    attributes: Sequence[int]


@dataclasses.dataclass
class OnHost(Step):
    """A host fallback. `build` makes its function, so that a dead one is never compiled."""

    description: str
    operands: Sequence[View]
    build: Callable[[], HostFunction]


class Callback(OnHost):
    """The user's Python function. It is no fallback, and runs even if its results are unused."""


class Assign(Step):
    """Each of `writes` comes to share the memory of one of `reads`."""


class Own(Step):
    """Copies the memory if anything else still shares it, so that it may be overwritten."""


@dataclasses.dataclass
class Loop(Step):
    """Runs `count` times if that is known. Otherwise, while `condition` sets `predicate`."""

    body: list[Step]
    count: int | None
    condition: list[Step]
    predicate: Storage


@dataclasses.dataclass
class Case(Step):
    index: Storage
    branches: list[list[Step]]


def eliminate_dead(
    steps: Sequence[Step], wanted: Iterable[Storage]
) -> tuple[list[Step], set[Storage]]:
    """The steps that `wanted` and the callbacks depend on, and the memory that they are given."""
    live, kept = set(wanted), []
    for step in reversed(steps):
        if not live.isdisjoint(step.writes) or any(isinstance(s, Callback) for s in walk([step])):
            live.difference_update(step.writes)
            live.update(step.reads)
            kept.append(step)
    return kept[::-1], live


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """All steps in order, with those inside loops and branches once each."""
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from walk([*step.condition, *step.body])
        elif isinstance(step, Case):
            for branch in step.branches:
                yield from walk(branch)
