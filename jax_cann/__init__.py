"""Huawei CANN operators for JAX."""

from jax_cann import testing
from jax_cann._aclnn.custom_call import export_checks
from jax_cann._explain import explain
from jax_cann._ops.erfc import erfc, erfc_p, inplace_erfc
from jax_cann._ops.fast_gelu_v2 import fast_gelu_v2, fast_gelu_v2_p
from jax_cann._ops.fatrelu_mul import fatrelu_mul, fatrelu_mul_p
from jax_cann._ops.mse_loss import mse_loss, mse_loss_out, mse_loss_out_p
from jax_cann._ops.sigmoid import inplace_sigmoid, sigmoid, sigmoid_p

__all__ = [
    "erfc",
    "erfc_p",
    "explain",
    "export_checks",
    "fast_gelu_v2",
    "fast_gelu_v2_p",
    "fatrelu_mul",
    "fatrelu_mul_p",
    "inplace_erfc",
    "inplace_sigmoid",
    "mse_loss",
    "mse_loss_out",
    "mse_loss_out_p",
    "sigmoid",
    "sigmoid_p",
    "testing",
]
