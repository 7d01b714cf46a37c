"""Python callbacks in a program: `jax.debug.print`, `pure_callback` and `io_callback`.

JAX lowers one to a custom call with an index. jaxlib does not pass the functions on to a plugin,
so they are kept here.
"""

import itertools
import weakref
from typing import TYPE_CHECKING

from jaxlib.mlir import ir

from jax_cann._device import reader
from jax_cann._device.steps import Callback, HostFunction
from jax_cann._device.views import View

if TYPE_CHECKING:
    from jax_cann._device.translate import Translator

TARGETS = ("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback")

_functions: weakref.WeakValueDictionary[int, HostFunction] = weakref.WeakValueDictionary()
_indices = itertools.count(1 << 32)  # Far from those in a program that was lowered for the CPU.


def register(function: HostFunction) -> int:
    """The index for the custom call. The lowered program must keep `function` alive."""
    index = next(_indices)
    _functions[index] = function
    return index


def rule(b: "Translator", op: ir.Operation, *operands: View) -> list[View]:
    function = _functions.get(reader.backend_config(op)["index"].value)
    if function is None:
        raise NotImplementedError(
            "This program has a Python callback that was not lowered for the cann device in this"
            " process. Trace the function again."
        )
    types = [reader.type_of(result) for result in op.results]
    return b.on_host("a Python callback", operands, types, lambda: function, Callback)
