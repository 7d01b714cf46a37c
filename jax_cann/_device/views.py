"""Arrays as the compiler sees them: strided views of memory that a plan will allocate."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

Shape = tuple[int, ...]

BOOL = np.dtype(np.bool_)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
FLOATS = (np.dtype(np.float16), np.dtype(jnp.bfloat16), FLOAT32, FLOAT64)


def signed(dtype: np.dtype) -> np.dtype:
    """The signed integer type of the same width."""
    return np.dtype(f"i{dtype.itemsize}")


def unsigned(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


@dataclasses.dataclass(eq=False, slots=True)
class Storage:
    """One allocation. `constant` holds its bytes if they are known while compiling."""

    nbytes: int
    constant: bytes | None = None


class View(NamedTuple):
    """Strides and offset count elements. An axis of size 1 has stride 0, so that `==` works."""

    storage: Storage
    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, storage: Storage, dtype: np.dtype, shape: Sequence[int]) -> "View":
        return cls(storage, dtype, tuple(shape), _row_major(shape))

    @classmethod
    def new(cls, dtype: np.dtype, shape: Sequence[int]) -> "View":
        return cls.of(Storage(math.prod(shape) * dtype.itemsize), dtype, shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.storage.constant is not None

    @property
    def is_dense(self) -> bool:
        """Whether it is all of its storage, in row-major order."""
        whole = self.size * self.dtype.itemsize == self.storage.nbytes
        return whole and self.strides == _row_major(self.shape)

    def array(self, data: bytes | None = None) -> np.ndarray:
        """Its elements, given the storage's bytes or else the constant's."""
        data = self.storage.constant if data is None else data
        width = self.dtype.itemsize
        strides = [stride * width for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, data, self.offset * width, strides)

    def splat(self) -> Any:
        """The one value of all its elements, if that is known. Otherwise None."""
        if not self.is_constant or any(self.strides) or not self.size:
            return None
        return self.array()[(0,) * self.ndim]

    def restride(self, shape: Sequence[int], strides: Iterable[int], skip: int = 0) -> "View":
        strides = tuple(0 if n == 1 else s for n, s in zip(shape, strides, strict=True))
        return View(self.storage, self.dtype, tuple(shape), strides, self.offset + skip)

    def bitcast(self, dtype: np.dtype) -> "View":
        """The same bits as a type of the same width, or the low bytes as a narrower one."""
        ratio = self.dtype.itemsize // dtype.itemsize
        strides = tuple(stride * ratio for stride in self.strides)
        return View(self.storage, dtype, self.shape, strides, self.offset * ratio)

    def transpose(self, order: Sequence[int]) -> "View":
        return self.restride([self.shape[i] for i in order], [self.strides[i] for i in order])

    def untranspose(self, order: Sequence[int]) -> "View":
        return self.transpose(sorted(range(self.ndim), key=order.__getitem__))

    def broadcast(self, shape: Sequence[int], axes: Iterable[int] | None = None) -> "View":
        """Axis i becomes `axes[i]` of `shape`. By default the axes keep their places."""
        strides = [0] * len(shape)
        for axis, stride in zip(
            range(self.ndim) if axes is None else axes, self.strides, strict=True
        ):
            strides[axis] = stride
        return self.restride(shape, strides)

    def window(
        self, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int] | None = None
    ) -> "View":
        skip = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        steps = [1] * self.ndim if steps is None else steps
        return self.restride(shape, (a * b for a, b in zip(self.strides, steps, strict=True)), skip)

    def at(self, axis: int, index: int) -> "View":
        others = [i for i in range(self.ndim) if i != axis]
        shape, strides = [self.shape[i] for i in others], [self.strides[i] for i in others]
        return self.restride(shape, strides, index * self.strides[axis])

    def unbroadcast(self) -> "View":
        """With size 1 on every axis that only repeats."""
        shape = tuple(
            n if stride else 1 for n, stride in zip(self.shape, self.strides, strict=True)
        )
        return View(self.storage, self.dtype, shape, self.strides, self.offset)

    def try_reshape(self, shape: Sequence[int]) -> "View | None":
        """None if no strides can express it."""
        (merged,) = merge_axes([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides: list[int] = []
        left, stride = 1, 0
        for n in reversed(shape):
            if left == 1 and n > 1:
                left, stride = runs.pop()
            if left % n:
                return None
            strides.append(stride)
            left, stride = left // n, stride * n
        return self.restride(shape, reversed(strides))


def merge_axes(views: Sequence[View]) -> list[View]:
    """Views of one shape, with as few axes as all their strides allow, but at least one."""
    shape: list[int] = []
    columns: list[Shape] = []
    for n, column in zip(
        views[0].shape, zip(*(view.strides for view in views), strict=True), strict=True
    ):
        if n == 1:
            continue
        if columns and columns[-1] == tuple(stride * n for stride in column):
            shape[-1] *= n
            columns[-1] = column
        else:
            shape.append(n)
            columns.append(column)
    if not shape:
        return [view.restride((1,), (0,)) for view in views]
    return [view.restride(shape, (c[i] for c in columns)) for i, view in enumerate(views)]


def _row_major(shape: Sequence[int]) -> Shape:
    strides, stride = [], 1
    for n in reversed(shape):
        strides.append(0 if n == 1 else stride)
        stride *= n
    return tuple(reversed(strides))
