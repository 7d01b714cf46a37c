"""Asks the installed CANN whether this chip can run a kernel."""

import dataclasses
import textwrap

import numpy as np

from jax_cann import _native
from jax_cann._aclnn import custom_call, search

_PARAM_INVALID = 161002
_NO_CANN_CALL = 0  # The code of a missing symbol.


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel of csrc/ops/kernels.cc, with the shapes of one small call that it accepts.

    Attributes:
      advice: where to get the kernel, for a user whose installation lacks it.
    """

    name: str
    operand_shapes: tuple[tuple[int, ...], ...] = ((16,),)
    result_shape: tuple[int, ...] = (16,)
    advice: str = "Install CANN's ops package for this chip."

    def obstacle(self, dtype: np.dtype) -> str | None:
        """Why the kernel cannot run in `dtype` and what to do about it, or None if it can.

        Which chip has which kernel changes with each CANN release, and a symbol can exist where
        its kernel does not. So this asks phase 1 of the real call.

        Raises:
          RuntimeError: if the NPU fails in a way that says nothing about the kernel.
        """
        if problem := npu_obstacle():
            return problem
        try:
            target = custom_call.target(self.name)
            _native.probe(target, dtype.name, self.operand_shapes, self.result_shape)
        except _native.CannError as error:
            if error.code != _NO_CANN_CALL and not means_no_kernel(error):
                raise RuntimeError(f"{self.name}: {error}") from None
            other_dtype = error.code == _PARAM_INVALID and dtype != np.float32
            advice = "Convert the input to float32." if other_dtype else self.advice
            details = textwrap.indent(f"{advice}\n{error}", "  ")
            return f"{_native.soc_name()} has no {self.name} kernel for {dtype}.\n{details}"
        return None


def means_no_kernel(error: _native.CannError) -> bool:
    """Whether phase 1 refused the dtype, or failed with one of ACLNN_ERR_INNER_*."""
    return error.code == _PARAM_INVALID or error.code // 1000 == 561


def npu_obstacle() -> str | None:
    """Why no NPU can be used at all, or None if one can."""
    search.configure()
    try:
        if _native.npu_count() == 0:
            return "CANN reports no NPU. Check the driver with `npu-smi info`."
    except _native.CannError as error:
        return str(error)
    return None
