"""Runs an `autograd.Function` of Dynamo's graph in eager, where Dynamo would skip `saved_tensors_hooks`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._functorch.autograd_function import autograd_function_apply

from .._torch.saving import innermost


class _Packed(NamedTuple):
    value: Any
    unpack: Callable[[Any], torch.Tensor]


def apply(forward: fx.GraphModule, backward: fx.GraphModule, *args: Any, **options: Any) -> Any:
    """As Dynamo's operator, but the hooks that are on get what was given to `save_for_backward`."""
    if innermost():
        forward, backward = _with_hooks(forward, backward, tuple(options["saved_for_backward_idx"]))
    return autograd_function_apply(forward, backward, *args, **options)


@functools.lru_cache(64)
def _with_hooks(
    forward: fx.GraphModule, backward: fx.GraphModule, positions: tuple[int, ...]
) -> tuple[fx.GraphModule, fx.GraphModule]:
    def packing(args: Sequence[Any]) -> Any:
        (output, kept), (pack, unpack) = forward(*args), innermost()
        return output, [_Packed(pack(x), unpack) if n in positions else x for n, x in enumerate(kept)]

    def unpacking(args: Sequence[Any]) -> Any:
        return backward(*(x.unpack(x.value) if isinstance(x, _Packed) else x for x in args))

    return _calling(packing), _calling(unpacking)


def _calling(function: Callable[[Sequence[Any]], Any]) -> fx.GraphModule:
    graph = fx.Graph()
    graph.output(graph.call_function(function, (graph.placeholder("*args"),)))
    return fx.GraphModule({}, graph)
