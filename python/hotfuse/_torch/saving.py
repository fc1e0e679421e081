"""Tells whether hooks may change what autograd saves.

The gradient then depends on which tensors eager's operations save, and a fused call saves others.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

# Gives the innermost pair of `saved_tensors_hooks`, or None.
innermost: Callable[[], Any] = functools.partial(torch._C._autograd._top_saved_tensors_default_hooks, True)

# The hooks that give back the values that they were given, by the start of their full names.
_FAITHFUL = ("torch.utils.checkpoint._", "torch.autograd.graph.save_on_cpu.", "hotfuse.")


def may_be_lossy() -> bool:
    """Whether hooks of the user's are on."""
    hooks = innermost()
    return hooks is not None and not all(map(_is_faithful, hooks))


@contextlib.contextmanager
def allowing_hooks() -> Iterator[None]:
    """A trace needs hooks of its own, which `torch.func` turns off."""
    message = torch._C._autograd._saved_tensors_hooks_get_disabled_error_message()
    torch._C._autograd._saved_tensors_hooks_enable()
    try:
        yield
    finally:
        if message:
            torch._C._autograd._saved_tensors_hooks_disable(message, False)


def _is_faithful(hook: object) -> bool:
    return f"{getattr(hook, '__module__', '')}.{getattr(hook, '__qualname__', '')}".startswith(_FAITHFUL)
