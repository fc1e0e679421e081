"""What ATen's views and updates in place are, in terms of views and of operations that make new tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._native import Error
from .._views import Bitcast, Detach, Expand, Permute, Reshape, Slice, View, Windows, diagonal, reread
from .eager import Like
from .host import DTYPES

aten = torch.ops.aten

# Takes the source, the layouts of the results, and the operation's other arguments. Gives each result's
# views.
Viewer = Callable[..., list[list[View]]]


def _reshaped(x: Like, results: Sequence[Like], *args: Any) -> list[list[View]]:
    return [[Reshape(results[0].shape)]]


def _pieces(x: Like, results: Sequence[Like], sizes: Any, dim: int = 0) -> list[list[View]]:
    ends = [0, *itertools.accumulate(result.shape[dim] for result in results)]
    return [[Slice(dim, start, stop)] for start, stop in itertools.pairwise(ends)]


def _rows(x: Like, results: Sequence[Like], dim: int = 0) -> list[list[View]]:
    return [[Slice.at(dim, index), Reshape(result.shape)] for index, result in enumerate(results)]


def _strided(
    x: Like, results: Sequence[Like], size: Any, stride: Any, storage_offset: Any = None
) -> list[list[View]]:
    return [reread(x.shape, x.strides, size, stride)]


def _reinterpreted(x: Like, results: Sequence[Like], dtype: torch.dtype) -> list[list[View]]:
    if dtype not in DTYPES:
        raise Error(f"the dtype {dtype} is not supported")
    return [[Bitcast(DTYPES[dtype])]]


VIEWERS: dict[Any, Viewer] = {
    **dict.fromkeys([aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default], _reshaped),
    **dict.fromkeys([aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims], _reshaped),
    **dict.fromkeys([aten.unsqueeze.default, aten.alias.default], _reshaped),
    **dict.fromkeys([aten.split.Tensor, aten.split_with_sizes.default], _pieces),
    **dict.fromkeys([aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default], _pieces),
    aten.unbind.int: _rows,
    aten.view.dtype: _reinterpreted,
    aten.as_strided.default: _strided,
    aten.detach.default: lambda x, results: [[Detach()]],
    aten.diagonal.default: lambda x, results, *args: [diagonal(x.shape, *args)],
    aten.expand.default: lambda x, results, size, implicit=False: [[Expand(results[0].shape)]],
    aten.permute.default: lambda x, results, order: [[Permute(tuple(order))]],
    aten.select.int: lambda x, results, dim, index: [[Slice.at(dim, index), Reshape(results[0].shape)]],
    aten.slice.Tensor: lambda x, results, dim=0, start=None, end=None, step=1: [
        [Slice(dim, start, end, step)]
    ],
    aten.unfold.default: lambda x, results, dimension, size, step: [[Windows(dimension, size, step)]],
    aten.t.default: lambda x, results: [[Permute.swapping(len(x.shape), 0, -1)]],
    aten.transpose.int: lambda x, results, first, second: [[Permute.swapping(len(x.shape), first, second)]],
}


@functools.cache
def without_update(operation: Any) -> Any:
    """The overload that gives as a new tensor what this one writes to its first argument, if there is one."""
    name = operation.overloadpacket.__name__
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    plain = "normal_functional" if name == "normal_" else plain
    packet = getattr(aten, plain, None) if plain != name and operation.namespace == "aten" else None

    def parameters(overload: Any) -> list[tuple[str, bool]]:
        return [(str(each.type), each.kwarg_only) for each in overload._schema.arguments]

    overloads = (getattr(packet, each) for each in (packet.overloads() if packet else ()))
    return next((each for each in overloads if parameters(each) == parameters(operation)), None)


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any) -> Any:
    """ATen's own changes the running statistics, though its schema does not say so."""
    if mean is None and variance is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, training, *rest)
    *results, new_mean, new_variance = aten._native_batch_norm_legit_functional(
        x, weight, bias, mean, variance, training, *rest
    )
    if training:
        mean.copy_(new_mean)
        variance.copy_(new_variance)
    return tuple(results)


def _cudnn_batch_norm(x: Any, *args: Any) -> Any:
    return *_batch_norm(x, *args), x.new_empty([0], dtype=torch.uint8)


def _cudnn_batch_norm_backward(x: Any, g: Any, *args: Any) -> Any:
    *statistics, eps, _ = args
    return aten.native_batch_norm_backward(g, x, *statistics, True, eps, [True] * 3)


# Operations that are recorded as the others that these functions call.
_REWRITES: dict[Any, Any] = {
    aten.native_batch_norm.default: _batch_norm,
    aten.cudnn_batch_norm.default: _cudnn_batch_norm,
    aten.cudnn_batch_norm_backward.default: _cudnn_batch_norm_backward,
}

# PyTorch's kernels for these touch no memory, and only call other operations.
_CALL_OTHERS = """alias_copy detach_copy expand_copy permute_copy select_copy slice_copy split_copy
split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy view_copy
block_diag"""
_KEYS = torch._C.DispatchKey


def in_other_operations(operation: Any) -> Callable[..., Any] | None:
    """What does an operation's work by calling others, if anything does."""
    keys = [_KEYS.CompositeImplicitAutograd]
    if operation.namespace == "aten" and operation._opname in _CALL_OTHERS.split():
        keys += [_KEYS.CompositeExplicitAutograd, _KEYS.CompositeExplicitAutogradNonFunctional]
    found = [key for key in keys if torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), key)]
    return _REWRITES.get(operation) or (functools.partial(operation._op_dk, found[0]) if found else None)
