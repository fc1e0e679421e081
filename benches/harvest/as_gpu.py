"""Makes a trace on the CPU's tensors take the turns that it takes on a GPU's.

Autograd refuses even fake CUDA tensors where there is no GPU.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from hotfuse._body import replace

aten = torch.ops.aten

# Autocast runs these in f32 on a GPU, and leaves them alone on the CPU.
_IN_F32 = """exp expm1 log log1p log2 reciprocal rsqrt pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar softplus
layer_norm group_norm softmax.int log_softmax.int sum sum.dim_IntList cumsum logsumexp linalg_vector_norm
upsample_nearest2d upsample_bilinear2d""".split()  # noqa: SIM905

_WIDEST_FLASH_HEAD = 256


def _in_f32(operation: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)):
        is_half = (torch.float16, torch.bfloat16).__contains__
        return operation(*replace(args, Tensor, lambda x: x.float() if is_half(x.dtype) else x), **kwargs)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The CPU's fused kernel takes no dropout and no learnt mask, and lays its results out otherwise."""
    if mask is None and query.shape[-1] <= _WIDEST_FLASH_HEAD:
        return aten._scaled_dot_product_flash_attention(query, key, value, dropout, is_causal, scale=scale)[0]
    if mask is not None:
        if mask.dtype is torch.bool:
            mask = torch.where(mask, 0.0, torch.scalar_tensor(-math.inf, dtype=query.dtype))
        mask = mask.expand(*query.shape[:-1], key.shape[-2])
    efficient = aten._scaled_dot_product_efficient_attention
    return efficient(query, key, value, mask, True, dropout, is_causal, scale=scale)[0]


def _group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, cudnn: bool = True
) -> Any:
    """A GPU's kernel has no channels-last form."""
    samples, channels, *area = x.shape
    sizes = samples, channels, math.prod(area), groups
    return aten.native_group_norm(x.contiguous(), weight, bias, *sizes, eps)[0]


@contextlib.contextmanager
def as_gpu() -> Iterator[None]:
    """Gives the CPU a GPU's autocast, attention and group norm. Only fake tensors can then run those."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in _IN_F32:
            packet, _, overload = name.partition(".")
            operation = getattr(getattr(aten, packet), overload or "default")
            library.impl(name, functools.partial(_in_f32, operation), "AutocastCPU")
        library.impl("scaled_dot_product_attention", _attention, "AutogradCPU")
        library.impl("group_norm", _group_norm, "AutogradCPU")
        yield
