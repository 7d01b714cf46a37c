"""Collects a plan's steps. Work that is asked for twice is done once, and constants are folded."""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from jax_cann._device import operators
from jax_cann._device.operators import MAX_RANK, OPERATORS, Unsupported
from jax_cann._device.steps import Assign, HostFunction, Launch, OnHost, Own, Step
from jax_cann._device.views import BOOL, Shape, Storage, View, merge_axes, signed

T = TypeVar("T")

# A folded constant stays on the NPU as long as its program does, so it must not be large.
FOLD_LIMIT = 1 << 16


class Builder:
    """The steps for one NPU. `origin` is the StableHLO op that is being translated."""

    def __init__(self, ordinal: int) -> None:
        self._obstacle = functools.cache(functools.partial(operators.obstacle, ordinal=ordinal))
        self.origin = "a result"
        self.steps: list[Step] = []
        self._known: dict[Hashable, Any] = {}
        self._constants: dict[bytes, Storage] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave the last time for this key, if that is still in scope."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[Step]]:
        """Collects the steps of a loop or a branch."""
        outer, known = self.steps, len(self._known)
        self.steps = []
        yield self.steps
        self.steps = outer
        while len(self._known) > known:
            self._known.popitem()

    def constant(self, array: np.ndarray) -> View:
        data = array.tobytes()
        storage = self._constants.setdefault(data, Storage(len(data), data))
        return View.of(storage, array.dtype, array.shape)

    def full(self, shape: Sequence[int], value: Any, dtype: np.dtype) -> View:
        if 0 in shape:
            return self.constant(np.empty(shape, dtype))
        return self.constant(np.array(value, dtype)).broadcast(shape, ())

    def carrier(self, name: str, dtype: np.dtype) -> np.dtype:
        """The type in which an operator that only moves elements can move those of `dtype`."""
        return (
            signed(dtype) if dtype.itemsize <= 8 and self._obstacle(name, dtype, dtype) else dtype
        )

    def launch(self, name: str, *given: Any, shape: Sequence[int], dtype: np.dtype) -> View:
        """The result of an operator. `given` is the caller's part of its arguments."""

        def make() -> View:
            out = View.new(dtype, shape)
            self._append_launch(name, given, out, overwrites=False)
            return out

        return self.once((name, given, tuple(shape), dtype), make)

    def updated(self, base: View, name: str, *given: Any, part: View | None = None) -> View:
        """`base` after an operator has written into it, or into a `part` of `self.dense(base)`."""

        def make() -> View:
            result = self.owned(base)
            out = result if part is None else part._replace(storage=result.storage)
            self._append_launch(name, given, out, overwrites=True)
            return result

        return self.once((name, given, base, part and part[1:]), make)

    def _append_launch(
        self, name: str, given: tuple[Any, ...], out: View, *, overwrites: bool
    ) -> None:
        if name == "InplaceCopy" and out.ndim > MAX_RANK:  # In pieces, along the shortest axis.
            axis = out.shape.index(min(out.shape))
            for i in range(out.shape[axis]):
                piece = (given[0].at(axis, i),)
                self._append_launch(name, piece, out.at(axis, i), overwrites=overwrites or i > 0)
            return
        views = [x for x in given if isinstance(x, View)]
        if name == "Cat":
            views += given[0]
        dtype = views[0].dtype if name == "Cast" or OPERATORS[name].is_test else out.dtype
        if problem := self._obstacle(name, dtype, out.dtype):
            raise Unsupported(problem)
        reads = [view.storage for view in views] + [out.storage] * overwrites
        self.steps.append(Launch(reads, [out.storage], self.origin, name, given, out))

    def elementwise(self, name: str, *operands: View, dtype: np.dtype | None = None) -> View:
        """An operator on views of one shape. What they all only repeat is computed once."""
        row, last = OPERATORS[name], operands[-1]
        dtype = dtype or (BOOL if row.is_test else last.dtype)
        varies = map(any, zip(*(x.strides for x in operands), strict=True))
        shape = [n if differs else 1 for n, differs in zip(last.shape, varies, strict=True)]
        operands = tuple(x.restride(shape, x.strides) for x in operands)
        foldable = last.dtype in row.dtypes and math.prod(shape) <= FOLD_LIMIT
        if row.fold and foldable and all(x.is_constant for x in operands):
            with np.errstate(all="ignore"):
                folded = np.asarray(row.fold(*(x.array() for x in operands))).astype(dtype)
            return self._compressed(folded).broadcast(last.shape)
        merged = merge_axes(operands)
        if merged[0].ndim > MAX_RANK:
            merged = merge_axes([self.dense(x) for x in operands])
        given = (x.unbroadcast() for x in merged)  # aclnn broadcasts by itself, with no copy.
        result = self.launch(name, *given, shape=merged[0].shape, dtype=dtype)
        return View.of(result.storage, dtype, shape).broadcast(last.shape)

    def _compressed(self, array: np.ndarray) -> View:
        """A constant that `View.splat` recognises, if all its elements have the same bits."""
        bits = array.view(signed(array.dtype))
        if (bits == bits.flat[0]).all():
            return self.full(array.shape, array.flat[0], array.dtype)
        return self.constant(array)

    def dense(self, x: View) -> View:
        """`x` as all of some storage in row-major order, which others may share."""
        if x.is_dense:
            return x
        if not x.size:
            return self.full(x.shape, 0, x.dtype)
        if x.is_constant and x.size <= max(1024, x.unbroadcast().size):
            return self.constant(x.array())
        return self._copy(x)

    def _copy(self, x: View) -> View:
        try:
            (source,) = merge_axes([x.bitcast(self.carrier("InplaceCopy", x.dtype))])
            copy = self.launch(
                "InplaceCopy", source.unbroadcast(), shape=source.shape, dtype=source.dtype
            )
        except Unsupported as reason:
            description = f"a copy of {x.dtype} ({reason})"
            (copy,) = self.on_host(description, [x], [(x.shape, x.dtype)], _identity)
        return View.of(copy.storage, x.dtype, x.shape)

    def owned(self, x: View) -> View:
        """`x`, dense, in memory that may be overwritten: a copy only if `x` is needed later."""
        source = self._copy(x) if x.is_constant and x.size else self.dense(x)
        result = View.new(x.dtype, x.shape)
        self.steps.append(Assign([source.storage], [result.storage]))
        self.steps.append(Own([result.storage], [result.storage]))
        return result

    def reshape(self, x: View, shape: Sequence[int]) -> View:
        return x.try_reshape(shape) or View.of(self.dense(x).storage, x.dtype, shape)

    def around(self, x: View, axis: int) -> tuple[View, int]:
        """`x` with few enough axes for aclnn, and what `axis` has become."""
        if x.ndim <= MAX_RANK:
            return x, axis
        before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        return self.reshape(x, (before, x.shape[axis], after)), 1

    def on_host(
        self,
        description: str,
        operands: Sequence[View],
        results: Sequence[tuple[Shape, np.dtype]],
        build: Callable[[], HostFunction],
        kind: type[OnHost] = OnHost,
    ) -> list[View]:
        outs = [View.new(dtype, shape) for shape, dtype in results]
        reads = list(dict.fromkeys(x.storage for x in operands if not x.is_constant))
        self.steps.append(kind(reads, [x.storage for x in outs], description, operands, build))
        return outs


def _identity() -> HostFunction:
    return lambda x: [x]
