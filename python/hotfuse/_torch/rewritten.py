"""PyTorch's functions whose gradients are kernels that we lack, in terms of others.

Each gives `NotImplemented` for a case that it does not cover. Eager has checked the arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .composed import reduced
from .sampling import grid_sample


def _addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if not all(x.is_floating_point() for x in (input, vec1, vec2)):
        return NotImplemented
    # With a `beta` of zero, not even a NaN of the input counts.
    kept = beta * input if beta else input.masked_fill(torch.ones_like(input, dtype=torch.bool), 0)
    return kept + alpha * vec1[:, None] * vec2


def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: object = None) -> Any:
    if not (p and x1.shape[-1]):
        return NotImplemented
    gaps = x1.unsqueeze(-2) - x2.unsqueeze(-3)
    if p != math.inf:
        return torch.linalg.vector_norm(gaps, p, -1)
    # Eager passes over a NaN, and gives each of the widest gaps the whole gradient.
    gaps = torch.where(gaps.isnan(), 0, gaps.abs())
    widest = gaps.detach().amax(-1)
    counts = (gaps == widest[..., None]) & gaps.isfinite()
    return widest + torch.where(counts, gaps - gaps.detach(), 0).sum(-1)


def _multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    if size_average is not None or reduce is not None or input.ndim != 2:
        return NotImplemented
    classes = target[:, None]
    is_other = torch.arange(input.shape[1], device=input.device) != classes
    shortfall = margin - input.gather(1, classes) + input
    losses = torch.where(is_other & (shortfall > 0), shortfall, 0).pow(p).mean(1)
    losses = losses if weight is None else losses * weight.index_select(0, target)
    return reduced(losses, ["none", "mean", "sum"].index(reduction))


def _masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Any:
    if not source.numel():
        return NotImplemented
    input, mask = torch.broadcast_tensors(input, mask)
    # A source that is too short is an index out of range.
    turns = torch.where(mask.flatten(), mask.flatten().cumsum(0) - 1, 0)
    return torch.where(mask, source.flatten().index_select(0, turns).view(mask.shape), input)


def _embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    """Bags of one length are an operation of the engine's."""
    has_option = max_norm is not None or scale_grad_by_freq or sparse or padding_idx is not None
    if offsets is None or has_option or mode == "max" or input.ndim != 1 or not offsets.numel():
        return NotImplemented
    # An offset past the end or past the next, and a first one that is not zero, are indices out of range.
    places = torch.where(offsets > torch.cat([offsets[1:], offsets[-1:]]), -1, offsets)
    starts = offsets.new_zeros(len(input) + 1).index_add(0, places, torch.ones_like(offsets))
    bags = starts.cumsum(0)[:-1] - 1
    rows = F.embedding(input, weight)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    totals = rows.new_zeros(len(offsets), weight.shape[1]).index_add(0, bags, rows)
    if mode == "mean":
        totals = (
            totals / bags.new_zeros(len(offsets)).index_add(0, bags, torch.ones_like(bags)).clamp(1)[:, None]
        )
    return totals[: len(offsets) - include_last_offset]


REWRITTEN: dict[Any, Callable[..., Any]] = {
    torch.addr: _addr,
    torch.Tensor.addr: _addr,
    torch.cdist: _cdist,
    torch.masked_scatter: _masked_scatter,
    torch.Tensor.masked_scatter: _masked_scatter,
    F.multi_margin_loss: _multi_margin_loss,
    F.embedding_bag: _embedding_bag,
    F.grid_sample: grid_sample,
}
