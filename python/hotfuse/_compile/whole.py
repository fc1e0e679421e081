"""Runs Dynamo's graph in eager, where no compiled graph would do the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._functorch.autograd_function import autograd_function_apply
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.autograd.grad_mode import _enter_inference_mode, _exit_inference_mode

from . import functions, log

_EXITS: dict[Any, Any] = {_enter_autocast: _exit_autocast, _enter_inference_mode: _exit_inference_mode}


def left_whole(module: fx.GraphModule, reason: str) -> Callable[..., Any]:
    """The graph as a function.

    Dynamo has turned each `with` into a call at its start and one at its end, which an error would skip.
    """
    log.note(f"a whole graph is left to PyTorch, since {reason}")
    is_stepped = any(node.target in (*_EXITS, autograd_function_apply) for node in module.graph.nodes)

    def run(*args: Any) -> Any:
        had_grad = torch.is_grad_enabled()
        try:
            return _Unwinding(module).run(*args) if is_stepped else module(*args)
        except BaseException:
            torch.set_grad_enabled(had_grad)
            raise

    return run


class _Unwinding(fx.Interpreter):
    """Leaves the blocks that are open when an operation raises."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        # What leaves each open block, by the context manager that entered it.
        self._open: dict[Any, Any] = {}

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = (functions.apply if target is autograd_function_apply else target)(*args, **kwargs)
        if target in _EXITS:
            self._open[result] = _EXITS[target]
        elif target in _EXITS.values():
            self._open.pop(args[0], None)
        return result

    def run(self, *args: Any, **options: Any) -> Any:
        try:
            return super().run(*args, **options)
        except BaseException:
            for manager, leave in reversed(self._open.items()):
                leave(manager)
            raise
