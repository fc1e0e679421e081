"""Tells, during a backward pass, whether anything looks at the gradient of a tensor."""

from __future__ import annotations

import sys
import types
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, _engine_run_backward


class Observers:
    """The hooks of a tensor, its `retain_grad`, and a call of `torch.autograd.grad` that asks for it."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self._edge = weakref.ref(tensor), (tensor.grad_fn, tensor.output_nr)
        # Hooks outlive their tensor. `register_hook` adds to this dict, which it would else make itself.
        if tensor._backward_hooks is None:
            tensor._backward_hooks = OrderedDict()
            tensor.grad_fn._register_hook_dict(tensor)
        self._hooks = tensor._backward_hooks

    def exist(self) -> bool:
        """Whether there may be any. A wrong yes only costs time."""
        tensor = self._tensor()
        if self._hooks or (tensor is not None and tensor.retains_grad):
            return True
        # This is so in just those passes that name no inputs.
        if torch.autograd._is_checkpoint_valid():
            return False
        requests = list(_requests())
        return not requests or any(
            each is tensor or (type(each) is GradientEdge and each[:2] == self._edge)
            for request in requests
            for each in request
        )


def _requests() -> Iterator[tuple[Any, ...]]:
    """The tuples that each running pass was given, among which are its inputs.

    The engine does not tell which gradients it keeps, and on a GPU it runs in another thread than its caller.
    """
    # A variable that still held this very frame at the end would keep its callers' tensors alive.
    frames: list[types.FrameType | None] = list(sys._current_frames().values())
    while frames:
        frame = frames.pop()
        while frame is not None:
            if frame.f_code is _engine_run_backward.__code__:
                given = frame.f_locals
                values = (*given.get("args", ()), *given.get("kwargs", {}).values())
                yield from (value for value in values if isinstance(value, tuple))
            frame = frame.f_back
